#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace trainer {

/// What a block of memory is for.
enum class Use : uint8_t {
  Weights,  ///< This rank's masters.
  Gradients,
  OptimizerState,
  Activations,  ///< And their gradients.
  Gathered,     ///< All-gathered or cast weights, and gradients before their reduce-scatter.
  Workspace,    ///< Of a kernel.
  Staging,      ///< On its way between the device and the host, or a file.
  Other,        ///< Batches, derived buffers, FP8 scales.
};

/// As summary.json spells them, in the order of Use.
inline constexpr std::array kUseNames{"weights",  "gradients", "moments", "activations",
                                      "gathered", "workspace", "staging", "other"};

/// As messages and tables spell them.
inline constexpr std::array kUseLabels{"weights",     "gradients",    "optimizer state",
                                       "activations", "all-gathered", "workspace",
                                       "staging",     "other"};

/// Live bytes by use.
struct Usage {
  std::array<int64_t, kUseNames.size()> bytes{};

  int64_t& operator[](Use use) { return bytes[static_cast<size_t>(use)]; }
  int64_t operator[](Use use) const { return bytes[static_cast<size_t>(use)]; }
};

/// As in "weights 1.50 GiB, activations 20.00 MiB".
std::string to_string(const Usage& usage);

}  // namespace trainer
