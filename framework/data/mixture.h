#pragma once

#include "framework/data/dataset.h"

namespace trainer::data {

/// Each weight's share as a whole number, so that every machine draws alike. All are above 0.
std::vector<int64_t> shares_of(std::span<const double> weights);

/// The samples of `sources`, which have the same fields, end to end. Training draws from them in
/// proportion to `shares`, and goes through each again and again in that source's own order.
std::shared_ptr<const Dataset> mix(std::vector<std::shared_ptr<const Dataset>> sources,
                                   std::span<const int64_t> shares);

}  // namespace trainer::data
