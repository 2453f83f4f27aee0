#include "framework/data/formats/token_file.h"

#include "framework/base/error.h"
#include "framework/data/formats/megatron.h"

namespace trainer::data {
namespace {

struct LlmcHeader {
  static constexpr int64_t kBytes = 1024;
  static constexpr int32_t kGpt2 = 20240520;
  static constexpr int32_t kLlama3 = 20240801;

  int32_t magic = 0;
  int32_t version = 0;
  uint32_t count = 0;
};

Shard map_llmc(const MappedFile& file) {
  const auto [magic, version, count] = file.value_at<LlmcHeader>(0);
  const bool gpt2 = magic == LlmcHeader::kGpt2 && version == 1;
  const bool llama3 = magic == LlmcHeader::kLlama3 && version == 7;
  if (!gpt2 && !llama3) {
    reject(
        "{}: has an llm.c header (magic {}, version {}) that is not a token file's. Name only "
        "the token files.",
        file.path().string(), magic, version);
  }

  const auto size_with = [tokens = int64_t{count}](int64_t width) {
    return LlmcHeader::kBytes + tokens * width;
  };
  // Some forks write uint32 under GPT-2's magic, and only the size tells.
  const int64_t size = std::ssize(file.bytes());
  const int64_t width = llama3 || size == size_with(4) ? 4 : 2;
  if (size != size_with(width)) {
    reject(
        "{}: its llm.c header counts {} tokens, which make a file of {} bytes, but it has {}. "
        "Download or write it again.",
        file.path().string(), count, size_with(width), size);
  }
  return {file.path(), file.part(LlmcHeader::kBytes, count * width), width};
}

}  // namespace

bool has_llmc_header(const MappedFile& file) {
  const auto header = file.value_at<LlmcHeader>(0);
  // Every magic is a date in 2024, followed by a small version.
  return header.magic == LlmcHeader::kGpt2 || header.magic == LlmcHeader::kLlama3 ||
         (header.magic / 10000 == 2024 && header.version > 0 && header.version < 256);
}

Shard map_tokens(const MappedFile& file) {
  file.expect_random_reads();
  if (const auto index = megatron_index_of(file.path()))
    return map_megatron(file, MappedFile(*index));
  if (has_llmc_header(file)) return map_llmc(file);

  const int64_t size = std::ssize(file.bytes());
  if (size % 2 != 0) {
    reject(
        "{}: has {} bytes, an odd number, so it is not whole uint16 tokens. Download or write "
        "it again, or set data.format=text if it is text.",
        file.path().string(), size);
  }
  return {file.path(), file.part(0, size), 2};
}

}  // namespace trainer::data
