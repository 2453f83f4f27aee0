#include "framework/data/corpus.h"

#include "framework/data/file_list.h"
#include "framework/data/format.h"
#include "framework/data/megatron.h"
#include "framework/data/parallel_for.h"
#include "framework/data/record_tokens.h"
#include "framework/data/token_file.h"
#include "framework/tensor/shape.h"

namespace trainer::data {
namespace {

std::string_view name_of(Format format) {
  if (format == Format::Jsonl) return "JSON Lines";
  return format == Format::Text ? "text" : "token";
}

}  // namespace

Corpus::Corpus(std::string_view key, std::span<const std::filesystem::path> entries,
               Format format) {
  auto paths = list_files(key, entries);
  if (format == Format::Auto || format == Format::Bin)
    paths = without_megatron_indexes(std::move(paths));
  if (paths.empty()) return;
  name_ = fmt::format("{} ({}{})", key, paths[0].string(),
                      paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");

  int64_t text_bytes = 0;
  std::optional<Format> first;
  for (const auto& path : paths) {
    const MappedFile file(path);
    const Format found = format_of(file, format);
    if (!first) first = found;
    if (found != *first) {
      reject("{} mixes {} and {} files: {} and {}. Choose one kind with a glob, such as '*.bin'.",
             key, name_of(std::min(found, *first)), name_of(std::max(found, *first)),
             paths[0].string(), path.string());
    }
    if (found == Format::Bin) {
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
    if (found == Format::Jsonl) {
      records_.emplace_back(file);
    } else {
      texts_.emplace_back(file);
    }
  }
}

std::vector<std::string_view> Corpus::texts() const {
  std::vector<std::string_view> texts;
  for (const TextFile& file : texts_) texts.push_back(file.text());
  for (const RecordFile& file : records_) {
    for (const Record& record : file.records) texts.emplace_back(record.text);
    texts.push_back(kRecordEnd);
  }
  return texts;
}

Tokenized Corpus::tokenize(const Tokenizer* tokenizer, int64_t vocab_size, int64_t seq_len) const {
  if (!has_text()) return {{shards_, vocab_size}};
  tokenizer->vocab_size();  // A fault in its own files is not to be blamed on the data's.
  if (!records_.empty()) return tokenize_records(records_, *tokenizer, vocab_size, seq_len);

  std::vector<Shard> shards(texts_.size());
  parallel_for(std::ssize(texts_),
               [&](int64_t at) { shards[at] = texts_[at].tokenize(*tokenizer); });
  return {{std::move(shards), vocab_size}};
}

}  // namespace trainer::data
