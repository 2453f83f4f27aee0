# Run by `cmake --install`: installs trainer.h, and only the headers that it reaches.

set(destination "${CMAKE_INSTALL_PREFIX}/include/trainer")
set(installed_headers "")

function(install_includes_of header)
  file(STRINGS "${source_root}/${header}" includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(included IN LISTS includes)
    list(FIND installed_headers ${included} index)
    if(index EQUAL -1)
      list(APPEND installed_headers ${included})
      install_includes_of(${included})
    endif()
  endforeach()
  set(installed_headers ${installed_headers} PARENT_SCOPE)
endfunction()

install_includes_of(framework/include/trainer.h)
file(INSTALL "${source_root}/framework/include/trainer.h" DESTINATION "${destination}")
foreach(header IN LISTS installed_headers)
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL "${source_root}/${header}" DESTINATION "${destination}/${folder}")
endforeach()
