#pragma once

#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// The names of a weight, which is [out, in], and of the two factors of a correction to it.
struct Correction {
  std::string weight;
  std::string down;  ///< [rank, in]
  std::string up;    ///< [out, rank]
  bool input_major;  ///< The weight is [in, out].
};

/// `source` with scale * up * down added to each of those weights, and without the factors. A read
/// holds the factors' parts for its box. An element does not depend on the box that it is read in.
std::unique_ptr<Source> merged(std::shared_ptr<Source> source,
                               const std::vector<Correction>& corrections, float scale);

}  // namespace trainer::weights
