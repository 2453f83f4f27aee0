#pragma once

// A GPU for tests: the CUDA runtime, cuBLASLt and NCCL calls that kernels/cuda makes, served by the
// calling thread. docs/emulator.md lists its settings and what it cannot show.

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace trainer::emulator {

/// Ends the process with this status, where a GPU would crash, hang or quietly go wrong.
constexpr int kFaultStatus = 70;
[[noreturn]] void fault(const std::string& message);

/// Which stream, block, warp and lane goes first whenever CUDA leaves that open.
enum class Order : bool { Forward, Reverse };

/// What befalls one GPU's `nth` NCCL call of a kind.
struct NcclFault {
  /// "error": it never ends, and the communicator says so. "hang": it never ends, in silence.
  /// "slow": the GPU computes for kSlowSeconds before it enters its next collective.
  std::string action;
  std::string call;  ///< all-gather, reduce-scatter, all-reduce or send/receive
  int64_t nth = 0;
  int gpu = 0;
};
constexpr int kSlowSeconds = 3;

struct Settings {
  Order order = Order::Forward;  ///< TRAINER_EMULATOR_ORDER: forward or reverse.
  int devices = 8;               ///< TRAINER_EMULATOR_DEVICES
  int capability = 90;           ///< TRAINER_EMULATOR_CAPABILITY
  /// TRAINER_EMULATOR_VISIBLE: the only GPUs that a cgroup lets this process open, as in "2,3".
  std::vector<int> visible;
  int64_t taken_bytes = 0;    ///< TRAINER_EMULATOR_TAKEN: of each GPU, by other processes.
  size_t queue_depth = 1024;  ///< TRAINER_EMULATOR_QUEUE: what a stream holds before a call blocks.
  NcclFault nccl_fault;       ///< TRAINER_EMULATOR_NCCL_FAULT: as in "hang all-gather 5 1".
};
Settings& settings();

/// If TRAINER_EMULATOR_REPORT names a folder, each process leaves this there as PID.json.
struct Usage {
  int64_t synchronisations = 0;  ///< Waits for an event yet to pass, or for the whole device.
  int64_t heuristic_queries = 0;
  int64_t gelu_epilogues = 0;  ///< Matmuls that cuBLASLt ran with GELU or its gradient.
  /// NCCL connections, which take device memory, made since free memory was last asked for.
  int64_t late_connections = 0;
  std::set<int> devices;  ///< On which a real runtime would have made a context.
};
Usage& usage();

}  // namespace trainer::emulator
