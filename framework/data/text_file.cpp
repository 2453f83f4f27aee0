#include "framework/data/text_file.h"

#include "framework/config/error.h"
#include "framework/data/utf8.h"

namespace trainer::data {
namespace {

std::string normalized(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());

  std::string text;
  text.reserve(bytes.size() + 1);
  char previous = 0;
  for (const char byte : bytes) {
    if (byte != '\n' || previous != '\r') text += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  if (!text.empty() && text.back() != '\n') text += '\n';
  return text;
}

void check_utf8(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    reject(
        "line 1, column 1: the byte-order mark is that of UTF-16 or UTF-32. Save the text as "
        "UTF-8.");
  }
  for (size_t at = 0; at < text.size();) {
    if (next_code_point(text, at) != 0) continue;
    reject(
        "{}: a zero byte, as in UTF-16 or binary data. Save the text as UTF-8, or set "
        "data.format=bin if these are uint16 tokens.",
        position_in(text, at - 1));
  }
}

template <class Work>
auto naming_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace

TextFile::TextFile(const MappedFile& file) : path_(file.path()), text_(normalized(file.bytes())) {
  naming_file(path_, [&] { check_utf8(text_); });
}

Shard TextFile::tokenize(const Tokenizer& tokenizer) const {
  return Shard::holding(path_, naming_file(path_, [&] { return tokenizer.encode(text_); }));
}

}  // namespace trainer::data
