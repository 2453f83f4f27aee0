#include "framework/io/byte_reader.h"

#include <algorithm>

#include "framework/base/error.h"
#include "framework/io/decompressor.h"

namespace trainer {

bool is_compressed(std::string_view start) { return Decompressor::for_stream(start) != nullptr; }

ByteReader::ByteReader(std::filesystem::path path)
    : path_(std::move(path)), file_(path_, std::ios::binary) {
  refill();
  decompressor_ = Decompressor::for_stream({unread_.data(), unread_.size()});
}

ByteReader::~ByteReader() = default;

bool ByteReader::refill() {
  constexpr int64_t kBlockBytes = 64 << 10;
  block_.resize(kBlockBytes);
  if (!file_.read(block_.data(), kBlockBytes) && !file_.eof())
    reject("{}: cannot be read. Check the file and its disk.", path_.string());
  unread_ = std::span(block_).first(file_.gcount());
  return !unread_.empty();
}

size_t ByteReader::read(std::span<char> out) {
  const auto refuse = [&](std::string_view cause) {
    reject("{}: its {} data is {}. Download or copy the file again.", path_.string(),
           decompressor_->name(), cause);
  };
  const size_t wanted = out.size();
  while (!out.empty()) {
    const bool has_input = !unread_.empty() || refill();
    if (!has_input && (!decompressor_ || is_between_streams_)) break;
    if (!decompressor_) {
      const size_t count = std::min(out.size(), unread_.size());
      std::ranges::copy(unread_.first(count), out.begin());
      unread_ = unread_.subspan(count);
      out = out.subspan(count);
      continue;
    }
    // Parallel compressors and `cat` write several streams, and zero bytes may pad them.
    if (is_between_streams_ && unread_[0] == 0) {
      unread_ = unread_.subspan(1);
      continue;
    }
    const size_t before = out.size();
    const Decompressor::State state = decompressor_->run(unread_, out);
    if (state == Decompressor::State::Corrupt) refuse("corrupt");
    is_between_streams_ = state == Decompressor::State::Ended;
    if (!has_input && !is_between_streams_ && out.size() == before) refuse("truncated");
  }
  return wanted - out.size();
}

}  // namespace trainer
