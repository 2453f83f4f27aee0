#pragma once

#include <filesystem>
#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// What PEFT puts before the name of each tensor in an adapter's file.
inline const std::string kPeftPrefix = "base_model.model.";

/// A LoRA adapter in PEFT's files.
struct PeftAdapter {
  std::shared_ptr<Source> tensors;  ///< Its factors and its modules_to_save.
  std::vector<std::string> layers;  ///< Those that have factors.
  int64_t rank;
  double alpha;  ///< Such that the scale is alpha / rank, with rsLoRA too.
  double dropout;
  std::vector<std::string> target_modules, modules_to_save;  ///< Empty unless they are lists.
};

/// `rename` gives our name for a tensor of the model. Rejects the kinds of adapter that are not
/// implemented.
PeftAdapter open_peft_adapter(
    const std::filesystem::path& folder,
    const std::function<std::optional<std::string>(const std::string&)>& rename);

/// The model that an adapter names as its base.
struct PeftBase {
  std::string name, revision;  ///< Either may be empty.
};

/// Absent unless the folder holds an adapter and no model.
std::optional<PeftBase> base_of_peft_adapter(const std::filesystem::path& folder);

/// `base` with the adapter merged in, and with its modules_to_save in place of its own.
/// `is_input_major` tells whether a layer's weight is [in, out].
std::unique_ptr<Source> with_peft_adapter(
    std::shared_ptr<Source> base, const PeftAdapter& adapter,
    const std::function<bool(const std::string& layer)>& is_input_major);

}  // namespace trainer::weights
