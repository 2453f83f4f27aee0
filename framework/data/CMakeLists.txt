find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

trainer_room(data
  PUBLIC trainer::config trainer::tensor
  PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY}
          ${XXHASH_LIBRARY} HDF5::HDF5)
target_include_directories(trainer_data SYSTEM
  PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})

find_package(PkgConfig REQUIRED)
pkg_check_modules(AUDIO REQUIRED IMPORTED_TARGET GLOBAL sndfile soxr)
target_link_libraries(trainer_data PRIVATE PkgConfig::AUDIO)
