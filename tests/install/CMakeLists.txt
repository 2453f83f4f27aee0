# Never built here: it gives the lint the examples' compile commands.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*/*.cpp)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(examples PRIVATE trainer_public_header trainer::cli trainer::recipes)

if(TRAINER_SANITIZE)
  return()
endif()
trainer_test(install LIBS trainer_harness)
target_compile_definitions(test_install PRIVATE
  BUILD_DIR="${PROJECT_BINARY_DIR}" CMAKE="${CMAKE_COMMAND}" CPACK="${CMAKE_CPACK_COMMAND}"
  COMPILER="${CMAKE_CXX_COMPILER}" HAS_CUDA=$<TARGET_EXISTS:trainer_cuda>
  WERROR=$<BOOL:${TRAINER_WERROR}>)
add_dependencies(test_install trainer_library)
get_test_property(install ENVIRONMENT variables)
foreach(suite IN ITEMS module deb)
  add_test(NAME install.${suite} COMMAND test_install --no-skip --test-suite=${suite})
  set_tests_properties(install.${suite} PROPERTIES ENVIRONMENT "${variables}"
                       SKIP_REGULAR_EXPRESSION "skipped: it takes")
endforeach()
set_tests_properties(install install.module install.deb PROPERTIES RESOURCE_LOCK install_manifest)
