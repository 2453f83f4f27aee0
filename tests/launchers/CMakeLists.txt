if(NOT TRAINER_HAS_GLOO)
  trainer_test(launchers SOURCES without_gloo_test.cpp LIBS trainer_harness)
  return()
endif()

# Builds without Gloo use these files, so keep them compiling.
add_library(without_gloo OBJECT ${PROJECT_SOURCE_DIR}/framework/comm/without_gloo.cpp
                                without_gloo_test.cpp)
target_link_libraries(without_gloo PRIVATE trainer_harness)

trainer_test(launchers SOURCES variables_test.cpp LIBS trainer_harness trainer::comm)
target_compile_definitions(test_launchers PRIVATE TRAINER_TEST_WORLD="$<TARGET_FILE:test_world>")
add_dependencies(test_launchers test_world)

foreach(script two_nodes torchrun)
  add_test(NAME launchers_${script}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:trainer>)
  set_tests_properties(launchers_${script} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
