#pragma once

#include <vector>

#include "framework/data/text/chunks.h"
#include "framework/io/json_line.h"
#include "framework/tokenizer/chat/conversation.h"

namespace trainer::data {

enum class RecordKind : uint8_t { Text, Completion, Conversation };

/// What one sequence of tokens is made of.
struct Passage {
  /// A "text", or a "prompt" and then its "completion".
  std::string text;
  std::optional<size_t> prompt_bytes;
  std::optional<tokenizer::chat::Conversation> conversation;

  RecordKind kind() const {
    return conversation   ? RecordKind::Conversation
           : prompt_bytes ? RecordKind::Completion
                          : RecordKind::Text;
  }
};

struct Record {
  int64_t line = 0;
  /// One or, with FieldOptions::are_preferences, the chosen and the rejected one.
  std::vector<Passage> passages;
};

struct Records {
  std::vector<Record> all;
  FieldNames ignored;
};

/// Of a chunk of whole lines, less the blank ones. Throws an InputError that names the first line
/// that is no record, or has a field that changes its meaning.
Records records_in(const Chunk& chunk, const std::filesystem::path& file, const Options& options);

/// That of the first record of these files; Text if they have none.
RecordKind first_record_kind(std::span<const std::filesystem::path> files, const Options& options);

}  // namespace trainer::data
