#pragma once

// What the environment says about the launcher that started this process.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::comm {

enum class Launcher : uint8_t {
  None,
  Mpi,        ///< mpirun, or srun with PMIx
  Torchrun,   ///< It sets the same variables as the next, and its agent may hold MASTER_PORT.
  Variables,  ///< RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT
  Srun,       ///< Without PMIx
  PerNode,    ///< PET_NNODES: this process is no rank, and has to start those of its node.
};

Launcher find_launcher();
/// Whether this is a task of srun, with or without PMIx.
bool under_srun();
/// Rejects a launcher's variables that are missing or wrong, or that this build cannot follow.
void check_launcher();

/// All that a rank needs to find the others without MPI.
struct Invitation {
  int rank = 0;
  int size = 1;
  /// Rank 0's machine.
  std::string host;
  /// Rank 0 listens on the first of these that is free.
  std::vector<int> ports;
  /// Then the port is that of torchrun's store, in which rank 0 publishes one of its own.
  bool port_is_store = false;
  /// Then rank 0 listens on the loopback alone.
  bool is_one_machine = false;
  /// The same on all ranks of a job. It may hold secrets.
  std::string job;
};

/// For the launchers Torchrun, Variables and Srun.
Invitation read_invitation();

/// This machine's part in a job whose ranks the trainer starts itself.
struct NodePlace {
  int node = 0;
  int nodes = 1;
  std::optional<int> ranks_per_node;
  std::string host;
  int port = 0;
};

/// For the launcher PerNode.
NodePlace read_node_place();

/// Whether OMP_NUM_THREADS is the 1 that torchrun fills in, and so not the user's choice.
bool torchrun_limited_threads();

/// The first name of a Slurm host list, such as "node[07-09,12],spare".
std::string first_host(std::string_view list);

}  // namespace trainer::comm
