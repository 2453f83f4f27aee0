#pragma once

#include "framework/comm/world.h"
#include "framework/tensor/device.h"
#include "framework/tensor/state.h"
#include "framework/weights/source.h"

namespace trainer::weights {

constexpr int64_t kStagingBytes = 16L << 20;

/// Who reads, and where the bytes land first. Every route gives the same values.
enum class Route : uint8_t {
  OwnSlices,          ///< Each rank streams its boxes through the staging buffer.
  FromRoot,           ///< Rank 0 alone has the source, and streams each rank its boxes.
  WholeOnHost,        ///< Each rank reads every full tensor into host memory, then keeps its boxes.
  WholeOnHostSynced,  ///< The same, but rank 0's values replace the others' before they are kept.
  SlicesOnHost,  ///< All ranks read all their boxes into host memory before any storage is taken.
};

/// Called on all ranks together, about twice a second. It ends a load by throwing on all of them.
using Pause = std::function<void()>;

/// Fills every piece from the tensor of the same name. Collective: a failure on any rank is thrown
/// on all of them. On a meta device it takes the same memory, and neither reads nor communicates.
/// `source` may be null on a rank that does not read.
void load(
    Source* source, std::span<const Piece> pieces, Route route, Device& device,
    const comm::World& world, int64_t staging_bytes = kStagingBytes, const Pause& pause = [] {});

/// Throws an InputError that lists the pieces that `source` lacks or has in another shape, and its
/// tensors for which `may_skip` is false and that are not pieces.
void check_tensors(const Source& source, std::span<const Piece> pieces,
                   const std::function<bool(const std::string&)>& may_skip);

}  // namespace trainer::weights
