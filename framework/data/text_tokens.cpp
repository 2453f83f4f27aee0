#include "framework/data/text_tokens.h"

#include <algorithm>
#include <set>

#include "framework/data/bpe/pattern.h"
#include "framework/data/cache.h"
#include "framework/data/records.h"
#include "framework/data/simple_tokenizers.h"

namespace trainer::data {
namespace {

using Ids = std::vector<int32_t>;

/// Raise it with any change to the ids that a text gets, or to an entry's layout.
constexpr int kCacheVersion = 1;
constexpr std::string_view kRecordEnd = "\n";

/// An entry of the cache is the tokens, any pairs, each file's count of tokens, and this.
struct Footer {
  int64_t bytes_per_token, pairs = 0, records = 0, empty_records = 0;
};

class EntryWriter {
 public:
  EntryWriter(const TextFiles& files, const Tokenizer& tokenizer, const Append& append)
      : files_(files),
        append_(append),
        counts_(files.paths.size()),
        footer_{tokenizer.vocab_size() <= 1 << 16 ? 2 : 4} {}

  /// Any thread may call it.
  std::string pack(std::span<const int32_t> ids) const {
    return pack_ids(ids, footer_.bytes_per_token);
  }
  void add_tokens(size_t file, std::string_view packed) {
    append_(packed);
    counts_[file] += std::ssize(packed) / footer_.bytes_per_token;
  }

  struct Line {
    int64_t number;
    bool is_pair;
    Pair lengths;
  };
  void add_record(size_t file, const Line& line) {
    if (footer_.records++ == 0) std::tie(first_file_, first_) = std::tie(file, line);
    footer_.empty_records += line.lengths.tokens == 0 ? 1 : 0;
    if (line.is_pair) pairs_.push_back(line.lengths);
    if (line.is_pair == first_.is_pair) return;
    const auto kind = [](bool pair) { return pair ? "a prompt and a completion" : "a text"; };
    reject(R"({}: line {} has {}, but line {} of {} has {}. Use one kind; a text can be the )"
           R"(completion of the prompt "".)",
           files_.paths[file].string(), line.number, kind(line.is_pair), first_.number,
           files_.paths[first_file_].string(), kind(first_.is_pair));
  }

  void finish() {
    footer_.pairs = std::ssize(pairs_);
    append_(bytes_of(std::span(pairs_)));
    append_(bytes_of(std::span(counts_)));
    append_(bytes_of(std::span(&footer_, 1)));
  }

 private:
  const TextFiles& files_;
  const Append& append_;
  std::vector<Pair> pairs_;
  std::vector<int64_t> counts_;
  Footer footer_;
  size_t first_file_ = 0;
  Line first_{};
};

StoredTokens read_entry(const Bytes& entry, const TextFiles& files) {
  int64_t end = entry.size;
  const auto take_last = [&](int64_t bytes) { return entry.part(end -= bytes, bytes); };
  const auto footer = take_last(sizeof(Footer)).at<Footer>(0);
  const Bytes counts = take_last(files.paths.size() * sizeof(int64_t));

  StoredTokens stored;
  if (footer.pairs > 0) stored.pairs = {take_last(footer.pairs * sizeof(Pair))};
  int64_t tokens = 0;
  for (size_t file = 0; file < files.paths.size(); ++file) {
    const int64_t width = footer.bytes_per_token;
    const auto count = counts.at<int64_t>(file);
    if (count < 0 || count > end / width - tokens)
      reject("The cached tokens of {} are damaged. Empty data.cache_dir.", files.name);
    stored.shards.push_back({files.paths[file], entry.part(tokens * width, count * width), width});
    tokens += count;
  }
  if (files.are_records && footer.pairs == 0) {
    stored.note = fmt::format("{} records packed into {} tokens; {} left out as empty",
                              footer.records - footer.empty_records, tokens, footer.empty_records);
  }
  return stored;
}

void write_texts(const TextFiles& files, const Tokenizer& tokenizer, const Work& work,
                 EntryWriter& out) {
  const auto cutter = std::bind_front(&Tokenizer::find_cut, &tokenizer);
  for_each_chunk(files.paths, cutter, work, [&](const Chunk& chunk) -> Commit {
    try {
      const Ids ids = tokenizer.encode(chunk.text);
      const size_t known = tokenizer.encode({chunk.text.data(), chunk.context}).size();
      if (known > ids.size()) reject("the tokenizer looks too far ahead to work on parts of it.");
      return [&out, file = chunk.file, packed = out.pack(std::span(ids).subspan(known))] {
        out.add_tokens(file, packed);
      };
    } catch (const TextError& error) {
      reject("{}: {}", files.paths[chunk.file].string(), error.message_from(chunk.position));
    } catch (const InputError& error) {
      reject("{}: {}", files.paths[chunk.file].string(), error.what());
    }
  });
}

Pair append_record(const Record& record, const Tokenizer& tokenizer, int32_t end,
                   int64_t vocab_size, Ids& all) {
  if (record.text.empty()) return {0, 0};
  Ids ids = tokenizer.encode_prompt(record.text);
  int64_t prompt_tokens = 0;
  if (record.prompt_bytes) {
    // A token that spans the seam belongs to the completion.
    const Ids prompt = tokenizer.encode_prompt({record.text.data(), *record.prompt_bytes});
    prompt_tokens = std::ranges::mismatch(prompt, ids).in1 - prompt.begin();
  }
  if (std::ssize(ids) == prompt_tokens || ids.back() != end) ids.push_back(end);
  if (const int32_t highest = std::ranges::max(ids); highest >= vocab_size) {
    reject(
        "it has the id {}, beyond the vocabulary of {}. Use the tokenizer that belongs to this "
        "model, or raise model.vocab_size.",
        highest, vocab_size);
  }
  all.insert(all.end(), ids.begin(), ids.end());
  return {std::ssize(ids), prompt_tokens};
}

void write_records(const TextFiles& files, const Tokenizer& tokenizer, int64_t vocab_size,
                   const Work& work, EntryWriter& out) {
  const std::optional<int32_t> end = closing_id(tokenizer);
  if (!end) {
    reject(R"({}: each record needs an EOS after it, but the tokenizer names none. Put a )"
           R"(tokenizer_config.json with {{"eos_token": "..."}} beside its tokenizer.json.)",
           files.paths[0].string());
  }
  for_each_chunk(files.paths, cut_after_line, work, [&](const Chunk& chunk) -> Commit {
    const std::filesystem::path& path = files.paths[chunk.file];
    Ids ids;
    std::vector<EntryWriter::Line> lines;
    for (const Record& record : records_in(chunk, path)) {
      try {
        lines.push_back({record.line, record.prompt_bytes.has_value(),
                         append_record(record, tokenizer, *end, vocab_size, ids)});
      } catch (const InputError& error) {
        reject("{}: in the record on line {}: {}", path.string(), record.line, error.what());
      }
    }
    return [&out, file = chunk.file, lines = std::move(lines), packed = out.pack(ids)] {
      for (const EntryWriter::Line& line : lines) out.add_record(file, line);
      out.add_tokens(file, packed);
    };
  });
}

std::string distinct_characters(const Chunk& chunk, const TextFiles& files) {
  if (!files.are_records) return CharTokenizer(chunk.text).characters();
  std::string texts;
  for (const Record& record : records_in(chunk, files.paths[chunk.file])) texts += record.text;
  return CharTokenizer(texts).characters();
}

}  // namespace

std::optional<int32_t> closing_id(const Tokenizer& tokenizer) {
  if (const std::optional<int32_t> id = tokenizer.end_id()) return id;
  if (tokenizer.files().empty()) return tokenizer.encode(kRecordEnd).at(0);
  return std::nullopt;
}

std::string characters_of(const TextFiles& files, const Options& options) {
  const auto make = [&](const Append& append) {
    std::set<char32_t> seen;
    if (files.are_records) seen.insert(kRecordEnd[0]);
    const auto anywhere = [](std::string_view text, size_t) { return Cut{text.size(), 0}; };
    const Cutter cutter = files.are_records ? Cutter(cut_after_line) : anywhere;
    for_each_chunk(files.paths, cutter, options.work, [&](const Chunk& chunk) -> Commit {
      return [&seen, found = distinct_characters(chunk, files)] {
        for (size_t at = 0; at < found.size();) seen.insert(next_code_point(found, at));
      };
    });
    for (const char32_t character : seen) append(to_utf8(character));
  };
  const std::string recipe = fmt::format("{} {}", kCacheVersion, files.are_records);
  return std::string(cached({"characters", recipe, make}, files.paths, files.name, options).view());
}

StoredTokens tokens_of(const TextFiles& files, const Tokenizer& tokenizer, int64_t vocab_size,
                       const Options& options) {
  // Models that only pad the vocabulary differently share an entry.
  vocab_size = std::min(vocab_size, tokenizer.vocab_size());
  const auto make = [&](const Append& append) {
    EntryWriter out(files, tokenizer, append);
    files.are_records ? write_records(files, tokenizer, vocab_size, options.work, out)
                      : write_texts(files, tokenizer, options.work, out);
    out.finish();
  };
  const std::string recipe = fmt::format("{} {} {} {} {}", kCacheVersion, bpe::unicode_versions(),
                                         files.are_records, vocab_size, tokenizer.serialize());
  return read_entry(cached({"tokens", recipe, make}, files.paths, files.name, options), files);
}

}  // namespace trainer::data
