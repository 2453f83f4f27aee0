set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
trainer_room(comm PUBLIC trainer::api trainer::base PRIVATE MPI::MPI_CXX)
target_compile_options(trainer_comm PRIVATE -fopenmp-simd)
set_source_files_properties(rendezvous.cpp PROPERTIES COMPILE_DEFINITIONS
  TRAINER_VERSION="${PROJECT_VERSION}")

# tools/cmake/requirements has looked for Gloo.
if(TRAINER_HAS_GLOO)
  target_include_directories(trainer_comm SYSTEM PRIVATE ${TRAINER_HEADER_gloo})
  target_link_libraries(trainer_comm PRIVATE ${TRAINER_LIBRARY_gloo})
  set(unused without_gloo.cpp)
else()
  set(unused gloo_mail.cpp gloo_transport.cpp)
endif()
set_source_files_properties(${unused} PROPERTIES HEADER_FILE_ONLY ON)
