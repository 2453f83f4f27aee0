find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
trainer_room(checkpoint
  PUBLIC trainer::weights
  PRIVATE HDF5::HDF5 ${XXHASH_LIBRARY} nlohmann_json::nlohmann_json Threads::Threads)
