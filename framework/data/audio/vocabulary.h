#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace trainer::data::audio {

/// The runs between white space, with their accents composed (NFC).
std::vector<std::string> words_of(std::string_view typed);

/// The classes of a CTC model: mostly letters, with a blank and a mark between words.
class Vocabulary {
 public:
  /// The tokens that stand for no text of their own.
  struct Marks {
    std::string blank, unknown, delimiter;
  };
  struct Spelling {
    std::vector<int32_t> labels;
    std::string text;  ///< In the vocabulary's letter case, with single spaces.
    std::string first_unknown;
  };

  /// `ids` has the blank.
  Vocabulary(std::map<std::string, int32_t, std::less<>> ids, Marks marks);

  /// One more than the largest id.
  int64_t size() const { return std::ssize(tokens_); }
  int32_t blank() const { return ids_.at(marks_.blank); }
  const Marks& marks() const { return marks_; }
  /// Whether `id` is a letter or the delimiter. Models from fairseq take `<s>` as their blank.
  bool spells_with(int64_t id) const;

  /// A letter that is missing is taken in its other case, and failing that as the unknown token.
  Spelling spell(std::string_view transcript) const;
  /// The text of one class for each frame: runs count once, and blanks not at all.
  std::string decode(std::span<const int32_t> classes) const;

  bool operator==(const Vocabulary& other) const { return ids_ == other.ids_; }

 private:
  std::optional<int32_t> find(std::string_view token) const;
  /// The token with which `word` begins, or else its first letter; and the bytes that it stands
  /// for.
  std::pair<std::string, size_t> first_token(std::string_view word) const;
  void add(const std::string& token, Spelling& spelling) const;
  /// A vocabulary may have accents as tokens of their own.
  void add_whole_or_in_parts(const std::string& token, Spelling& spelling) const;

  std::map<std::string, int32_t, std::less<>> ids_, spelled_ids_;
  std::vector<std::string> tokens_;
  Marks marks_;
  size_t longest_token_ = 0;
};

std::string lower_case(std::string_view text);

}  // namespace trainer::data::audio
