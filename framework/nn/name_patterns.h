#pragma once

// Choosing tensors by shell patterns of the names that Transformers gives them.

#include <string>
#include <vector>

#include "framework/nn/module.h"

namespace trainer::nn {

/// The pattern must cover the whole name. Its `*` also matches dots.
bool matches(const std::string& pattern, const std::string& name);

/// For a message: the first few, since a stack of experts has hundreds.
std::string list_names(const std::vector<std::string>& names);

/// Rejects a pattern, the value of `key`, that matches none of the model's tensors.
void require_match(const std::string& key, const std::string& pattern, Model& model);

}  // namespace trainer::nn
