#include "framework/io/text_reader.h"

#include "framework/base/text.h"

namespace trainer {
namespace {

/// How much of `bytes` means the same whatever follows.
size_t settled_size(std::string_view bytes) {
  if (bytes.ends_with('\r')) return bytes.size() - 1;
  for (size_t back = 1; back <= std::min<size_t>(bytes.size(), 3); ++back) {
    const char byte = bytes[bytes.size() - back];
    if (starts_code_point(byte)) return bytes.size() - ((byte & 0x80) != 0 ? back : 0);
  }
  return bytes.size();
}

void append_with_newlines(std::string_view bytes, std::string& text) {
  for (size_t at = bytes.find('\r'); at != std::string_view::npos; at = bytes.find('\r')) {
    text.append(bytes.substr(0, at)) += '\n';
    bytes.remove_prefix(at + (bytes.substr(at).starts_with("\r\n") ? 2 : 1));
  }
  text += bytes;
}

}  // namespace

TextReader::TextReader(std::filesystem::path path, int64_t block_bytes)
    : path_(std::move(path)), file_(path_), block_bytes_(block_bytes) {
  if (file_.decompresses()) return;
  // Most files of a large folder are far smaller than a block.
  std::error_code unknown;
  block_bytes_ = std::min<uintmax_t>(block_bytes_ - 1, file_size(path_, unknown)) + 1;
}

bool TextReader::append_to(std::string& text) {
  if (ended_) return false;
  const size_t kept = unread_.size();
  unread_.resize(kept + block_bytes_);
  unread_.resize(kept + file_.read(std::span(unread_).subspan(kept)));
  ended_ = unread_.size() < kept + block_bytes_;

  const size_t settled = ended_ ? unread_.size() : settled_size(unread_);
  std::string_view bytes(unread_.data(), settled);
  if (!started_) bytes = without_byte_order_mark(bytes);
  const size_t start = text.size();
  append_with_newlines(bytes, text);
  check(std::string_view(text).substr(start));
  position_ = position_.after(std::string_view(text).substr(start));
  if (ended_ && position_.column > 1) text += '\n';
  started_ |= settled > 0;
  unread_.erase(0, settled);
  return true;
}

void TextReader::check(std::string_view text) const {
  try {
    if (!started_ && (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))) {
      throw TextError(text, 0,
                      "the byte-order mark is that of UTF-16 or UTF-32. Save the text as UTF-8.");
    }
    const size_t zero = text.find('\0');
    check_utf8(text.substr(0, zero));
    if (zero == std::string_view::npos) return;
    throw TextError(text, zero,
                    "a zero byte, as in UTF-16 or binary data. Save the text as UTF-8, or set "
                    "data.format=bin if these are uint16 tokens.");
  } catch (const TextError& error) {
    reject("{}: {}", path_.string(), error.message_from(position_));
  }
}

}  // namespace trainer
