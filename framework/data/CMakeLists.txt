find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

trainer_room(data
  PUBLIC trainer::config trainer::tensor
  PRIVATE nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY} ${XXHASH_LIBRARY})
target_include_directories(trainer_data SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
