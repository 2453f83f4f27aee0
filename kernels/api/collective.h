#pragma once

#include <span>

#include "kernels/api/dtype.h"

namespace trainer::kernels {

/// Queues that run in order, each beside the others. Kernels run on Compute, and so do the
/// collectives that the next kernel needs. Those that overlap with kernels run on Communication.
enum class Stream : uint8_t { Compute, Communication, Transfer };

/// One buffer of a collective, which works in place.
struct Buffer {
  void* data;
  DType dtype;
  int64_t count;
  /// For an all_gather between several ranks: this rank's slice, if it is not in place.
  const void* own_slice = nullptr;
};

/// A buffer that goes to one rank of a group, or comes from it. That may be this rank.
struct Message {
  int peer;
  Buffer buffer;
};

enum class Reduction : uint8_t { Sum, Max };

/// A group of ranks. All of them make the same calls, with the same types and counts, in the same
/// order. For all_gather and reduce_scatter a buffer is size() equal slices, of which this rank's
/// is number rank(). Reductions take F32 or F64, and sums BF16 too.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Where a device's group queues its calls.
  virtual Stream stream() const { return Stream::Communication; }
  virtual void all_gather(std::span<const Buffer> buffers) = 0;
  /// Sums into this rank's slice, and leaves the others undefined.
  virtual void reduce_scatter(std::span<const Buffer> buffers) = 0;
  virtual void all_reduce(std::span<const Buffer> buffers, Reduction reduction) = 0;
  /// Sends and receives at once. Only `peer` takes part, and either buffer may be empty.
  virtual void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) = 0;
  /// The messages from one rank to another arrive in order, in buffers of their own sizes. Unlike
  /// other calls, it may have other counts on each rank.
  virtual void all_to_all(std::span<const Message> outgoing, std::span<const Message> incoming) = 0;
};

/// A rank with no one to talk to: it is alone, or the others are imagined.
class SilentGroup final : public Collective {
 public:
  explicit SilentGroup(int rank = 0, int size = 1) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void all_gather(std::span<const Buffer> /*buffers*/) override {}
  void reduce_scatter(std::span<const Buffer> /*buffers*/) override {}
  void all_reduce(std::span<const Buffer> /*buffers*/, Reduction /*reduction*/) override {}
  void exchange(int /*peer*/, const Buffer& /*outgoing*/, const Buffer& /*incoming*/) override {}
  void all_to_all(std::span<const Message> /*outgoing*/,
                  std::span<const Message> /*incoming*/) override {}

 private:
  int rank_, size_;
};

}  // namespace trainer::kernels
