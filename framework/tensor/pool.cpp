#include "framework/tensor/pool.h"

#include <algorithm>

#include <fmt/core.h>

#include "framework/tensor/shape.h"

namespace trainer {

Pool::~Pool() {
  for (const Segment& segment : segments_) backend_.release(space_, segment.base, segment.bytes);
}

std::byte* Pool::Segment::carve(int64_t length) {
  const auto gap = std::find_if(gaps.begin(), gaps.end(),
                                [&](const auto& candidate) { return candidate.second >= length; });
  if (gap == gaps.end()) return nullptr;
  auto node = gaps.extract(gap);
  std::byte* block = base + node.key();
  node.key() += length;
  node.mapped() -= length;
  if (node.mapped() > 0) gaps.insert(std::move(node));
  return block;
}

Pool::Segment& Pool::grow(int64_t bytes) {
  // A full-size segment is only a convenience: near the limit, take just what is needed.
  for (const int64_t size : {std::max(bytes, backend_.info().segment_bytes), bytes}) {
    if (void* base = backend_.allocate(space_, size)) {
      ++backend_allocations_;
      return segments_.emplace_back(Segment{static_cast<std::byte*>(base), size, {{0, size}}});
    }
  }
  throw OutOfMemory(fmt::format("out of {} memory: {} more was needed, with {} in use",
                                space_ == kernels::Space::Device ? "device" : "host",
                                format_bytes(bytes), format_bytes(live_bytes_)));
}

std::byte* Pool::take(int64_t bytes) {
  if (bytes == 0) return nullptr;
  const int64_t length = round_up(bytes, kernels::kAlignment);
  std::byte* block = nullptr;
  for (auto segment = segments_.begin(); !block && segment != segments_.end(); ++segment) {
    block = segment->carve(length);
  }
  if (!block) block = grow(length).carve(length);
  live_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return block;
}

void Pool::give_back(std::byte* block, int64_t bytes) noexcept {
  if (bytes == 0) return;
  live_bytes_ -= bytes;
  Segment& segment = *std::find_if(segments_.begin(), segments_.end(), [&](const Segment& owner) {
    return block >= owner.base && block < owner.base + owner.bytes;
  });
  auto& gaps = segment.gaps;
  const auto merge_with_next = [&](auto gap) {
    const auto next = std::next(gap);
    if (next == gaps.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps.erase(next);
  };
  const auto freed = gaps.emplace(block - segment.base, round_up(bytes, kernels::kAlignment)).first;
  merge_with_next(freed);
  if (freed != gaps.begin()) merge_with_next(std::prev(freed));
}

void Pool::trim() {
  std::erase_if(segments_, [&](const Segment& segment) {
    const bool unused = !segment.gaps.empty() && segment.gaps.begin()->second == segment.bytes;
    if (unused) backend_.release(space_, segment.base, segment.bytes);
    return unused;
  });
}

}  // namespace trainer
