add_executable(trainer main.cpp)
target_link_libraries(trainer PRIVATE trainer::cli trainer::recipes)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(bench_matmul EXCLUDE_FROM_ALL bench_matmul.cpp)
target_link_libraries(bench_matmul PRIVATE trainer::tensor trainer::cpu ${CMAKE_DL_LIBS})
