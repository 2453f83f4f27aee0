find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

trainer_room(tokenizer
  PUBLIC trainer::config trainer::io nlohmann_json::nlohmann_json
  PRIVATE ${PCRE2_LIBRARY} utf8proc)
target_include_directories(trainer_tokenizer SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
