#include "framework/data/options.h"

namespace trainer {
namespace {

/// data.tokenizer as a key: text, which is made absolute like any path unless it is a known word.
struct TokenizerKey {
  data::Options& options;
};

std::string as_path(const std::string& text) {
  std::filesystem::path path;
  config::Schema schema;
  schema.root().add("path", path, "");
  schema.bind(config::Node::map({{"path", text}}));
  return path;
}

}  // namespace

template <>
config::Option& config::Section::add(const std::string& key, TokenizerKey& field,
                                     const std::string& help) {
  Option& option = add(key, field.options.tokenizer, help);
  option.store_ = [&options = field.options](const Node& value) {
    options.tokenizer = value.text();
    if (options.tokenizer_is_path()) options.tokenizer = as_path(options.tokenizer);
  };
  return option;
}

}  // namespace trainer

namespace trainer::data {

void Options::declare(config::Section section) {
  section.add("path", path, "Training data: a file, a folder, a glob, or a list of those");
  section.add("val_path", val_path, "Validation data, named in the same ways");
  section
      .add("val_fraction", val_fraction,
           "Share of the tokens cut from the end of data.path for validation, if there is no "
           "data.val_path")
      .at_least(0)
      .below(1);
  section.choice(
      "format", format, {"auto", "text", "bin", "jsonl"},
      "How to read the files; auto takes *.bin as tokens, *.jsonl as records and the rest as text");
  TokenizerKey tokenizer_key{*this};
  section.add("tokenizer", tokenizer_key,
              "For text: auto (the model's), bytes, chars, or the path of a tokenizer.json");
  section.add("seq_len", seq_len, "Tokens in one sample; auto lets the model choose")
      .automatic()
      .at_least(1)
      .at_most(1 << 30);
  section.add("shuffle", shuffle, "Visit the samples in a new order each epoch");
}

}  // namespace trainer::data
