# Looks for all that the rooms need before any of them does, to name everything missing at once.
# As a folder of its own, it leaves them no targets, and no variables but those of Gloo.

set(missing "")

# require(FOUND WHAT DEBIAN_PACKAGE CONDA_PACKAGE)
function(require found what debian conda)
  if(NOT found)
    list(APPEND missing "${what} (Debian: ${debian}, conda-forge: ${conda})")
    set(missing "${missing}" PARENT_SCOPE)
  endif()
endfunction()

macro(require_package what debian conda name)
  find_package(${name} ${ARGN} QUIET)
  require("${${name}_FOUND}" "${what}" ${debian} ${conda})
endmacro()

macro(require_library what debian conda header library)
  find_path(TRAINER_HEADER_${conda} ${header})
  find_library(TRAINER_LIBRARY_${conda} ${library})
  if(NOT TRAINER_HEADER_${conda} OR NOT TRAINER_LIBRARY_${conda})
    require(FALSE "${what}" ${debian} ${conda})
  endif()
endmacro()

macro(require_module what debian conda module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(TRAINER_MODULE_${module} QUIET ${module})
    require("${TRAINER_MODULE_${module}_FOUND}" "${what}" ${debian} ${conda})
  else()
    require_library("${what}" ${debian} ${conda} ${module}.h ${module})
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  require(FALSE "a C++20 compiler, which g++ ${CMAKE_CXX_COMPILER_VERSION} is not" g++ cxx-compiler)
endif()
set(MPI_CXX_SKIP_MPICXX ON)
require_package("Open MPI" libopenmpi-dev openmpi MPI COMPONENTS CXX)
require_package("HDF5 1.10.7 or later" libhdf5-dev hdf5 HDF5 1.10.7 COMPONENTS C)
require_package(Boost.Program_options libboost-program-options-dev libboost-devel
                Boost CONFIG COMPONENTS program_options)
require_package("libcurl 7.68 or later" libcurl4-openssl-dev libcurl CURL 7.68)
require_package(OpenSSL libssl-dev openssl OpenSSL COMPONENTS Crypto)
require_package(fmt libfmt-dev fmt fmt)
require_package(spdlog libspdlog-dev spdlog spdlog)
require_package(nlohmann-json nlohmann-json3-dev nlohmann_json nlohmann_json)
require_package(yaml-cpp libyaml-cpp-dev yaml-cpp yaml-cpp)
require_package(zlib zlib1g-dev zlib ZLIB)
require_package(bzip2 libbz2-dev bzip2 BZip2)
require_package(liblzma liblzma-dev liblzma-devel LibLZMA)
require_library(zstd libzstd-dev zstd zstd.h zstd)
require_library(PCRE2 libpcre2-dev pcre2 pcre2.h pcre2-8)
require_library(utf8proc libutf8proc-dev libutf8proc utf8proc.h utf8proc)
require_library(xxHash libxxhash-dev xxhash xxhash.h xxhash)
require_package(pkg-config pkg-config pkg-config PkgConfig)
require_module(libsndfile libsndfile1-dev libsndfile sndfile)
require_module(soxr libsoxr-dev soxr soxr)
if(TRAINER_TESTS)
  require_package("doctest, for the tests" doctest-dev doctest doctest)
  require_package("RapidCheck, for the tests" librapidcheck-dev rapidcheck rapidcheck)
endif()

# Optional, since conda-forge has no package of it.
if(TRAINER_GLOO)
  find_path(TRAINER_HEADER_gloo gloo/transport/tcp/device.h)
  find_library(TRAINER_LIBRARY_gloo gloo)
endif()
if(TRAINER_GLOO AND TRAINER_HEADER_gloo AND TRAINER_LIBRARY_gloo)
  set(TRAINER_HAS_GLOO TRUE PARENT_SCOPE)
else()
  message(STATUS "Gloo is off or was not found (Debian: libgloo-dev): this build's ranks need MPI, "
                 "so torchrun and srun without PMIx cannot start them")
endif()

if(missing)
  list(JOIN missing "\n  " lines)
  message(FATAL_ERROR "The build needs these, and did not find them:\n  ${lines}\n"
    "Install them, load your site's modules, or add their prefixes to CMAKE_PREFIX_PATH. "
    "Without root, conda-forge has them all:\n"
    "  conda env create --file ${PROJECT_SOURCE_DIR}/environment.yml && conda activate trainer\n")
endif()
