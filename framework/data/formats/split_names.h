#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace trainer::data {

enum class Split : uint8_t { Train, Validation, Test };

/// The split that data.path or data.val_path takes from a dataset.
inline Split split_for(std::string_view key) {
  return key == "data.val_path" ? Split::Validation : Split::Train;
}

/// The split that a word in the name of a file or folder stands for, as in Hugging Face's datasets.
std::optional<Split> split_named_in(std::string_view name);

inline std::string_view name_of(Split split) {
  if (split == Split::Test) return "test";
  return split == Split::Train ? "train" : "validation";
}

}  // namespace trainer::data
