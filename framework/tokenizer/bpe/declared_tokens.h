#pragma once

// The tokens that Transformers adds to those of tokenizer.json, from the files beside it.

#include "framework/tokenizer/bpe/description.h"
#include "framework/tokenizer/json_access.h"

namespace trainer::tokenizer::bpe {

using Json = nlohmann::json;

/// An absent file is an empty object.
struct Companions {
  Json config, special_tokens_map, added_tokens;

  /// Transformers reads the other two only if tokenizer_config.json does not list the added tokens.
  bool is_legacy() const { return !config.contains("added_tokens_decoder"); }
  /// The value of a key such as eos_token. Null if there is none.
  const Json& named(const std::string& key) const {
    return member(is_legacy() && special_tokens_map.contains(key) ? special_tokens_map : config,
                  key);
  }
};

/// Adds them in Transformers' order, which decides their ids, and then the EOS to `out.ends`.
void add_declared_tokens(const Companions& files, Description& out);

/// Whether there is an added_tokens.json that is not read, or only repeats tokenizer.json.
bool is_added_tokens_file_redundant(const TokenizerFiles& files);

}  // namespace trainer::tokenizer::bpe
