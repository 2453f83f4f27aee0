find_program(TRAINER_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
cmake_path(GET TRAINER_NVCC PARENT_PATH nvcc_folder)
find_path(TRAINER_CUDA_HEADERS cuda_fp8.h HINTS ${nvcc_folder}/.. ${CUDAToolkit_ROOT} ENV CUDA_PATH
          PATHS /usr/local/cuda PATH_SUFFIXES include)
if(NOT TRAINER_CUDA_HEADERS)
  message(STATUS "The CUDA toolkit's headers were not found: tests/cuda is skipped")
  return()
endif()
include_directories(SYSTEM ${TRAINER_CUDA_HEADERS})

trainer_test(cuda_casts SOURCES casts_test.cpp LIBS trainer::api)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_ROOT ${TRAINER_CUDA_HEADERS} PATH_SUFFIXES include)
find_package(boost_context CONFIG QUIET)
if(NOT NCCL_INCLUDE_DIR OR NOT EXISTS ${TRAINER_CUDA_HEADERS}/cublasLt.h OR NOT boost_context_FOUND)
  message(STATUS "The CUDA emulator needs nccl.h, cublasLt.h and Boost.Context: it is skipped")
  return()
endif()
include_directories(SYSTEM ${NCCL_INCLUDE_DIR})

# Has the host compiler build these .cu files, with the emulator's twins of the hardware.
function(emulate)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
    "-include;${CMAKE_CURRENT_SOURCE_DIR}/emulator/hardware.h;-Wno-unknown-pragmas")
endfunction()

# The backend's own sources, unchanged, with stand-ins for the libraries that they call.
set(backend ${PROJECT_SOURCE_DIR}/kernels/cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${backend}/*.cu)
file(GLOB sources CONFIGURE_DEPENDS ${backend}/*.cpp emulator/*.cpp)
list(REMOVE_ITEM sources ${backend}/network_absent.cpp ${backend}/cudnn_absent.cpp
     ${backend}/cudnn_attention.cpp)
emulate(${kernels})
add_library(trainer_emulator OBJECT ${kernels} ${sources})
target_link_libraries(trainer_emulator PUBLIC trainer::api fmt::fmt Boost::context)
set_target_properties(trainer_emulator PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(emulator/cublas_lt.cpp emulator/tensor_cores.cpp emulator/wgmma.cpp
                            PROPERTIES COMPILE_OPTIONS "${TRAINER_HOT_FLAGS}")
if(TRAINER_SANITIZE)  # where the rest is not optimized at all
  target_compile_options(trainer_emulator PRIVATE ${TRAINER_HOT_FLAGS})
endif()

add_library(trainer_cuda_emulated MODULE)
target_link_libraries(trainer_cuda_emulated PRIVATE trainer_emulator)
target_link_options(trainer_cuda_emulated PRIVATE LINKER:-z,nodelete)  # it handles SIGSEGV

# Builds without NCCL or cuDNN use these files, so keep them compiling.
add_library(trainer_absent OBJECT ${backend}/network_absent.cpp ${backend}/cudnn_absent.cpp)
target_link_libraries(trainer_absent PRIVATE trainer::api)

emulate(faults_test.cu)
trainer_test(cuda_emulator SOURCES faults_test.cu backend_test.cpp
             LIBS trainer_emulator trainer_op_cases trainer::cpu)

# These take their module from the environment, so they serve on a real GPU too.
set(case_libraries trainer_op_cases ${CMAKE_DL_LIBS})
trainer_test(cuda_agreement SOURCES agreement_test.cpp real_size_cases.cpp
             LIBS ${case_libraries} trainer::cpu trainer::meta trainer::selftest)
add_test(NAME cuda_agreement.reverse COMMAND test_cuda_agreement)
set_property(TEST cuda_agreement.reverse PROPERTY ENVIRONMENT TRAINER_EMULATOR_ORDER=reverse)
# Without wgmma, long samples take the mma.sync kernels too.
foreach(order IN ITEMS forward reverse)
  add_test(NAME cuda_agreement.sm89.${order} COMMAND test_cuda_agreement)
  set_property(TEST cuda_agreement.sm89.${order} PROPERTY ENVIRONMENT TRAINER_EMULATOR_CAPABILITY=89
               TRAINER_EMULATOR_ORDER=${order} TRAINER_CUDA_MODULE=$<TARGET_FILE:trainer_cuda_emulated>)
endforeach()
trainer_test(cuda_collectives RANKS 3 SOURCES collectives_test.cpp
             LIBS ${case_libraries} trainer::parallel)
add_test(NAME cuda_collectives.alone COMMAND test_cuda_collectives)
trainer_test(cuda_ranks SOURCES ranks_test.cpp LIBS trainer_harness)
trainer_test(cuda_training SOURCES training_test.cpp LIBS trainer_harness)
trainer_test(cuda_startup SOURCES startup_test.cpp LIBS trainer_harness)
trainer_test(cuda_waits SOURCES waits_test.cpp
             LIBS ${case_libraries} trainer::engine)
add_test(NAME cuda_waits.reverse COMMAND test_cuda_waits)
set_property(TEST cuda_waits.reverse PROPERTY ENVIRONMENT TRAINER_EMULATOR_ORDER=reverse)
foreach(suite IN ITEMS agreement collectives ranks startup training waits)
  add_dependencies(test_cuda_${suite} trainer_cuda_emulated)
endforeach()
set_property(TEST cuda_agreement cuda_agreement.reverse cuda_collectives.3 cuda_collectives.alone
                  cuda_ranks cuda_startup cuda_training cuda_waits cuda_waits.reverse APPEND
             PROPERTY ENVIRONMENT TRAINER_CUDA_MODULE=$<TARGET_FILE:trainer_cuda_emulated>)

# The real cuDNN compiles kernels without a GPU, but wants a driver that has every function. In this
# one, those that idle_driver.cpp does not define are aliases of its `succeed`.
if(TARGET trainer_cudnn)
  file(READ ${TRAINER_CUDA_HEADERS}/cuda.h header)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_version.h cudnn_minor REGEX "define CUDNN_MINOR")
  string(REGEX MATCH "[0-9]+" cudnn_minor "${cudnn_minor}")
  if(NOT header MATCHES "define CUDA_VERSION 13" OR cudnn_minor LESS 19)
    message(STATUS "Compiling cuDNN's graphs without a GPU needs CUDA 13 and cuDNN 9.19: it is skipped")
    return()
  endif()
  string(REGEX MATCHALL "CUDAAPI[ \n]+cu[A-Za-z0-9_]+" aliases "${header}")
  list(FILTER aliases EXCLUDE REGEX "cu(LibraryLoadData|LibraryGetKernel|DriverGetVersion)$")
  list(FILTER aliases EXCLUDE REGEX "cu(Init|GetExportTable)$")  # or NVRTC would take it for real
  list(TRANSFORM aliases REPLACE "CUDAAPI[ \n]+(.+)" "--defsym=\\1=succeed")
  list(REMOVE_DUPLICATES aliases)
  list(JOIN aliases "\n" aliases)
  file(CONFIGURE OUTPUT idle_driver.rsp CONTENT "${aliases}\n")
  add_library(trainer_idle_driver SHARED idle_driver.cpp)
  target_link_options(trainer_idle_driver PRIVATE LINKER:@${CMAKE_CURRENT_BINARY_DIR}/idle_driver.rsp)
  set_target_properties(trainer_idle_driver PROPERTIES
    LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/idle_driver.rsp
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY idle_driver)

  trainer_test(cuda_cudnn_graphs SOURCES cudnn_graphs_test.cpp LIBS trainer_cudnn trainer::api
               ${CMAKE_DL_LIBS})
  add_dependencies(test_cuda_cudnn_graphs trainer_idle_driver)
  cmake_path(GET CUDNN_INCLUDE_DIR PARENT_PATH cudnn_prefix)
  set_property(TEST cuda_cudnn_graphs APPEND PROPERTY ENVIRONMENT
    "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:trainer_idle_driver>:${cudnn_prefix}/lib:${nvcc_folder}/../lib64:$ENV{LD_LIBRARY_PATH}")
endif()
