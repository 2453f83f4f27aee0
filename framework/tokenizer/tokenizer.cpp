#include "framework/tokenizer/tokenizer.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/config/limits.h"
#include "framework/config/yaml.h"
#include "framework/io/mapped_file.h"
#include "framework/tokenizer/bpe/declared_tokens.h"
#include "framework/tokenizer/bpe/file_tokenizer.h"
#include "framework/tokenizer/simple_tokenizers.h"
#include "framework/tokenizer/token_ids.h"

namespace trainer::tokenizer {
namespace {

/// A config.json with nothing but the ids, so that a change to the model is none to the tokenizer.
std::string only_token_ids(const std::string& text, const std::string& source) {
  if (text.size() > config::kMaxFileBytes) {
    reject("config.json of {} has {} bytes, above the limit of {}; is it the right file?", source,
           text.size(), config::kMaxFileBytes);
  }
  const config::Node model = config::parse_json(text, "config.json of " + source);
  nlohmann::json fields = nlohmann::json::object();
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    const nlohmann::json ids = token_ids_in(model, key);
    if (!ids.empty()) fields[key] = model.child(key)->is_list() ? ids : ids[0];
  }
  return fields.dump();
}

std::string contents_of(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = 256 << 20;
  const MappedFile file(path);
  if (file.bytes().size() > kMaxBytes) {
    reject("{}: is over 256 MiB, which no tokenizer's file is. Name a tokenizer.json.",
           path.string());
  }
  return std::string(file.bytes());
}

std::shared_ptr<const Tokenizer> restore_simple_tokenizer(const std::string& saved) {
  try {
    const auto fields = nlohmann::json::parse(saved);
    const std::string type = fields.at("type");
    if (type == "bytes") return std::make_shared<ByteTokenizer>();
    if (type == "chars") {
      return std::make_shared<CharTokenizer>(fields.at("characters").get<std::string>());
    }
    reject("its type '{}' is unknown", type);
  } catch (const nlohmann::json::exception& error) {
    reject("it is corrupt ({:.200})", error.what());
  }
}

}  // namespace

std::shared_ptr<const Tokenizer> Tokenizer::from_files(TokenizerFiles files,
                                                       const std::string& source) {
  if (const auto model = files.find("config.json"); model != files.end()) {
    model->second = only_token_ids(model->second, source);
  }
  // A file that changes no id must not change the fingerprint of the data.
  if (bpe::is_added_tokens_file_redundant(files)) files.erase("added_tokens.json");
  return bpe::make_file_tokenizer(std::move(files), source);
}

std::shared_ptr<const Tokenizer> Tokenizer::from_path(const std::filesystem::path& path) {
  TokenizerFiles files{{"tokenizer.json", contents_of(path)}};
  for (const char* name : kTokenizerCompanions) {
    const std::filesystem::path beside = path.parent_path() / name;
    if (std::error_code unknown; exists(beside, unknown)) files[name] = contents_of(beside);
  }
  const bool has_usual_name = path.filename() == "tokenizer.json" && path.has_parent_path();
  return from_files(std::move(files), has_usual_name ? path.parent_path() : path);
}

std::shared_ptr<const Tokenizer> Tokenizer::restore(const std::string& saved,
                                                    const std::string& source) {
  try {
    if (!saved.starts_with(bpe::kSavedHeader)) return restore_simple_tokenizer(saved);
    return bpe::make_file_tokenizer(bpe::unpack(saved), source);
  } catch (const InputError& error) {
    reject(
        "The tokenizer in {} cannot be used: {}. Use another copy, or the release that saved it.",
        source, error.what());
  }
}

bool Tokenizer::is_end(int32_t id) const { return std::ranges::count(stop_ids(), id) > 0; }

std::optional<int32_t> Tokenizer::end_id() const {
  const std::vector<int32_t> ids = stop_ids();
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

}  // namespace trainer::tokenizer
