# Everything that building and testing need, without root. See docs/installing.md.
# conda-forge has no Gloo, which launchers without MPI need; that page says how to add it.
name: trainer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - c-compiler
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - pkg-config
  - openmpi
  - bzip2
  - fmt
  - hdf5 * nompi*
  - libboost-devel
  - libcurl
  - liblzma-devel
  - libparquet >=21
  - soxr
  - libsndfile
  - libutf8proc
  - nlohmann_json
  - openssl
  - pcre2
  - spdlog
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  - doctest
  - rapidcheck
