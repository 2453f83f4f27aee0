trainer_room(cpu PUBLIC trainer::api PRIVATE Threads::Threads)
# Kernels read neither errno nor floating-point flags, and keeping those exact stops vectorisation.
target_compile_options(trainer_cpu PRIVATE
  -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi ${TRAINER_HOT_FLAGS})
# Rows are short, so g++'s calls of memmove and memset cost more than the loops that they replace.
target_compile_options(trainer_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns>)
