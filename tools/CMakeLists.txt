add_executable(trainer main.cpp)
target_link_libraries(trainer PRIVATE trainer::cli trainer::recipes)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET trainer_arrow)
  add_dependencies(trainer trainer_arrow)
endif()

# All rooms as libtrainer.so, for outside programs, which so need none of the rooms' dependencies.
get_property(rooms GLOBAL PROPERTY TRAINER_LIBRARIES)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(trainer_library SHARED ${objects})
target_link_libraries(trainer_library PRIVATE ${rooms})
target_compile_features(trainer_library INTERFACE cxx_std_20)
target_compile_definitions(trainer_library INTERFACE FMT_DEPRECATED_HEAVY_CORE)
target_link_options(trainer_library PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(trainer_library PROPERTIES
  OUTPUT_NAME trainer EXPORT_NAME trainer LINKER_LANGUAGE CXX INTERFACE_LINK_LIBRARIES fmt::fmt
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  SOVERSION ${PROJECT_VERSION})  # releases keep sources working, not binaries

add_executable(bench_matmul EXCLUDE_FROM_ALL bench_matmul.cpp)
target_link_libraries(bench_matmul PRIVATE trainer::tensor trainer::cpu OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_compile_options(bench_matmul PRIVATE -ffp-contract=fast -Wno-psabi)

add_executable(render_chats EXCLUDE_FROM_ALL render_chats.cpp)
target_link_libraries(render_chats PRIVATE trainer::tokenizer)
