#include "framework/checkpoint/checksum.h"

#include <algorithm>
#include <memory>

#include <xxhash.h>

namespace trainer::checkpoint {

uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

uint64_t checksum(const InputFile& file, std::vector<ByteRange> left_out) {
  constexpr int64_t kStride = 1 << 20;
  std::erase_if(left_out, [](const ByteRange& range) { return range.bytes == 0; });
  std::ranges::sort(left_out, {}, &ByteRange::offset);
  left_out.push_back({file.size(), 0});

  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  int64_t position = 0;
  for (const ByteRange& range : left_out) {
    for (; position < range.offset; position += kStride) {
      const std::string bytes = file.read(position, std::min(kStride, range.offset - position));
      XXH3_64bits_update(state.get(), bytes.data(), bytes.size());
    }
    position = range.offset + range.bytes;
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace trainer::checkpoint
