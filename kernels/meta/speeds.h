#pragma once

// How long a device takes over a kernel or a message, as far as a few figures can tell.

#include <map>
#include <string>

#include "kernels/api/collective.h"
#include "kernels/api/kernels.h"

namespace trainer::kernels::meta {

/// A kernel takes the time of its FLOPs plus that of its bytes. So a matmul or an attention of a
/// small or narrow shape, which has more bytes for each FLOP, stays further below `tflops`.
struct Rate {
  double tflops = 0, gb_per_s = 0;  ///< 0 makes that part free.
};

struct Link {
  double gb_per_s = 1;  ///< That one device can send, while it receives as much.
  double latency_us = 0;
};

/// A group's members are every stride-th rank, and ranks fill the nodes in order.
struct Members {
  int rank, size, stride;
};

struct Speeds {
  std::map<std::string, Rate, std::less<>> kernels;  ///< By kernel class, or by its first words.
  double memory_gb_per_s = 1;                        ///< Of the kernels that are not listed.
  double launch_us = 0;                              ///< On top of each kernel's own time.
  double host_gb_per_s = 1;
  int64_t node_size = 1;
  Link node, network;
  /// The share of a collective's time that it takes from the kernels that run beside it.
  double contention = 0;

  double seconds_of(const Kernel& kernel) const;
  double seconds_to_copy(double bytes) const {
    return 1e-6 * launch_us + 1e-9 * bytes / host_gb_per_s;
  }
  /// Of an all-gather or a reduce-scatter of a buffer of that size. An all-reduce is both.
  double seconds_of_ring(const Members& group, double bytes) const;
  /// Of messages that travel at once.
  double seconds_of_messages(const Members& group, std::span<const Message> messages) const;
};

inline double bytes_of(const Buffer& buffer) {
  return static_cast<double>(buffer.count * size_of(buffer.dtype));
}

}  // namespace trainer::kernels::meta
