#pragma once

// Text of any size, handed to threads a chunk at a time.

#include <filesystem>
#include <optional>
#include <span>

#include "framework/data/options.h"
#include "framework/io/utf8.h"
#include "framework/io/work.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::data {

struct Chunk {
  size_t file;
  Position position;  ///< Of `text` in the file.
  /// As TextReader gives it. Its first `context` bytes are also the last of the chunk before.
  std::string text;
  size_t context;
  std::string_view unit = "line";  ///< What one line of `text` is in the file.

  /// Where line `number` of the file's text comes from, as in "line 3", "record 3" or "row 3".
  std::string place(int64_t number) const;
};

/// Finds where a text may be cut, at `from` or later.
using Cutter = std::function<std::optional<tokenizer::Cut>(std::string_view text, size_t from)>;
/// What is left to do for a chunk once all before it are done.
using Commit = std::function<void()>;

std::optional<tokenizer::Cut> cut_after_line(std::string_view text, size_t from);

/// Calls `process` on several threads, and what it returns on this one, in the files' order. A few
/// chunks for each thread are in memory at a time.
void for_each_chunk(std::span<const std::filesystem::path> files, const Cutter& cutter,
                    const Work& work, const std::function<Commit(const Chunk&)>& process);

/// The same for files of records in any format. A chunk is whole lines of JSON Lines, one for each
/// line, record or row of its file, with the fields in the file's order.
void for_each_chunk(std::span<const std::filesystem::path> files, const Options& options,
                    const std::function<Commit(const Chunk&)>& process);

}  // namespace trainer::data
