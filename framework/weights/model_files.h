#pragma once

// The descriptions in a Hugging Face folder, read and checked.

#include <filesystem>
#include <map>
#include <optional>

#include "framework/tensor/shape.h"
#include "kernels/api/dtype.h"

namespace trainer::weights {

struct StoredTensor {
  std::filesystem::path file;
  int64_t offset;  ///< In bytes from the start of the file.
  Shape shape;
  std::string type_name;       ///< As the file spells it.
  std::optional<DType> dtype;  ///< Absent for a type that weights never have.
};

/// Where each tensor of the folder's safetensors lies.
std::map<std::string, StoredTensor> find_safetensors(const std::filesystem::path& folder);

}  // namespace trainer::weights
