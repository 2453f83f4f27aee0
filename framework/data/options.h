#pragma once

#include "framework/config/schema.h"

namespace trainer::data {

enum class Format : uint8_t { Auto, Text, Bin, Jsonl };

struct Options {
  std::vector<std::filesystem::path> path;
  std::vector<std::filesystem::path> val_path;
  double val_fraction = 0;
  Format format = Format::Auto;
  std::string tokenizer = "auto";  ///< A word, or the path of a tokenizer.json.
  std::optional<int64_t> seq_len;  ///< Empty: the recipe chooses.
  bool shuffle = true;

  bool tokenizer_is_path() const {
    return tokenizer != "auto" && tokenizer != "bytes" && tokenizer != "chars";
  }
  void declare(config::Section section);
};

}  // namespace trainer::data
