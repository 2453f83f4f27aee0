add_executable(trainer main.cpp)
target_link_libraries(trainer PRIVATE trainer::cli trainer::recipes)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
