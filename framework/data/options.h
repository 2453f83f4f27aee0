#pragma once

#include <map>

#include "framework/config/schema.h"
#include "framework/io/work.h"
#include "framework/tokenizer/chat/train_on.h"

namespace trainer::data {

/// Jsonl is records in any format. Prepared is no value of data.format: a file says so itself.
enum class Format : uint8_t { Auto, Text, Bin, Jsonl, Prepared };

/// data.fields: the columns that hold a record's fields, where they have other names.
struct FieldOptions {
  std::optional<std::string> text, prompt, completion, messages, chosen, rejected;
  bool are_preferences = false;  ///< No key: the objective takes a chosen and a rejected answer.

  struct Choice {
    std::string field, column;
  };
  /// Empty if none is set. Otherwise every field of one kind of record, or it throws an InputError.
  std::vector<Choice> choices() const;
  /// The columns that may hold a record's text.
  std::vector<std::string> text_columns() const;
  void declare(config::Section section);
};

/// Whether an entry of data.path or data.val_path names a dataset on the hub.
inline bool is_on_hub(const std::filesystem::path& entry) {
  return entry.native().starts_with("hf://");
}

struct Options {
  std::vector<std::filesystem::path> path;
  std::vector<double> weights;
  std::vector<std::filesystem::path> val_path;
  double val_fraction = 0;
  Format format = Format::Auto;
  FieldOptions fields;
  std::string tokenizer = "auto";     ///< A word, a hub id, or the path of a tokenizer.json.
  std::optional<int64_t> seq_len;     ///< Empty: the recipe chooses.
  std::optional<bool> document_mask;  ///< Empty: the files decide.
  std::string chat_template = "auto";
  std::optional<std::string> chat_date;
  tokenizer::chat::TrainOn train_on = tokenizer::chat::TrainOn::Assistant;
  bool shuffle = true;
  std::optional<std::filesystem::path> cache_dir;
  std::optional<std::string> cache_limit = "50GiB";

  // Not keys: the engine sets them.
  std::string today;
  std::map<std::string, std::string> model_files;  ///< Those with chat templates, by name.
  Work work;
  std::vector<int64_t> generation_stop_ids;  ///< The eos_token_id of generation_config.json.
  /// The downloaded files of the hf:// entries, by key and entry.
  std::map<std::pair<std::string, std::string>, std::vector<std::filesystem::path>> hub_files;
  std::filesystem::path hub_tokenizer;  ///< The downloaded folder, if `tokenizer` is a hub id.

  bool tokenizer_is_path() const {
    return tokenizer != "auto" && tokenizer != "bytes" && tokenizer != "chars";
  }
  std::filesystem::path tokenizer_path() const {
    return hub_tokenizer.empty() ? std::filesystem::path(tokenizer) : hub_tokenizer;
  }
  /// Empty if there is no limit. Throws an InputError if it is no size.
  std::optional<int64_t> cache_limit_bytes() const;
  void declare(config::Section section);
};

}  // namespace trainer::data
