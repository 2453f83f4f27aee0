if(NOT TARGET trainer_arrow)
  return()
endif()
trainer_test(arrow LIBS trainer::data)
add_dependencies(test_arrow trainer_arrow)
# A program looks for the module beside itself.
set_target_properties(test_arrow PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
