# Each NAME_fuzz.cpp is a libFuzzer target, which tools/fuzz builds and runs. Any other build only
# compiles it. It is linked with the rooms whose headers it includes.
option(TRAINER_FUZZ "Link the fuzz targets with libFuzzer, which needs clang" OFF)

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source IN LISTS sources)
  get_filename_component(target ${source} NAME_WE)
  if(TRAINER_FUZZ)
    add_executable(${target} ${source})
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${target} OBJECT ${source})
    target_compile_options(${target} PRIVATE -O0)
  endif()
  file(STRINGS ${source} rooms REGEX "^#include \"framework/")
  list(TRANSFORM rooms REPLACE "^#include \"framework/([a-z0-9]+)/.*" "trainer::\\1")
  target_link_libraries(${target} PRIVATE ${rooms} nlohmann_json::nlohmann_json)
endforeach()
