#pragma once

#include <optional>

#include "framework/ops/context.h"

namespace trainer::ops {

/// The table's row for each of the I32 `ids`, plus that of its position if there are `positions`.
/// The backward pass reads neither weight, and adds nothing to the row of `padding_id`.
/// A table may be only the rows from `first_id`, and then gives zeros for other ids.
Variable embedding(Context& context, const Tensor& ids, Weight& table, Weight* positions,
                   std::optional<int64_t> padding_id = {}, int64_t first_id = 0);

}  // namespace trainer::ops
