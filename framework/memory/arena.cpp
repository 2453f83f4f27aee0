#include "framework/memory/arena.h"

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
      backed_on_demand_(!backend.info().is_gpu() ||
                        (!backend.info().has_memory && space == Space::Device)) {}

Arena::~Arena() {
  for (const Segment& segment : segments_) backend_.release(space_, segment.base, segment.bytes);
  for (const auto& [length, block] : spares_) backend_.release(space_, block, length);
}

bool Arena::stands_alone(int64_t length) const {
  return space_ == Space::Host && length >= kLargeHostBlockBytes;
}

std::byte* Arena::allocate(BlockKind kind) {
  const auto attempt = [&] {
    return stands_alone(kind.length) ? allocate_alone(kind.length) : allocate_from_segments(kind);
  };
  if (std::byte* block = attempt()) return block;
  // cudaFree happens to wait too, but `release` does not promise to.
  backend_.synchronize(*backend_.record(kernels::Stream::Compute));
  trim();
  return attempt();
}

std::byte* Arena::reserve(int64_t bytes, int64_t backed_bytes) {
  if (backed_bytes > limit_bytes_ - reserved_bytes_) return nullptr;
  void* base = backend_.allocate(space_, bytes);
  if (!base) return nullptr;
  ++backend_allocations_;
  reserved_bytes_ += backed_bytes;
  return static_cast<std::byte*>(base);
}

std::byte* Arena::allocate_alone(int64_t length) {
  const auto spare = spares_.extract(length);
  return spare ? spare.mapped() : reserve(length, length);
}

std::byte* Arena::allocate_from_segments(BlockKind kind) {
  for (Segment& segment : segments_) {
    if (std::byte* block = carve(segment, kind)) return block;
  }
  int64_t usual = backend_.info().segment_bytes;
  if (space_ == Space::Host) usual = std::min(usual, kHostSegmentBytes);
  // A segment larger than the block is only a convenience: near the limit, take what is needed.
  for (const auto& [size, preferences] :
       {std::exchange(expected_, {}), Placement{usual}, Placement{kind.length}}) {
    if (size < kind.length) continue;
    const int64_t backed = backed_on_demand_ ? kind.length : size;
    if (std::byte* base = reserve(size, backed))
      return carve(segments_.emplace_back(Segment{base, size, backed, FreeList(size), preferences}),
                   kind);
  }
  return nullptr;
}

std::byte* Arena::carve(Segment& segment, BlockKind kind) {
  const auto planned = segment.preferences.find(kind);
  const auto spot = segment.gaps.find(
      kind.length, planned == segment.preferences.end() ? Preference{} : planned->second);
  if (!spot) return nullptr;
  const int64_t untouched = std::max<int64_t>(spot->offset + kind.length - segment.backed_bytes, 0);
  if (untouched > limit_bytes_ - reserved_bytes_) return nullptr;
  segment.backed_bytes += untouched;
  reserved_bytes_ += untouched;
  segment.gaps.allocate(*spot, kind.length);
  return segment.base + spot->offset;
}

void Arena::free(std::byte* block, int64_t length) noexcept {
  if (stands_alone(length)) {
    spares_.emplace(length, block);
    return;
  }
  Segment& segment = *std::find_if(segments_.begin(), segments_.end(), [&](const Segment& owner) {
    return block >= owner.base && block < owner.base + owner.bytes;
  });
  segment.gaps.free(block - segment.base, length);
}

void Arena::trim() {
  std::erase_if(segments_, [&](const Segment& segment) {
    if (segment.gaps.piled_bytes() > 0) return false;
    backend_.release(space_, segment.base, segment.bytes);
    reserved_bytes_ -= segment.backed_bytes;
    return true;
  });
  for (const auto& [length, block] : std::exchange(spares_, {})) {
    backend_.release(space_, block, length);
    reserved_bytes_ -= length;
  }
}

}  // namespace trainer
