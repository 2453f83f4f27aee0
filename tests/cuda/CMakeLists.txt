find_program(TRAINER_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
cmake_path(GET TRAINER_NVCC PARENT_PATH nvcc_folder)
find_path(TRAINER_CUDA_HEADERS cuda_fp8.h HINTS ${nvcc_folder}/.. ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda PATH_SUFFIXES include)
if(NOT TRAINER_CUDA_HEADERS)
  message(STATUS "The CUDA toolkit's headers were not found: tests/cuda is skipped")
  return()
endif()
include_directories(SYSTEM ${TRAINER_CUDA_HEADERS})

trainer_test(cuda_casts SOURCES casts_test.cpp LIBS trainer::api)
