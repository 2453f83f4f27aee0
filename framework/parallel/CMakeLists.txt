set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
trainer_room(parallel PUBLIC trainer::nn trainer::config PRIVATE trainer::meta MPI::MPI_CXX)
target_compile_options(trainer_parallel PRIVATE -fopenmp-simd)
