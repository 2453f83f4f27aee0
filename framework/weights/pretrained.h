#pragma once

#include <filesystem>
#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// The text of a Hugging Face folder's config.json, checked to be a JSON object.
std::string read_pretrained_config(const std::filesystem::path& folder);

/// Another text file of such a folder, if it is there.
std::optional<std::string> read_pretrained_text(const std::filesystem::path& path);

/// The folder's safetensors, one file or an index of many, in fp32, fp16 or bf16.
std::unique_ptr<Source> open_safetensors(const std::filesystem::path& folder);
std::unique_ptr<Source> open_safetensors_file(const std::filesystem::path& file);

/// Bytes from all over a folder's safetensors files: enough to tell them from other weights, and
/// quick to read at any size. Empty if there are none.
std::string sample_weights(const std::filesystem::path& folder);

/// `first`, and of `second` the tensors that it lacks.
std::unique_ptr<Source> with_fallback(std::shared_ptr<Source> first,
                                      std::shared_ptr<Source> second);

/// `source` with the tensor `name` under the name `alias` too.
std::unique_ptr<Source> with_alias(std::shared_ptr<Source> source, const std::string& name,
                                   const std::string& alias);

/// `source` under other names: `rename` maps each of its names to ours, or to nothing to hide it.
std::unique_ptr<Source> renamed(
    std::shared_ptr<Source> source,
    const std::function<std::optional<std::string>(const std::string&)>& rename);

}  // namespace trainer::weights
