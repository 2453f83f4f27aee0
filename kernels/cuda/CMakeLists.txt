# The CUDA backend: a module that the engine loads only when it wants a GPU.

if(NOT TRAINER_CUDA)
  message(STATUS "TRAINER_CUDA is off: this build is CPU-only")
  return()
endif()
find_package(CUDAToolkit 12.1 QUIET)  # 12.0 cannot assemble the FP8 casts for sm_89
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No nvcc of CUDA 12.1 or later was found (see CUDAToolkit_ROOT): this build is CPU-only")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # sm_90 keeps its PTX, which the driver can compile for any later GPU.
  set(architectures 80-real 89-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPUs to compile for")
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # which first knows nvcc's flag for C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
list(FILTER kernels EXCLUDE REGEX "_wgmma.cu$")
add_library(trainer_cuda MODULE ${kernels} backend.cpp datasheet.cpp dispatcher.cpp matmul.cpp
            runtime.cpp)
target_link_libraries(trainer_cuda PRIVATE trainer::api fmt::fmt CUDA::cublasLt)
target_include_directories(trainer_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(trainer_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  CUDA_STANDARD 20
  CUDA_VISIBILITY_PRESET hidden
  CXX_VISIBILITY_PRESET hidden
  EXPORT_COMPILE_COMMANDS OFF)  # clang-tidy reads these sources as tests/cuda compiles them
target_link_options(trainer_cuda PRIVATE LINKER:--no-undefined)
set(nvcc_options -Xptxas=--warn-on-spills)
if(TRAINER_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(trainer_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

# wgmma exists on sm_90a alone, and no other GPU is given these kernels.
add_library(trainer_wgmma OBJECT attention_wgmma.cu grouped_matmul_wgmma.cu)
target_link_libraries(trainer_wgmma PRIVATE trainer::api)
set_target_properties(trainer_wgmma PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(trainer_wgmma PRIVATE -gencode=arch=compute_90a,code=sm_90a ${nvcc_options})
target_link_libraries(trainer_cuda PRIVATE trainer_wgmma)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR}
             PATH_SUFFIXES lib)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  target_sources(trainer_cuda PRIVATE network_nccl.cpp stream_mark.cpp)
  target_include_directories(trainer_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(trainer_cuda PRIVATE ${NCCL_LIBRARY})
  message(STATUS "CUDA ${CUDAToolkit_VERSION} backend for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  target_sources(trainer_cuda PRIVATE network_absent.cpp)
  message(WARNING "NCCL was not found (see NCCL_ROOT): the CUDA backend will run on one GPU only")
endif()

# cuDNN is loaded when a job wants it, so only its headers are needed here.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ENV CUDNN_FRONTEND_ROOT
          PATHS ${PROJECT_SOURCE_DIR}/.cache/cudnn-frontend PATH_SUFFIXES include)
if(CUDNN_INCLUDE_DIR AND CUDNN_FRONTEND_INCLUDE_DIR)
  add_library(trainer_cudnn OBJECT cudnn_attention.cpp)
  target_link_libraries(trainer_cudnn PRIVATE trainer::api fmt::fmt)
  target_include_directories(trainer_cudnn SYSTEM PRIVATE
    ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(trainer_cudnn PRIVATE
    NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_compile_options(trainer_cudnn PRIVATE -O0)  # optimizing the frontend takes minutes
  set_target_properties(trainer_cudnn PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(trainer_cuda PRIVATE trainer_cudnn ${CMAKE_DL_LIBS})
  cmake_path(GET CUDNN_INCLUDE_DIR PARENT_PATH cudnn_prefix)
  set_target_properties(trainer_cuda PROPERTIES
    BUILD_RPATH ${cudnn_prefix}/lib INSTALL_RPATH ${cudnn_prefix}/lib)
else()
  target_sources(trainer_cuda PRIVATE cudnn_absent.cpp)
  message(STATUS "cuDNN 9 or its frontend was not found (see docs/cuda.md): attention is native")
endif()
