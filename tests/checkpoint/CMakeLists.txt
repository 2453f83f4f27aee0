find_package(HDF5 REQUIRED COMPONENTS C)

add_library(checkpoint_fixtures STATIC fixtures.cpp)
target_link_libraries(checkpoint_fixtures PUBLIC trainer::checkpoint weights_fixtures)
target_compile_options(checkpoint_fixtures PRIVATE ${TRAINER_TEST_FLAGS})

trainer_test(checkpoint_ranks RANKS 1 3 SOURCES ranks_test.cpp
             LIBS checkpoint_fixtures trainer::meta)
trainer_test(checkpoint_files
             SOURCES damage_test.cpp faults_test.cpp format_test.cpp frozen_test.cpp retention_test.cpp
                     store_test.cpp system_calls.cpp
             LIBS checkpoint_fixtures HDF5::HDF5)
