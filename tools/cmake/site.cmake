# What a cluster's modules or a conda environment provide. CMake itself reads CMAKE_PREFIX_PATH,
# and takes the MPI whose mpiexec is first on PATH.

if(DEFINED ENV{CUDA_HOME} AND NOT CUDAToolkit_ROOT AND NOT DEFINED ENV{CUDAToolkit_ROOT})
  set(CUDAToolkit_ROOT "$ENV{CUDA_HOME}" CACHE PATH "The CUDA toolkit")
endif()

# conda's compiler has a C library of its own, with which the headers in /usr/include do not mix.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH compiler_prefix)
if(IS_DIRECTORY "${compiler_prefix}/conda-meta")
  list(PREPEND CMAKE_SYSTEM_PREFIX_PATH "${compiler_prefix}")
  set(ENV{PKG_CONFIG_PATH} "$ENV{PKG_CONFIG_PATH}:${compiler_prefix}/lib/pkgconfig")
endif()

# An installed program finds the libraries that it was built with, with no module loaded.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
