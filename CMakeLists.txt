cmake_minimum_required(VERSION 3.22)
project(trainer VERSION 0.1.0 LANGUAGES C CXX)

option(TRAINER_CUDA "Build the CUDA backend when nvcc is found" ON)
option(TRAINER_ARROW "Build the readers of Parquet, Arrow and CSV when Apache Arrow is found" ON)
option(TRAINER_GLOO "Build the transport for launchers without MPI when Gloo is found" ON)
option(TRAINER_TESTS "Build the tests" ON)
option(TRAINER_WERROR "Treat compiler warnings as errors" OFF)
option(TRAINER_PRECOMPILE "Precompile common headers with g++: faster, but it defeats ccache" OFF)
set(TRAINER_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

include(tools/cmake/site.cmake)
add_subdirectory(tools/cmake/requirements)
include(tools/cmake/rooms.cmake)

find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)  # whose fmt/core.h otherwise lacks fmt::format
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
if(TRAINER_PRECOMPILE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  include(tools/cmake/precompile.cmake)
endif()

# Lowest first: a room may depend only on those before it.
set(TRAINER_ROOMS
    kernels/api kernels/meta kernels/cpu kernels/cuda
    framework/base framework/config framework/memory framework/tensor framework/io framework/http
    framework/selftest framework/ops framework/nn framework/comm framework/parallel framework/optim
    framework/tokenizer framework/data framework/arrow framework/weights framework/hub
    framework/checkpoint framework/transforms framework/objectives framework/recipe
    framework/telemetry framework/runs framework/pretrained framework/engine framework/planner
    framework/modes framework/cli recipes framework/include tools)
if(TRAINER_TESTS)
  enable_testing()
  list(APPEND TRAINER_ROOMS tests)
endif()
foreach(room IN LISTS TRAINER_ROOMS)
  if(TARGET precompiled_headers AND room STREQUAL framework/base)
    link_libraries(precompiled_headers)  # from here up; kernels use few of those headers
  endif()
  add_subdirectory(${room})
endforeach()

include(tools/cmake/install.cmake)
