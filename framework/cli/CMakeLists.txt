find_package(Boost REQUIRED CONFIG COMPONENTS program_options)
trainer_room(cli PUBLIC trainer::modes PRIVATE Boost::program_options)
set_source_files_properties(cli.cpp launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "TRAINER_VERSION=\"${PROJECT_VERSION}\";TRAINER_SOURCE_CONF=\"${PROJECT_SOURCE_DIR}/conf\";TRAINER_MPIRUN=\"${MPIEXEC_EXECUTABLE}\"")
