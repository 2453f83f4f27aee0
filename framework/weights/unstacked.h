#pragma once

#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// A tensor of three axes that holds matrices of the same shape, one below the other.
struct Stack {
  std::string name;
  std::vector<std::string> matrices;
};

/// `source` with each of the `stacks` that it has as those matrices. The first axis of a stack is
/// its `experts`.
std::unique_ptr<Source> unstacked(std::shared_ptr<Source> source, const std::vector<Stack>& stacks,
                                  int64_t experts);

}  // namespace trainer::weights
