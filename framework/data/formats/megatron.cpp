#include "framework/data/formats/megatron.h"

#include <algorithm>

#include "framework/base/error.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// The header is packed. After it come each sequence's length as int32, each one's offset in bytes
// as int64, and the documents' bounds as int64.
constexpr std::string_view kMagic = "MMIDIDX\0\0"sv;
constexpr size_t kVersionAt = 9, kTypeAt = 17, kSequencesAt = 18, kBoundsAt = 26, kLengthsAt = 34;
constexpr uint8_t kInt32 = 4, kUint16 = 8;

std::optional<fs::path> sibling(fs::path path, const char* extension) {
  std::error_code unknown;
  if (!fs::exists(path.replace_extension(extension), unknown)) return std::nullopt;
  return path;
}

int64_t bytes_per_token(const MappedFile& index) {
  const std::string name = index.path().string();
  if (!index.bytes().starts_with(kMagic) || index.bytes().size() < kLengthsAt) {
    reject(
        "{}: does not start as a Megatron index does. Download or write it again, or move it "
        "away if the .bin beside it needs none.",
        name);
  }
  const auto version = index.value_at<uint64_t>(kVersionAt);
  const auto type = index.value_at<uint8_t>(kTypeAt);
  if (version != 1 || (type != kInt32 && type != kUint16)) {
    reject(
        "{}: is a Megatron index of version {} with dtype code {}. Write the tokens as version 1, "
        "in uint16 (8) or int32 (4).",
        name, version, type);
  }
  return type == kInt32 ? 4 : 2;
}

}  // namespace

std::optional<fs::path> megatron_index_of(const fs::path& tokens) {
  return sibling(tokens, ".idx");
}

std::vector<fs::path> without_megatron_indexes(std::vector<fs::path> files) {
  for (fs::path& file : files) {
    if (file.extension() == ".idx") file = sibling(file, ".bin").value_or(file);
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

Shard map_megatron(const MappedFile& tokens, const MappedFile& index) {
  const int64_t width = bytes_per_token(index);
  const auto sequences = index.value_at<uint64_t>(kSequencesAt);
  const auto bounds = index.value_at<uint64_t>(kBoundsAt);
  const uint64_t rest = index.bytes().size() - kLengthsAt;
  if (sequences > rest || bounds > rest || 12 * sequences + 8 * bounds != rest) {
    reject(
        "{}: counts {} sequences, which its {} bytes do not match, so it is truncated or "
        "multimodal. Download or write it again, for text alone.",
        index.path().string(), sequences, index.bytes().size());
  }

  // Only the last sequence is looked at, so that opening takes no longer for a large index.
  uint64_t end = 0;
  if (sequences > 0) {
    const size_t offsets_at = kLengthsAt + 4 * sequences;
    end = index.value_at<uint64_t>(offsets_at + 8 * (sequences - 1)) +
          index.value_at<uint32_t>(offsets_at - 4) * width;
  }
  if (end != tokens.bytes().size() || end % width != 0) {
    reject(
        "{}: has {} bytes, but its Megatron index {} describes {}. Download or write both again.",
        tokens.path().string(), tokens.bytes().size(), index.path().filename().string(), end);
  }
  return {tokens.path(), tokens.part(0, static_cast<int64_t>(end)), width};
}

}  // namespace trainer::data
