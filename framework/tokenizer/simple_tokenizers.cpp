#include "framework/tokenizer/simple_tokenizers.h"

#include <nlohmann/json.hpp>

#include "framework/io/utf8.h"

namespace trainer::tokenizer {

std::vector<int32_t> ByteTokenizer::encode(std::string_view text) const {
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  return {bytes, bytes + text.size()};
}

std::string ByteTokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab_size()) {
      text += static_cast<char>(id);
    } else {
      text += kReplacementCharacter;
    }
  }
  return text;
}

std::string ByteTokenizer::serialize() const { return nlohmann::json{{"type", "bytes"}}.dump(); }

CharTokenizer::CharTokenizer(std::string_view text) {
  std::vector<bool> seen;
  for (size_t at = 0; at < text.size();) {
    const char32_t code_point = next_code_point(text, at);
    if (code_point >= seen.size()) seen.resize(code_point + 1);
    seen[code_point] = true;
  }
  ids_.assign(seen.size(), kAbsent);
  for (char32_t code_point = 0; code_point < seen.size(); ++code_point) {
    if (!seen[code_point]) continue;
    ids_[code_point] = static_cast<int32_t>(characters_.size());
    characters_.push_back(to_utf8(code_point));
  }
}

std::vector<int32_t> CharTokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  ids.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t code_point = next_code_point(text, at);
    if (code_point >= ids_.size() || ids_[code_point] == kAbsent) {
      throw TextError(
          text, start,
          fmt::format(
              "the character '{}' (U+{:04X}) is not among the {} that the model knows. Remove "
              "it, or train a model with data.tokenizer=bytes.",
              to_utf8(code_point), uint32_t{code_point}, vocab_size()));
    }
    ids.push_back(ids_[code_point]);
  }
  return ids;
}

std::string CharTokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    text += id >= 0 && id < vocab_size() ? characters_[id] : kReplacementCharacter;
  }
  return text;
}

std::string CharTokenizer::characters() const {
  std::string all;
  for (const std::string& character : characters_) all += character;
  return all;
}

std::string CharTokenizer::serialize() const {
  return nlohmann::json{{"type", "chars"}, {"characters", characters()}}.dump();
}

}  // namespace trainer::tokenizer
