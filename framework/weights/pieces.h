#pragma once

#include "framework/tensor/state.h"
#include "framework/weights/source.h"

namespace trainer::weights {

/// Calls the piece's `storage`, and checks that the result matches its box.
Tensor storage_of(const Piece& piece);

/// `source`, once it is known to have this tensor in this shape.
Source& holder_of(Source* source, const std::string& name, const Shape& shape);

}  // namespace trainer::weights
