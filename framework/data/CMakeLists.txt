find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(AUDIO REQUIRED IMPORTED_TARGET GLOBAL sndfile soxr)

trainer_room(data
  PUBLIC trainer::tokenizer
  PRIVATE nlohmann_json::nlohmann_json ${XXHASH_LIBRARY} PkgConfig::AUDIO utf8proc ${CMAKE_DL_LIBS})
target_include_directories(trainer_data SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
