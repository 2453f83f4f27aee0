trainer_room(weights PUBLIC trainer::comm trainer::config trainer::io
                     PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# Fresh weights must not depend on whether the processor can fuse a multiplication and an addition.
set_source_files_properties(initializer.cpp convert.cpp merged.cpp nf4.cpp PROPERTIES
  COMPILE_OPTIONS "${TRAINER_HOT_FLAGS};-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
