# Parses the headers that most sources use once, which saves g++ a third of its time.
# g++ takes whichever file of NAME.gch/ suits a source's flags, or else reads the header itself,
# so unlike with target_precompile_headers no target has to say which one it needs.

set(precompiled ${PROJECT_BINARY_DIR}/precompiled.h)
set(headers algorithm array chrono cmath filesystem fstream functional map memory optional span
            sstream string variant vector fmt/format.h)
list(TRANSFORM headers REPLACE ".+" "#include <\\0>\n")
string(JOIN "" text ${headers})
file(CONFIGURE OUTPUT ${precompiled} CONTENT "${text}")
set_source_files_properties(${precompiled} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++-header)
file(MAKE_DIRECTORY ${precompiled}.gch)

add_library(precompiled_headers INTERFACE)
target_link_libraries(precompiled_headers INTERFACE fmt::fmt)
target_compile_options(precompiled_headers INTERFACE "SHELL:-include \"${precompiled}\"")
foreach(variant IN ITEMS plain openmp program)
  add_library(precompiled_${variant} OBJECT ${precompiled})
  target_link_libraries(precompiled_${variant} PRIVATE fmt::fmt)
  add_custom_command(OUTPUT ${precompiled}.gch/${variant} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_OBJECTS:precompiled_${variant}>
            ${precompiled}.gch/${variant}
    DEPENDS precompiled_${variant})
  list(APPEND variants ${precompiled}.gch/${variant})
endforeach()
target_link_libraries(precompiled_openmp PRIVATE OpenMP::OpenMP_CXX)
set_target_properties(precompiled_program PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(precompiled_program PRIVATE -fPIE)
add_custom_target(precompile DEPENDS ${variants})
add_dependencies(precompiled_headers precompile)
