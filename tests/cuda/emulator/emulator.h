#pragma once

// A GPU for tests: the CUDA runtime, cuBLASLt and NCCL calls that kernels/cuda makes, served by the
// calling thread. docs/cuda.md lists its settings and what it cannot show.

#include <cstdint>
#include <set>
#include <string>

namespace trainer::emulator {

/// Ends the process with this status, where a GPU would crash, hang or quietly go wrong.
constexpr int kFaultStatus = 70;
[[noreturn]] void fault(const std::string& message);

/// Which stream, block, warp and lane goes first whenever CUDA leaves that open.
enum class Order : bool { Forward, Reverse };

struct Settings {
  Order order = Order::Forward;  ///< TRAINER_EMULATOR_ORDER: forward or reverse.
  int devices = 8;               ///< TRAINER_EMULATOR_DEVICES
  int capability = 90;           ///< TRAINER_EMULATOR_CAPABILITY
};
Settings& settings();

/// If TRAINER_EMULATOR_REPORT names a folder, each process leaves this there as PID.json.
struct Usage {
  int64_t synchronisations = 0;  ///< Waits for an event yet to pass, or for the whole device.
  int64_t heuristic_queries = 0;
  std::set<int> devices;  ///< On which a real runtime would have made a context.
};
Usage& usage();

}  // namespace trainer::emulator
