#include "framework/tokenizer/bpe/encoder.h"

#include <algorithm>
#include <utility>

#include <utf8proc.h>

#include "framework/io/utf8.h"
#include "framework/tokenizer/bpe/alphabet.h"

namespace trainer::tokenizer::bpe {
namespace {

size_t start_of_character(std::string_view text, size_t at) {
  while (at > 0 && at < text.size() && !starts_code_point(text[at])) --at;
  return at;
}

/// The first letter of its general category, such as L for a letter.
char class_at(std::string_view text, size_t at) {
  return utf8proc_category_string(next_code_point(text, at))[0];
}

bool ends_word(std::string_view text, size_t at) {
  if (!starts_code_point(text[at])) return false;
  const char before = class_at(text, start_of_character(text, at - 1));
  const char after = class_at(text, at);
  return (before == 'L' || before == 'N') && after != before && after != 'M';
}

}  // namespace

/// Gathers runs of unmerged ids, and merges them a batch at a time.
class Encoder::Output {
 public:
  enum class Kind : uint8_t { Merged, Runs };

  Output(const Merges& merges, Kind kind) : merges_(merges), kind_(kind) {}

  void add_letter(int32_t id) {
    if (in_run() && !merges_.may_join(batch_.back(), id)) end_run();
    batch_.push_back(id);
  }
  void add_token(int32_t id) {
    batch_.push_back(id);
    end_run();
  }
  void end_run() {
    if (in_run()) batch_.push_back(Merges::kBreak);
    if (kind_ == Kind::Runs || batch_.size() < kBatchIds) return;
    merges_.apply(batch_, ids_);
    batch_.clear();
  }
  std::vector<int32_t> finish() && {
    if (kind_ == Kind::Runs) return std::move(batch_);
    merges_.apply(batch_, ids_);
    return std::move(ids_);
  }

 private:
  static constexpr size_t kBatchIds = 1 << 15;

  bool in_run() const { return !batch_.empty() && batch_.back() != Merges::kBreak; }

  const Merges& merges_;
  Kind kind_;
  std::vector<int32_t> batch_, ids_;
};

Encoder::Encoder(const Description& description)
    : normalizers_(description.normalizers),
      splitters_(description.splitters),
      merges_(description),
      unknown_(description.unknown.value_or(kAbsent)),
      byte_level_(description.byte_level),
      fuse_unknown_(description.fuse_unknown) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken token : description.added) {
    reach_ = std::max(reach_, 2 * token.content.size());
    if (token.normalized) token.content = normalize(token.content);
    if (!token.content.empty()) (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_tokens_ = AddedTokens(std::move(raw));
  normalized_tokens_ = AddedTokens(std::move(normalized));

  for (const auto& [token, id] : description.vocabulary) {
    if (token.empty()) continue;
    reach_ = std::max(reach_, 2 * token.size());
    size_t end = 0;
    if (const char32_t letter = next_code_point(token, end); end == token.size()) {
      if (letter >= letter_ids_.size()) letter_ids_.resize(letter + 1, kAbsent);
      letter_ids_[letter] = id;
    }
    if (!description.ignore_merges) continue;
    if (const auto word = byte_level_ ? bytes_spelled_by(token) : token) whole_words_[*word] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    const auto found = description.vocabulary.find(fallback_token(byte));
    const bool usable = description.byte_fallback && found != description.vocabulary.end();
    fallback_ids_[byte] = usable ? found->second : kAbsent;
  }
}

std::vector<int32_t> Encoder::encode(std::string_view text) const {
  return spell_all(text, {merges_, Output::Kind::Merged});
}

std::optional<Cut> Encoder::find_cut(std::string_view text, size_t from) const {
  constexpr int kMaxTries = 32;
  if (text.size() <= reach_) return std::nullopt;
  // The last search stopped that far short of `from`.
  const size_t lowest = from - std::min(from, reach_);
  int tries = 0;
  for (size_t at = text.size() - reach_; at > lowest && tries < kMaxTries; --at) {
    if (!ends_word(text, at)) continue;
    const size_t first = start_of_character(text, at - std::min(at, reach_));
    const size_t end = start_of_character(text, at + reach_);
    if (breaks_at(text.substr(first, end - first), at - first)) return Cut{at, at - first};
    ++tries;
  }
  return std::nullopt;
}

bool Encoder::breaks_at(std::string_view text, size_t at) const {
  const std::vector<int32_t> before = spell_all(text.substr(0, at), {merges_, Output::Kind::Runs});
  const std::vector<int32_t> all = spell_all(text, {merges_, Output::Kind::Runs});
  // A side whose letters are all left out says nothing of what lies beyond it.
  return !before.empty() && before.size() < all.size() &&
         std::equal(before.begin(), before.end(), all.begin());
}

std::vector<int32_t> Encoder::spell_all(std::string_view text, Output out) const {
  const auto on_token = [&](int32_t id) { out.add_token(id); };
  const auto on_normalized = [&](Piece piece) { split(piece, 0, out); };
  raw_tokens_.split({text, true}, on_token, [&](Piece raw) {
    if (normalizers_.empty()) return normalized_tokens_.split(raw, on_token, on_normalized);
    normalized_tokens_.split({normalize(raw.text), raw.is_first}, on_token, on_normalized);
  });
  return std::move(out).finish();
}

std::string Encoder::normalize(std::string_view text) const {
  std::string normalized(text);
  for (const Normalizer& normalizer : normalizers_) {
    if (!normalized.empty()) normalized = normalizer(normalized);
  }
  return normalized;
}

void Encoder::split(Piece piece, size_t step, Output& out) const {
  if (step == splitters_.size()) return spell(piece.text, out);
  const auto next = [&](Piece part) { split(part, step + 1, out); };
  splitters_[step](piece, std::cref(next));  // by reference, which allocates nothing
}

void Encoder::spell(std::string_view word, Output& out) const {
  if (!whole_words_.empty()) {
    const auto whole = whole_words_.find(std::string(word));
    if (whole != whole_words_.end()) return out.add_token(whole->second);
  }
  // As in the library, a letter with no id, no bytes and no unknown token is left out.
  int32_t owed = kAbsent;
  const auto settle = [&] {
    if (owed != kAbsent) out.add_letter(std::exchange(owed, kAbsent));
  };
  for (size_t at = 0; at < word.size();) {
    const char32_t letter =
        byte_level_ ? kLetterOfByte[static_cast<uint8_t>(word[at++])] : next_code_point(word, at);
    if (letter < letter_ids_.size() && letter_ids_[letter] != kAbsent) {
      settle();
      out.add_letter(letter_ids_[letter]);
    } else if (!spell_as_bytes(letter, out)) {
      if (!fuse_unknown_) settle();
      owed = unknown_;
    }
  }
  settle();
  out.end_run();
}

bool Encoder::spell_as_bytes(char32_t letter, Output& out) const {
  const std::string bytes = to_utf8(letter);
  const auto is_absent = [&](uint8_t byte) { return fallback_ids_[byte] == kAbsent; };
  if (std::ranges::any_of(bytes, is_absent)) return false;
  for (const uint8_t byte : bytes) out.add_letter(fallback_ids_[byte]);
  return true;
}

}  // namespace trainer::tokenizer::bpe
