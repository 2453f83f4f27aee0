#pragma once

#include <memory>

#include "framework/tensor/init_rule.h"
#include "framework/weights/source.h"

namespace trainer::weights {

struct FreshTensor {
  std::string name;
  Shape shape;
  InitRule rule;
};

/// Fresh weights. An element depends on the seed, its tensor's name and its index in the whole
/// tensor, and on nothing else: not the box, the threads or the processor.
std::unique_ptr<Source> make_initializer(uint64_t seed, std::vector<FreshTensor> tensors,
                                         int threads);

}  // namespace trainer::weights
