#pragma once

#include "framework/tensor/device.h"
#include "framework/tensor/state.h"
#include "framework/weights/source.h"

namespace trainer::weights {

/// Calls the piece's `storage`, and checks that the result matches its box.
Tensor storage_of(const Piece& piece);

/// `source`, once it is known to have this tensor in this shape.
Source& holder_of(Source* source, const std::string& name, const Shape& shape);

/// Where to write a piece's elements: its storage, or a stand-in if it is only some columns of
/// that.
Tensor target_of(const Piece& piece, Device& device);
/// Called once the writes to `target` are queued.
void commit(const Piece& piece, const Tensor& target, Device& device);

/// A copy of `count` columns, in the same memory space.
Tensor pack_columns(const Tensor& rows, int64_t first, int64_t count, Device& device);

}  // namespace trainer::weights
