# The CPU kernels and their op cases, cross-compiled for aarch64 and run under qemu-user. They need
# only header-only libraries, so the host's own serve.

cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
project(trainer_aarch64 LANGUAGES CXX)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)

set(TRAINER_WERROR ON)
include(../rooms.cmake)
find_package(Threads REQUIRED)
foreach(library IN ITEMS Boost::headers doctest::doctest fmt::fmt nlohmann_json::nlohmann_json
                         spdlog::spdlog)
  add_library(${library} INTERFACE IMPORTED)
endforeach()
add_compile_definitions(FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL)

function(trainer_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBS" ${ARGN})
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE trainer::test_support ${ARG_LIBS})
  add_test(NAME aarch64_${name} COMMAND test_${name})
endfunction()

enable_testing()
foreach(room IN ITEMS kernels/api kernels/cpu framework/base framework/memory framework/tensor
                      framework/ops tests/support tests/ops)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${room} ${room})
endforeach()
