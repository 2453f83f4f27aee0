#include "framework/tensor/arena.h"

#include <algorithm>
#include <utility>

namespace trainer {
namespace {

using kernels::Space;

constexpr int64_t kHostSegmentBytes = 8 << 20;
constexpr int64_t kLargeHostBlockBytes = kHostSegmentBytes / 32;

}  // namespace

// The meta device stands for a run that has been told what to expect, and so reserves no more than
// it will touch.
Arena::Arena(kernels::Backend& backend, Space space)
    : backend_(backend),
      space_(space),
      backed_on_demand_(backend.info().target.kind == kernels::DeviceKind::Cpu ||
                        (!backend.info().has_memory && space == Space::Device)) {}

Arena::~Arena() {
  for (const Segment& segment : segments_) backend_.release(space_, segment.base, segment.bytes);
  for (const auto& [length, block] : spares_) backend_.release(space_, block, length);
}

bool Arena::stands_alone(int64_t length) const {
  return space_ == Space::Host && length >= kLargeHostBlockBytes;
}

std::byte* Arena::take(int64_t length, End end) {
  const auto attempt = [&] {
    return stands_alone(length) ? take_alone(length) : take_from_segments(length, end);
  };
  if (std::byte* block = attempt()) return block;
  backend_.synchronize(*backend_.record(kernels::Stream::Compute));
  trim();
  return attempt();
}

std::byte* Arena::allocate(int64_t bytes, int64_t backed_bytes) {
  if (backed_bytes > limit_bytes_ - footprint_bytes_) return nullptr;
  void* base = backend_.allocate(space_, bytes);
  if (!base) return nullptr;
  ++backend_allocations_;
  footprint_bytes_ += backed_bytes;
  return static_cast<std::byte*>(base);
}

std::byte* Arena::take_alone(int64_t length) {
  const auto spare = spares_.extract(length);
  return spare ? spare.mapped() : allocate(length, length);
}

std::byte* Arena::take_from_segments(int64_t length, End end) {
  for (Segment& segment : segments_) {
    if (std::byte* block = carve(segment, length, end)) return block;
  }
  int64_t usual = backend_.info().segment_bytes;
  if (space_ == Space::Host) usual = std::min(usual, kHostSegmentBytes);
  // A segment larger than the block is only a convenience: near the limit, take what is needed.
  for (const int64_t size : {std::exchange(expected_bytes_, 0), usual, length}) {
    if (size < length) continue;
    const int64_t backed = backed_on_demand_ ? length : size;
    if (std::byte* base = allocate(size, backed))
      return carve(segments_.emplace_back(Segment{base, size, backed, {{0, size}}}), length, end);
  }
  return nullptr;
}

std::byte* Arena::carve(Segment& segment, int64_t length, End end) {
  auto& gaps = segment.gaps;
  const auto gap = std::find_if(gaps.begin(), gaps.end(),
                                [&](const auto& candidate) { return candidate.second >= length; });
  if (gap == gaps.end()) return nullptr;
  const int64_t untouched = std::max<int64_t>(gap->first + length - segment.backed_bytes, 0);
  if (untouched > limit_bytes_ - footprint_bytes_) return nullptr;
  segment.backed_bytes += untouched;
  footprint_bytes_ += untouched;

  auto node = gaps.extract(gap);
  const bool high = end == End::High && node.key() + node.mapped() < segment.bytes;
  node.mapped() -= length;
  std::byte* block = segment.base + node.key() + (high ? node.mapped() : 0);
  if (!high) node.key() += length;
  if (node.mapped() > 0) gaps.insert(std::move(node));
  return block;
}

void Arena::give_back(std::byte* block, int64_t length) noexcept {
  if (stands_alone(length)) {
    spares_.emplace(length, block);
    return;
  }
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
  const auto freed = gaps.emplace(block - segment.base, length).first;
  merge_with_next(freed);
  if (freed != gaps.begin()) merge_with_next(std::prev(freed));
}

void Arena::trim() {
  std::erase_if(segments_, [&](const Segment& segment) {
    if (segment.gaps.empty() || segment.gaps.begin()->second < segment.bytes) return false;
    backend_.release(space_, segment.base, segment.bytes);
    footprint_bytes_ -= segment.backed_bytes;
    return true;
  });
  for (const auto& [length, block] : std::exchange(spares_, {})) {
    backend_.release(space_, block, length);
    footprint_bytes_ -= length;
  }
}

}  // namespace trainer
