#include "framework/data/audio/vocabulary.h"

#include <algorithm>

#include <utf8proc.h>

#include "framework/base/error.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/bpe/steps.h"

namespace trainer::data::audio {
namespace {

using tokenizer::bpe::NormalForm;
using tokenizer::bpe::normalized;

bool is_space(char32_t letter) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(letter));
  return (letter >= '\t' && letter <= '\r') || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::vector<std::string> words_of(std::string_view typed) {
  const std::string text = normalized(NormalForm::Nfc, typed);
  std::vector<std::string> words;
  bool in_word = false;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const bool is_letter = !is_space(next_code_point(text, at));
    if (is_letter && !in_word) words.emplace_back();
    if (is_letter) words.back() += text.substr(start, at - start);
    in_word = is_letter;
  }
  return words;
}

std::string lower_case(std::string_view text) {
  std::string lower;
  for (size_t at = 0; at < text.size();)
    lower += to_utf8(utf8proc_tolower(static_cast<int32_t>(next_code_point(text, at))));
  return lower;
}

Vocabulary::Vocabulary(std::map<std::string, int32_t, std::less<>> ids, Marks marks)
    : ids_(std::move(ids)), spelled_ids_(ids_), marks_(std::move(marks)) {
  for (const auto& [token, id] : ids_) {
    if (id >= size()) tokens_.resize(id + 1, marks_.unknown);
    tokens_[id] = token;
  }
  // Transcripts arrive in NFC, which takes some letters apart, such as U+095B.
  for (const auto& [token, id] : ids_) spelled_ids_.emplace(normalized(NormalForm::Nfc, token), id);
  for (const auto& [token, id] : spelled_ids_)
    longest_token_ = std::max(longest_token_, token.size());
}

bool Vocabulary::spells_with(int64_t id) const {
  if (id == blank() || id >= size()) return false;
  const std::string& token = tokens_[id];
  return token.size() < 3 || (token[0] != '<' && token[0] != '[');
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const auto found = spelled_ids_.find(token);
  if (found == spelled_ids_.end() || found->second == blank()) return std::nullopt;
  return found->second;
}

std::pair<std::string, size_t> Vocabulary::first_token(std::string_view word) const {
  for (size_t bytes = std::min(longest_token_, word.size()); bytes > 0; --bytes) {
    if (find(word.substr(0, bytes))) return {std::string(word.substr(0, bytes)), bytes};
  }
  size_t bytes = 0;
  const auto letter = static_cast<int32_t>(next_code_point(word, bytes));
  for (const int32_t other : {utf8proc_toupper(letter), utf8proc_tolower(letter)}) {
    if (find(to_utf8(other))) return {to_utf8(other), bytes};
  }
  return {to_utf8(letter), bytes};
}

void Vocabulary::add(const std::string& token, Spelling& spelling) const {
  std::optional<int32_t> id = find(token);
  if (!id) {
    id = find(marks_.unknown);
    if (!id) {
      reject(
          "the vocabulary has neither '{}' nor an unknown token; change the transcript, or set "
          "data.tokenizer=chars",
          token);
    }
    if (spelling.first_unknown.empty()) spelling.first_unknown = token;
  }
  spelling.labels.push_back(*id);
  spelling.text += token == marks_.delimiter ? " " : token;
}

void Vocabulary::add_whole_or_in_parts(const std::string& token, Spelling& spelling) const {
  if (find(token)) return add(token, spelling);
  const std::string apart = normalized(NormalForm::Nfd, token);
  std::vector<std::string> parts;
  for (std::string_view rest = apart; !rest.empty();) {
    const auto [part, bytes] = first_token(rest);
    if (!find(part)) return add(token, spelling);
    parts.push_back(part);
    rest.remove_prefix(bytes);
  }
  for (const std::string& part : parts) add(part, spelling);
}

Vocabulary::Spelling Vocabulary::spell(std::string_view transcript) const {
  Spelling spelling;
  for (const std::string& word : words_of(transcript)) {
    if (!spelling.labels.empty()) add(marks_.delimiter, spelling);
    for (std::string_view rest = word; !rest.empty();) {
      const auto [token, bytes] = first_token(rest);
      add_whole_or_in_parts(token, spelling);
      rest.remove_prefix(bytes);
    }
  }
  return spelling;
}

std::string Vocabulary::decode(std::span<const int32_t> classes) const {
  std::string text;
  for (size_t frame = 0; frame < classes.size(); ++frame) {
    const int32_t id = classes[frame];
    if (id == blank() || (frame > 0 && id == classes[frame - 1])) continue;
    const std::string& token = id < size() ? tokens_[id] : marks_.unknown;
    text += token == marks_.delimiter ? " " : token;
  }
  text.erase(text.find_last_not_of(' ') + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace trainer::data::audio
