#include "framework/weights/staging.h"

#include <algorithm>

namespace trainer::weights {

CopyFence::~CopyFence() {
  try {
    device_.synchronize();
  } catch (const std::exception&) {
    return;  // A device that has failed copies nothing more, and its next use reports why.
  }
}

Staging::Staging(Device& device, int64_t bytes, int64_t largest_transfer) : device_(device) {
  constexpr DType kByte = DType::E4M3;
  constexpr int64_t kWidest = size_of(DType::F64);
  const int64_t elements = std::min(bytes / 2 / kWidest, ceil_div(largest_transfer, kWidest));
  for (Half& half : halves_) {
    half.buffer = device.host(kByte, {std::max<int64_t>(elements, 1) * kWidest});
  }
}

void Staging::settle(Half& half) {
  if (half.copied) device_.backend().synchronize(*half.copied);
  half.copied.reset();
}

Staging::Half& Staging::next() {
  Half& half = halves_[turn_++ % halves_.size()];
  settle(half);
  return half;
}

std::span<std::byte> Staging::borrow(int64_t bytes) {
  return bytes_of(next().buffer.view(0, {bytes}));
}

void Staging::upload(const Tensor& to, const std::function<void(std::span<std::byte>)>& fill) {
  if (!device_.info().has_memory) return;
  if (to.space() == kernels::Space::Host) return fill(bytes_of(to));
  Half& half = next();
  const Tensor staged = half.buffer.view(0, {to.bytes()});
  fill(bytes_of(staged));
  device_.copy(to, staged);
  half.copied = device_.backend().record(Stream::Compute);
}

void Staging::download(const Tensor& from,
                       const std::function<void(std::span<const std::byte>)>& drain) {
  if (!device_.info().has_memory) return;
  if (from.space() == kernels::Space::Host) return drain(bytes_of(from));
  const int64_t limit = capacity() / size_of(from.dtype());
  Tensor arrived;  // drained while the following part is copied
  for (int64_t first = 0; first < from.count(); first += limit) {
    const Tensor part = from.view(first, {std::min(limit, from.count() - first)});
    Half& half = next();
    const Tensor staged = half.buffer.view(0, {part.bytes()});
    device_.copy(staged, part);
    half.copied = device_.backend().record(Stream::Compute);
    if (arrived) drain(bytes_of(arrived));
    settle(half);
    arrived = staged;
  }
  if (arrived) drain(bytes_of(arrived));
}

void Staging::finish() {
  for (Half& half : halves_) settle(half);
}

}  // namespace trainer::weights
