#pragma once

#include <memory>
#include <vector>

#include "framework/comm/transport.h"
#include "kernels/api/collective.h"

namespace trainer::comm {

/// Collectives on host memory. They are made of messages between pairs of ranks, in a fixed order,
/// so every transport gives the same bits.
class Group final : public kernels::Collective {
 public:
  explicit Group(std::unique_ptr<Transport> transport) : transport_(std::move(transport)) {}

  Transport& transport() const { return *transport_; }
  /// Collective. The ranks that pass the same `color`, which is not negative.
  std::unique_ptr<Group> split(int color);
  std::unique_ptr<Group> split_by_machine();

  int rank() const override { return transport_->rank(); }
  int size() const override { return transport_->size(); }
  void all_gather(std::span<const kernels::Buffer> buffers) override;
  void reduce_scatter(std::span<const kernels::Buffer> buffers) override;
  void all_reduce(std::span<const kernels::Buffer> buffers, kernels::Reduction reduction) override;
  void exchange(int peer, const kernels::Buffer& outgoing,
                const kernels::Buffer& incoming) override;
  void all_to_all(std::span<const kernels::Message> outgoing,
                  std::span<const kernels::Message> incoming) override;

  void sum(std::span<int64_t> values);
  void broadcast(std::span<std::byte> bytes, int root);
  void send(int to, std::span<const std::byte> bytes);
  void receive(int from, std::span<std::byte> bytes);
  void exchange(int to, std::span<const std::byte> outgoing, int from,
                std::span<std::byte> incoming);

 private:
  /// Reduces as many values at `term` into `total`.
  using Combine = void (*)(std::span<std::byte> total, const std::byte* term);

  static Combine combiner(DType dtype, kernels::Reduction reduction);
  void gather_slices(std::span<const kernels::Buffer> buffers);
  void reduce_slices(std::span<const kernels::Buffer> buffers, kernels::Reduction reduction);
  void reduce_by_doubling(std::span<std::byte> values, Combine combine);
  void reduce_everywhere(const kernels::Buffer& buffer, kernels::Reduction reduction);
  void sum_narrow(const kernels::Buffer& buffer);
  std::span<std::byte> scratch(size_t bytes);

  std::unique_ptr<Transport> transport_;
  std::vector<std::byte> incoming_;
  std::vector<float> widened_;
};

}  // namespace trainer::comm
