#include "framework/comm/group.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "kernels/api/small_float.h"

namespace trainer::comm {
namespace {

using kernels::Buffer;
using kernels::Message;
using kernels::Reduction;

/// A reduction goes in parts of this size, which bounds its scratch memory.
constexpr int64_t kReduceBytes = 4L << 20;
/// Up to here, the number of messages costs more than their bytes.
constexpr int64_t kShortBytes = 64L << 10;

template <class Visit>
void in_parts(int64_t total, int64_t largest, Visit visit) {
  for (int64_t first = 0; first < total; first += largest)
    visit(first, std::min(largest, total - first));
}

/// The slices differ by at most one element.
std::span<std::byte> slice_of(const Buffer& buffer, int index = 0, int slices = 1) {
  const auto start = [&](int slice) {
    return static_cast<std::byte*>(buffer.data) +
           buffer.count * slice / slices * size_of(buffer.dtype);
  };
  return {start(index), start(index + 1)};
}

template <class T, Reduction kReduction = Reduction::Sum>
void combine(std::span<std::byte> total, const std::byte* term) {
  auto* __restrict to = reinterpret_cast<T*>(total.data());
  const auto* __restrict from = reinterpret_cast<const T*>(term);
  const size_t count = total.size() / sizeof(T);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    if constexpr (kReduction == Reduction::Max) {
      to[i] = from[i] > to[i] || std::isnan(from[i]) ? from[i] : to[i];  // NaN wins on every rank
    } else if constexpr (std::is_same_v<T, Bf16>) {
      to[i] = narrow<Bf16>(widen(to[i]) + widen(from[i]));
    } else {
      to[i] += from[i];
    }
  }
}

}  // namespace

Group::Combine Group::combiner(DType dtype, Reduction reduction) {
  if (reduction == Reduction::Max)
    return dtype == DType::F64 ? combine<double, Reduction::Max> : combine<float, Reduction::Max>;
  return dtype == DType::F64    ? combine<double>
         : dtype == DType::BF16 ? combine<Bf16>
                                : combine<float>;
}

std::span<std::byte> Group::scratch(size_t bytes) {
  if (incoming_.size() < bytes) incoming_ = std::vector<std::byte>(bytes);
  return std::span(incoming_).first(bytes);
}

std::unique_ptr<Group> Group::split(int color) {
  std::vector<int64_t> colors(size());
  colors[rank()] = color;
  sum(colors);
  return std::make_unique<Group>(transport_->split(colors));
}

std::unique_ptr<Group> Group::split_by_machine() {
  return std::make_unique<Group>(transport_->split_by_machine());
}

void Group::all_gather(std::span<const Buffer> buffers) {
  for (const Buffer& buffer : buffers) {
    const auto own = slice_of(buffer, rank(), size());
    if (buffer.own_slice)
      std::copy_n(static_cast<const std::byte*>(buffer.own_slice), own.size(), own.data());
  }
  gather_slices(buffers);
}

void Group::gather_slices(std::span<const Buffer> buffers) {
  for (int distance = 1; distance < size(); ++distance) {
    const int from = (rank() + size() - distance) % size();
    for (const Buffer& buffer : buffers) {
      transport_->post_receive(from, slice_of(buffer, from, size()));
      transport_->post_send((rank() + distance) % size(), slice_of(buffer, rank(), size()));
    }
    transport_->finish();
  }
}

void Group::reduce_scatter(std::span<const Buffer> buffers) {
  reduce_slices(buffers, Reduction::Sum);
}

// Pairwise exchanges and a local sum, which is several times faster than Open MPI's own
// reduce-scatter.
void Group::reduce_slices(std::span<const Buffer> buffers, Reduction reduction) {
  for (int distance = 1; distance < size(); ++distance) {
    const int to = (rank() + distance) % size();
    const int from = (rank() + size() - distance) % size();
    for (const Buffer& buffer : buffers) {
      const auto own = slice_of(buffer, rank(), size());
      const auto theirs = slice_of(buffer, to, size());
      const int64_t longer = std::max(std::ssize(own), std::ssize(theirs));
      in_parts(longer, kReduceBytes, [&](size_t first, size_t count) {
        const auto part = [&](std::span<std::byte> slice) {
          const auto rest = slice.subspan(std::min(first, slice.size()));
          return rest.first(std::min(count, rest.size()));
        };
        exchange(to, part(theirs), from, scratch(part(own).size()));
        combiner(buffer.dtype, reduction)(part(own), incoming_.data());
      });
    }
  }
}

// Recursive doubling. Each rank beyond the largest power of two hands its values to a partner.
void Group::reduce_by_doubling(std::span<std::byte> values, Combine combine) {
  const auto paired = static_cast<int>(std::bit_floor(static_cast<unsigned>(size())));
  if (rank() >= paired) {
    send(rank() - paired, values);
    receive(rank() - paired, values);
    return;
  }
  const auto term = scratch(values.size());
  const bool has_partner = rank() + paired < size();
  if (has_partner) {
    receive(rank() + paired, term);
    combine(values, term.data());
  }
  for (int bit = 1; bit < paired; bit *= 2) {
    exchange(rank() ^ bit, values, rank() ^ bit, term);
    combine(values, term.data());
  }
  if (has_partner) send(rank() + paired, values);
}

void Group::reduce_everywhere(const Buffer& buffer, Reduction reduction) {
  if (std::ssize(slice_of(buffer)) <= kShortBytes)
    return reduce_by_doubling(slice_of(buffer), combiner(buffer.dtype, reduction));
  reduce_slices({&buffer, 1}, reduction);
  gather_slices({&buffer, 1});
}

void Group::all_reduce(std::span<const Buffer> buffers, Reduction reduction) {
  for (const Buffer& buffer : buffers)
    buffer.dtype == DType::BF16 ? sum_narrow(buffer) : reduce_everywhere(buffer, reduction);
}

// In fp32, so that the sum is rounded once.
void Group::sum_narrow(const Buffer& buffer) {
  in_parts(buffer.count, kReduceBytes / size_of(DType::F32), [&](int64_t first, int64_t count) {
    const std::span values(static_cast<Bf16*>(buffer.data) + first, count);
    widened_.resize(count);
    std::transform(values.begin(), values.end(), widened_.begin(), [](Bf16 x) { return widen(x); });
    reduce_everywhere({widened_.data(), DType::F32, count}, Reduction::Sum);
    std::transform(widened_.begin(), widened_.end(), values.begin(), narrow<Bf16>);
  });
}

void Group::exchange(int peer, const Buffer& outgoing, const Buffer& incoming) {
  exchange(peer, slice_of(outgoing), peer, slice_of(incoming));
}

void Group::all_to_all(std::span<const Message> outgoing, std::span<const Message> incoming) {
  const auto is_own = [&](const Message& message) {
    return message.peer == rank() && message.buffer.count > 0;
  };
  for (const auto& [peer, buffer] : incoming) {
    if (peer != rank()) transport_->post_receive(peer, slice_of(buffer));
  }
  for (const auto& [peer, buffer] : outgoing) {
    if (peer != rank()) transport_->post_send(peer, slice_of(buffer));
  }
  auto target = incoming.begin();
  for (const Message& message : outgoing) {
    if (!is_own(message)) continue;
    target = std::find_if(target, incoming.end(), is_own);
    const auto bytes = slice_of(message.buffer);
    if (target == incoming.end() || slice_of(target->buffer).size() != bytes.size())
      throw std::logic_error("a rank's all-to-all message to itself has no buffer of its size");
    std::ranges::copy(bytes, slice_of((target++)->buffer).begin());
  }
  transport_->finish();
}

void Group::sum(std::span<int64_t> values) {
  reduce_by_doubling(std::as_writable_bytes(values), combine<int64_t>);
}

// A binomial tree: the ranks that have the bytes double in each round.
void Group::broadcast(std::span<std::byte> bytes, int root) {
  const int place = (rank() + size() - root) % size();
  for (int holders = 1; holders < size(); holders *= 2) {
    if (place >= holders && place < 2 * holders) {
      receive((rank() + size() - holders) % size(), bytes);
    } else if (place < holders && place + holders < size()) {
      send((rank() + holders) % size(), bytes);
    }
  }
}

void Group::send(int to, std::span<const std::byte> bytes) {
  transport_->post_send(to, bytes);
  transport_->finish();
}

void Group::receive(int from, std::span<std::byte> bytes) {
  transport_->post_receive(from, bytes);
  transport_->finish();
}

void Group::exchange(int to, std::span<const std::byte> outgoing, int from,
                     std::span<std::byte> incoming) {
  transport_->post_receive(from, incoming);
  transport_->post_send(to, outgoing);
  transport_->finish();
}

}  // namespace trainer::comm
