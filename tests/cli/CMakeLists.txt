# The command line in front of a scripted engine, laid out as an installed program is.
# It defines all of modes/run.h, so the linker takes none of the real modes.
add_executable(fake_trainer fake_trainer.cpp)
target_link_libraries(fake_trainer PRIVATE trainer::cli trainer::parallel)
target_compile_options(fake_trainer PRIVATE -O0)
set_target_properties(fake_trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/share/trainer)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/conf ${CMAKE_CURRENT_BINARY_DIR}/share/trainer/conf
     SYMBOLIC)

trainer_test(cli SOURCES process.cpp commands_test.cpp processes_test.cpp sweep_folders_test.cpp
             LIBS trainer::config trainer::cli)
target_compile_definitions(test_cli PRIVATE
  FAKE_TRAINER="$<TARGET_FILE:fake_trainer>" MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(test_cli fake_trainer)
