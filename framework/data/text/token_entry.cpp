#include "framework/data/text/token_entry.h"

#include <algorithm>
#include <sstream>

namespace trainer::data {
namespace {

std::vector<std::string> misreadings_of(const EntryFooter& footer, const TextFiles& files,
                                        const tokenizer::Tokenizer& tokenizer) {
  std::vector<std::string> all;
  if (footer.closed_records > 0)
    all.push_back(
        fmt::format("{} records of {} got a second EOS", footer.closed_records, files.name));
  if (footer.first_declared_id >= 0) {
    all.push_back(fmt::format(
        "the token {} in {} was not read as tokenizer_config.json or special_tokens_map.json "
        "declares it",
        tokenizer.decode_next(static_cast<int32_t>(footer.first_declared_id)), files.name));
  }
  return all;
}

template <class T>
void append_all(const Append& append, const std::deque<T>& values) {
  constexpr int64_t kBlock = 1 << 16;
  for (auto next = values.begin(); next != values.end();) {
    const auto end = next + std::min<int64_t>(kBlock, values.end() - next);
    const std::vector<T> block(std::exchange(next, end), end);
    append(bytes_of(std::span(block)));
  }
}

}  // namespace

void Findings::add_declared(std::span<const int32_t> ids,
                            const std::vector<int32_t>& sorted_declared) {
  if (sorted_declared.empty()) return;
  for (const int32_t id : ids) {
    if (std::ranges::binary_search(sorted_declared, id)) declared_ids.insert(id);
  }
}

void Findings::add(const Findings& more) {
  end_ids.insert(more.end_ids.begin(), more.end_ids.end());
  declared_ids.insert(more.declared_ids.begin(), more.declared_ids.end());
  for (const std::string& name : more.ignored.names) ignored.add(name);
  closed_records += more.closed_records;
  messages.special_tokens += more.messages.special_tokens;
  messages.unwritten_tool_calls += more.messages.unwritten_tool_calls;
}

void EntryWriter::add_tokens(size_t file, std::string_view packed) {
  append_(packed);
  const int64_t count = std::ssize(packed) / footer_.bytes_per_token;
  if (!files_.are_records) {
    if (counts_[file] == 0 && count > 0) documents_.push_back(tokens_);
    tokens_ += count;
  }
  counts_[file] += count;
}

void EntryWriter::add_sequence(size_t file, std::string_view unit, const Sequence& sequence) {
  const auto place = [&] {
    return fmt::format("{} {} of {}", unit, sequence.line, files_.paths[file].string());
  };
  if (footer_.records++ == 0) {
    first_kind_ = sequence.kind;
    first_place_ = place();
  }
  if (sequence.kind != first_kind_) {
    constexpr std::array kNames{"a text", "a prompt and a completion", "a conversation"};
    reject(
        "{} has {}, but {} has {}. Use one kind, or put each in its own file and mix them with "
        "data.weights.",
        place(), kNames.at(static_cast<size_t>(sequence.kind)), first_place_,
        kNames.at(static_cast<size_t>(first_kind_)));
  }
  footer_.empty_records += sequence.lengths.tokens == 0 ? 1 : 0;
  if (sequence.kind != RecordKind::Text) {
    pairs_.push_back(sequence.lengths);
  } else if (sequence.lengths.tokens > 0) {
    documents_.push_back(tokens_);
  }
  for (const int64_t bound : sequence.target_bounds) target_bounds_.push_back(tokens_ + bound);
  tokens_ += sequence.lengths.tokens;
}

void EntryWriter::write_mask() {
  constexpr size_t kBlockBytes = 1 << 20;
  std::string block;
  char flag = 0;
  target_bounds_.push_back(tokens_);
  for (const int64_t bound : target_bounds_) {
    block.append(bound - std::exchange(footer_.mask_bytes, bound), flag);
    flag ^= 1;
    if (block.size() < kBlockBytes) continue;
    append_(block);
    block.clear();
  }
  append_(block);
}

void EntryWriter::finish() {
  const std::vector<int32_t> end_ids(findings_.end_ids.begin(), findings_.end_ids.end());
  std::string names;
  for (const std::string& name : findings_.ignored.names) (names += name) += '\0';
  footer_.pairs = std::ssize(pairs_);
  footer_.closed_records = findings_.closed_records;
  footer_.end_ids = std::ssize(end_ids);
  footer_.name_bytes = std::ssize(names);
  if (!findings_.declared_ids.empty()) footer_.first_declared_id = *findings_.declared_ids.begin();
  footer_.documents = std::ssize(documents_);
  footer_.messages = findings_.messages;
  if (first_kind_ == RecordKind::Conversation) write_mask();
  append_all(append_, pairs_);
  append_all(append_, documents_);
  append_(bytes_of(std::span(counts_)));
  append_(bytes_of(std::span(end_ids)));
  append_(names);
  append_(bytes_of(std::span(&footer_, 1)));
}

StoredTokens read_entry(const Bytes& entry, const TextFiles& files,
                        const tokenizer::Tokenizer& tokenizer) {
  int64_t end = entry.size;
  const auto take_last = [&](int64_t bytes) { return entry.part(end -= bytes, bytes); };
  const auto footer = take_last(sizeof(EntryFooter)).at<EntryFooter>(0);
  StoredTokens stored{.misreadings = misreadings_of(footer, files, tokenizer)};
  std::istringstream names(std::string(take_last(footer.name_bytes).view()));
  for (std::string name; std::getline(names, name, '\0');) stored.ignored_fields.push_back(name);
  const Bytes end_ids = take_last(footer.end_ids * sizeof(int32_t));
  for (int64_t at = 0; at < footer.end_ids; ++at) stored.end_ids.push_back(end_ids.at<int32_t>(at));
  const Bytes counts = take_last(files.paths.size() * sizeof(int64_t));
  const Bytes documents = take_last(footer.documents * sizeof(int64_t));
  if (footer.pairs > 0) stored.pairs = {take_last(footer.pairs * sizeof(Pair))};
  const Bytes mask = take_last(footer.mask_bytes);
  stored.are_conversations = mask.size > 0;
  stored.messages = footer.messages;
  int64_t tokens = 0;
  for (size_t file = 0; file < files.paths.size(); ++file) {
    const int64_t width = footer.bytes_per_token;
    const auto count = counts.at<int64_t>(file);
    if (count < 0 || count > end / width - tokens)
      reject("The cached tokens of {} are corrupt. Empty data.cache_dir.", files.name);
    stored.shards.push_back({files.paths[file], entry.part(tokens * width, count * width), width, 0,
                             mask.size > 0 ? mask.part(tokens, count) : Bytes(), documents,
                             tokens});
    tokens += count;
  }
  if (files.are_records && footer.pairs == 0) {
    stored.note = fmt::format("{} documents of {} tokens in all; {} left out as empty",
                              footer.records - footer.empty_records, tokens, footer.empty_records);
  }
  return stored;
}

}  // namespace trainer::data
