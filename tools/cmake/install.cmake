# What `cmake --install` and `cpack` lay out. The folders' names are fixed, because the program
# finds its parts from its own place (framework/base/installed_files.h).

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

install(TARGETS trainer DESTINATION bin)
if(TARGET trainer_cuda)
  install(TARGETS trainer_cuda DESTINATION lib/trainer)
endif()
install(DIRECTORY conf tools/kubernetes tools/slurm DESTINATION share/trainer)
install(FILES tools/shell/completion.sh DESTINATION share/bash-completion/completions
        RENAME trainer)
install(FILES CHANGELOG.md README.md DESTINATION share/doc/trainer)
install(DIRECTORY docs examples DESTINATION share/doc/trainer PATTERN "build" EXCLUDE
        PATTERN "outputs" EXCLUDE)

# For find_package(trainer).
install(TARGETS trainer_library EXPORT trainer DESTINATION lib INCLUDES DESTINATION include/trainer)
install(EXPORT trainer NAMESPACE trainer:: FILE trainer-targets.cmake DESTINATION lib/cmake/trainer)
configure_file(tools/cmake/trainer-config.cmake.in package/trainer-config.cmake @ONLY)
write_basic_package_version_file(package/trainer-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION lib/cmake/trainer)
install(CODE "set(source_root [[${PROJECT_SOURCE_DIR}]])")
install(SCRIPT tools/cmake/install_headers.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The trainer developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "configuration-driven training framework")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Trains and fine-tunes models on CPUs and NVIDIA GPUs, with FSDP and FP8.
For GPUs, also install the driver, cuBLAS and NCCL.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, cmake, g++, libfmt-dev")
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/tools/cmake/deb_depends.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
