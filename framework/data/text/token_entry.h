#pragma once

// The layout of tokenized text in the cache.

#include <deque>
#include <set>

#include "framework/data/formats/records.h"
#include "framework/data/text/cache_entry.h"
#include "framework/data/text/text_tokens.h"
#include "framework/io/json_line.h"

namespace trainer::data {

/// What tokenizing learns of a text, besides its ids.
struct Findings {
  std::set<int32_t> end_ids;
  std::set<int32_t> declared_ids;  ///< Those of Tokenizer::declared_ids that it has.
  FieldNames ignored;
  int64_t closed_records = 0;  ///< Those that end with a stop token, and not just with the EOS.
  MessageCounts messages;

  void add_declared(std::span<const int32_t> ids, const std::vector<int32_t>& sorted_declared);
  void add(const Findings& more);
};

/// An entry of the cache is the tokens, the mask of any conversations, the pairs or else the starts
/// of the documents, each file's count of tokens, the end ids, the ignored fields' names with a
/// zero byte after each, and this.
struct EntryFooter {
  int64_t bytes_per_token, pairs = 0, records = 0, empty_records = 0, closed_records = 0;
  int64_t end_ids = 0, name_bytes = 0, first_declared_id = -1;
  int64_t mask_bytes = 0, documents = 0;
  MessageCounts messages;
};

class EntryWriter {
 public:
  EntryWriter(const TextFiles& files, const tokenizer::Tokenizer& tokenizer, const Append& append)
      : files_(files),
        append_(append),
        counts_(files.paths.size()),
        footer_{tokenizer.vocab_size() <= 1 << 16 ? 2 : 4} {}

  /// Any thread may call it.
  std::string pack(std::span<const int32_t> ids) const {
    return pack_ids(ids, footer_.bytes_per_token);
  }
  void add_tokens(size_t file, std::string_view packed);

  /// One sequence of a record, in the order of their tokens.
  struct Sequence {
    int64_t line;
    RecordKind kind;
    Pair lengths;
    /// Of a conversation: where its runs of targets start and end, in turn.
    std::vector<int64_t> target_bounds;
  };
  /// `unit` is what a line is in the file.
  void add_sequence(size_t file, std::string_view unit, const Sequence& sequence);
  void add_findings(const Findings& more) { findings_.add(more); }

  void finish();

 private:
  void write_mask();

  const TextFiles& files_;
  const Append& append_;
  // Deques, which grow without a second copy.
  std::deque<Pair> pairs_;
  std::deque<int64_t> documents_, target_bounds_;
  int64_t tokens_ = 0;  // of the sequences or the files so far
  std::vector<int64_t> counts_;
  EntryFooter footer_;
  Findings findings_;
  RecordKind first_kind_ = RecordKind::Text;
  std::string first_place_;
};

StoredTokens read_entry(const Bytes& entry, const TextFiles& files,
                        const tokenizer::Tokenizer& tokenizer);

}  // namespace trainer::data
