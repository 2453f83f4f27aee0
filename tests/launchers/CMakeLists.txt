if(NOT TRAINER_HAS_GLOO)
  trainer_test(launchers SOURCES without_gloo_test.cpp LIBS trainer_harness)
  return()
endif()

trainer_test(launchers SOURCES variables_test.cpp LIBS trainer_harness trainer::comm)
target_compile_definitions(test_launchers PRIVATE TRAINER_TEST_WORLD="$<TARGET_FILE:test_world>")
add_dependencies(test_launchers test_world)

foreach(script two_nodes torchrun)
  add_test(NAME launchers_${script}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:trainer>)
  set_tests_properties(launchers_${script} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
