#include "framework/data/bpe/encoder.h"

#include <algorithm>
#include <utility>

#include "framework/data/bpe/alphabet.h"
#include "framework/data/parallel_for.h"
#include "framework/data/utf8.h"

namespace trainer::data::bpe {

/// Gathers unmerged ids in batches, and merges several batches at once.
class Encoder::Output {
 public:
  explicit Output(const Merges& merges) : merges_(merges) {}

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
    if (batch_.size() < kBatchIds) return;
    full_.push_back(std::exchange(batch_, {}));
    if (full_.size() == kBatches) merge_full();
  }
  std::vector<int32_t> finish() && {
    full_.push_back(std::move(batch_));
    merge_full();
    return std::move(ids_);
  }

 private:
  static constexpr size_t kBatchIds = 1 << 15;
  static constexpr size_t kBatches = 64;

  bool in_run() const { return !batch_.empty() && batch_.back() != Merges::kBreak; }
  void merge_full() {
    parallel_for(std::ssize(full_), [&](int64_t at) { full_[at] = merges_.apply(full_[at]); });
    for (const auto& merged : full_) ids_.insert(ids_.end(), merged.begin(), merged.end());
    full_.clear();
  }

  const Merges& merges_;
  std::vector<int32_t> batch_;
  std::vector<std::vector<int32_t>> full_;
  std::vector<int32_t> ids_;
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
    if (token.normalized) token.content = normalize(token.content);
    if (!token.content.empty()) (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_tokens_ = AddedTokens(std::move(raw));
  normalized_tokens_ = AddedTokens(std::move(normalized));

  for (const auto& [token, id] : description.vocabulary) {
    if (token.empty()) continue;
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
  Output out(merges_);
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

}  // namespace trainer::data::bpe
