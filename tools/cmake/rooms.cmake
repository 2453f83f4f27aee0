# Compiler settings, and the function that makes a folder a library.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Kernel descriptions name only the fields that they use, hence the one warning turned off.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It suspects every lookup that takes a temporary key and returns a reference.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
if(TRAINER_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(TRAINER_SANITIZE)
  # Optimizing instrumented code takes several times as long, so only hot loops are optimized.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set(CMAKE_CXX_FLAGS_RELEASE "-O0")
    set(TRAINER_HOT_FLAGS -O1)
  else()
    set(CMAKE_CXX_FLAGS_RELEASE "-O1")  # for the fuzzers
  endif()
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TRAINER_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${TRAINER_SANITIZE})
else()
  # For hot loops, and for tests, which then compile in half the time.
  set(TRAINER_HOT_FLAGS -O3)
  set(TRAINER_TEST_FLAGS -O1)
endif()

# trainer_room(NAME [PUBLIC lib...] [PRIVATE lib...]): this folder's sources as trainer::NAME.
function(trainer_room name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(trainer_${name} STATIC ${sources})
  add_library(trainer::${name} ALIAS trainer_${name})
  target_include_directories(trainer_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(trainer_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY TRAINER_LIBRARIES trainer_${name})
endfunction()
