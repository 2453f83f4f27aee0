#pragma once

#include "framework/data/mapped_file.h"
#include "framework/data/token_stream.h"
#include "framework/data/tokenizer.h"

namespace trainer::data {

/// A UTF-8 file in the form that does not depend on the editor that saved it: with no byte-order
/// mark, and with every line, the last included, ended by "\n".
class TextFile {
 public:
  explicit TextFile(const MappedFile& file);

  std::string_view text() const { return text_; }
  Shard tokenize(const Tokenizer& tokenizer) const;

 private:
  std::filesystem::path path_;
  std::string text_;
};

}  // namespace trainer::data
