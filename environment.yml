# Everything that building and testing need, without root. See docs/installing.md.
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
  - fmt
  - hdf5 * nompi*
  - libboost-devel
  - libcurl
  - soxr
  - libsndfile
  - libutf8proc
  - nlohmann_json
  - openssl
  - pcre2
  - spdlog
  - xxhash
  - yaml-cpp
  - doctest
  - rapidcheck
