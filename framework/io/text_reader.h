#pragma once

#include <filesystem>

#include "framework/io/byte_reader.h"
#include "framework/io/utf8.h"

namespace trainer {

/// Reads a UTF-8 file in the form that does not depend on the editor that saved it: with no
/// byte-order mark, and with every line, the last included, ended by "\n". It may be compressed.
class TextReader {
 public:
  TextReader(std::filesystem::path path, int64_t block_bytes);

  /// Appends whole characters, about a block of them. False if the file had ended before. Throws an
  /// InputError with the position of what is not text.
  bool append_to(std::string& text);

 private:
  void check(std::string_view text) const;

  std::filesystem::path path_;
  ByteReader file_;
  int64_t block_bytes_;
  std::string unread_;
  Position position_;
  bool started_ = false, ended_ = false;
};

}  // namespace trainer
