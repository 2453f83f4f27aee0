add_library(fault_injector MODULE fault_injector.cpp)
target_link_libraries(fault_injector PRIVATE ${CMAKE_DL_LIBS})
add_library(two_gpus MODULE two_gpus.cpp)
target_link_libraries(two_gpus PRIVATE trainer::cpu)

add_library(trainer_harness STATIC faults.cpp harness.cpp loopback_hub.cpp tiny_models.cpp)
target_link_libraries(trainer_harness
  PUBLIC trainer::test_support trainer::config PRIVATE trainer::checkpoint)
target_compile_definitions(trainer_harness PRIVATE
  TRAINER_PROGRAM="$<TARGET_FILE:trainer>" TRAINER_MPIRUN="${MPIEXEC_EXECUTABLE}"
  TRAINER_FAULT_INJECTOR="$<TARGET_FILE:fault_injector>" TRAINER_TWO_GPUS="$<TARGET_FILE:two_gpus>")
target_compile_options(trainer_harness PRIVATE ${TRAINER_TEST_FLAGS})
add_dependencies(trainer_harness trainer fault_injector two_gpus)

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
foreach(source IN LISTS suites)
  string(REPLACE "_test.cpp" "" name ${source})
  trainer_test(system_${name} SOURCES ${source} LIBS trainer_harness)
endforeach()

target_sources(test_system_mlflow PRIVATE loopback_mlflow.cpp)
find_package(nlohmann_json REQUIRED)
target_link_libraries(test_system_mlflow PRIVATE nlohmann_json::nlohmann_json)

add_library(no_symlinks MODULE no_symlinks.cpp)
target_compile_definitions(test_system_hub_faults PRIVATE
  TRAINER_NO_SYMLINKS="$<TARGET_FILE:no_symlinks>")
add_dependencies(test_system_hub_faults no_symlinks)
target_link_libraries(test_system_family_features PRIVATE nlohmann_json::nlohmann_json)

target_compile_definitions(test_system_planning PRIVATE
  TRAINER_CONF_FOLDER="${PROJECT_SOURCE_DIR}/conf")
