#include "framework/data/corpus.h"

#include "framework/data/file_list.h"
#include "framework/data/format.h"
#include "framework/data/token_file.h"
#include "framework/tensor/shape.h"

namespace trainer::data {

Corpus::Corpus(std::string_view key, std::span<const std::filesystem::path> entries,
               Format format) {
  const auto paths = list_files(key, entries);
  if (paths.empty()) return;
  name_ = fmt::format("{} ({}{})", key, paths[0].string(),
                      paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");

  int64_t text_bytes = 0;
  for (const auto& path : paths) {
    const MappedFile file(path);
    const bool is_text = format_of(file, format) == Format::Text;
    if (is_text ? has_tokens() : has_text()) {
      reject(
          "{} mixes text and token files: {} and {}. Choose one kind with a glob, such as "
          "'*.bin'.",
          key, paths[0].string(), path.string());
    }
    if (!is_text) {
      shards_.push_back(map_tokens(file));
      continue;
    }
    text_bytes += std::ssize(file.bytes());
    if (text_bytes > kMostTextBytes) {
      reject(
          "{} has more than {} of text, which is held in memory. Tokenize it into .bin files, "
          "which may be of any size.",
          name_, format_bytes(kMostTextBytes));
    }
    texts_.emplace_back(file);
  }
}

TokenStream Corpus::stream(const Tokenizer* tokenizer, int64_t vocab_size) const {
  std::vector<Shard> shards = shards_;
  for (const TextFile& file : texts_) shards.push_back(file.tokenize(*tokenizer));
  return {std::move(shards), vocab_size};
}

}  // namespace trainer::data
