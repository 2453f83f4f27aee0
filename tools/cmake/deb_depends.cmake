# Run by cpack: the .deb depends on what the program and the library link. CPack's own search would
# add what the CUDA module links, and the package must install without NVIDIA's libraries.

set(scratch "${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps")
file(WRITE "${scratch}/debian/control" "")
execute_process(
  COMMAND dpkg-shlibdeps -O "${CPACK_TEMPORARY_DIRECTORY}/usr/bin/trainer"
          "${CPACK_TEMPORARY_DIRECTORY}/usr/lib/libtrainer.so.${CPACK_PACKAGE_VERSION}"
  WORKING_DIRECTORY "${scratch}"
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE
  ERROR_VARIABLE complaints RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "dpkg-shlibdeps failed (${status}). A .deb takes the package dpkg-dev, and a "
                      "build against Debian's or Ubuntu's own libraries.\n${complaints}")
endif()
string(REPLACE "shlibs:Depends=" "" found "${found}")
string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", ${found}")
