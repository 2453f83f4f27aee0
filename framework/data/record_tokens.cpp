#include "framework/data/record_tokens.h"

#include <algorithm>

#include "framework/config/error.h"
#include "framework/data/parallel_for.h"

namespace trainer::data {
namespace {

struct Encoded {
  std::vector<int32_t> ids;  ///< None for an empty record.
  int64_t prompt_tokens = 0;
};

int32_t closing_id(const Tokenizer& tokenizer, const std::filesystem::path& file) {
  if (const std::optional<int32_t> id = tokenizer.end_id()) return *id;
  if (tokenizer.files().empty()) return tokenizer.encode(kRecordEnd).at(0);
  reject(R"({}: each record needs an EOS after it, but the tokenizer names none. Put a )"
         R"(tokenizer_config.json with {{"eos_token": "..."}} beside its tokenizer.json.)",
         file.string());
}

Encoded encode(const Record& record, const Tokenizer& tokenizer, int32_t end, int64_t vocab_size) {
  if (record.text.empty()) return {};
  Encoded out{tokenizer.encode_prompt(record.text)};
  if (record.prompt_bytes) {
    // A token that spans the seam belongs to the completion.
    const auto prompt =
        tokenizer.encode_prompt(std::string_view(record.text).substr(0, *record.prompt_bytes));
    out.prompt_tokens = std::ranges::mismatch(prompt, out.ids).in1 - prompt.begin();
  }
  if (std::ssize(out.ids) == out.prompt_tokens || out.ids.back() != end) out.ids.push_back(end);
  if (const int32_t highest = std::ranges::max(out.ids); highest >= vocab_size) {
    reject(
        "it has the id {}, beyond the vocabulary of {}. Use the tokenizer that belongs to this "
        "model, or raise model.vocab_size.",
        highest, vocab_size);
  }
  return out;
}

std::vector<Encoded> encode_all(const RecordFile& file, const Tokenizer& tokenizer,
                                int64_t vocab_size) {
  const int32_t end = closing_id(tokenizer, file.path);
  std::vector<Encoded> all(file.records.size());
  parallel_for(std::ssize(all), [&](int64_t at) {
    try {
      all[at] = encode(file.records[at], tokenizer, end, vocab_size);
    } catch (const InputError& error) {
      reject("{}: in the record on line {}: {}", file.path.string(), file.records[at].line,
             error.what());
    }
  });
  return all;
}

/// Whether the records are prompts with completions. Either all are, or none.
bool have_prompts(std::span<const RecordFile> files) {
  const auto lead = std::ranges::find_if(files, [](auto& file) { return !file.records.empty(); });
  if (lead == files.end()) return false;
  const bool prompts = lead->records[0].prompt_bytes.has_value();
  const auto kind = [](bool pair) { return pair ? "a prompt and a completion" : "a text"; };
  for (const RecordFile& file : files) {
    for (const Record& record : file.records) {
      if (record.prompt_bytes.has_value() == prompts) continue;
      reject(R"({}: line {} has {}, but line {} of {} has {}. Use one kind; a text can be the )"
             R"(completion of the prompt "".)",
             file.path.string(), record.line, kind(!prompts), lead->records[0].line,
             lead->path.string(), kind(prompts));
    }
  }
  return prompts;
}

struct Counts {
  int64_t records = 0, kept = 0, cut = 0, longest = 0, targets = 0;
};

}  // namespace

Tokenized tokenize_records(std::span<const RecordFile> files, const Tokenizer& tokenizer,
                           int64_t vocab_size, int64_t seq_len) {
  const bool prompts = have_prompts(files);
  std::vector<Shard> shards;
  std::vector<Example> examples;
  Counts counts;
  for (const RecordFile& file : files) {
    std::vector<int32_t> ids;
    for (const Encoded& record : encode_all(file, tokenizer, vocab_size)) {
      const int64_t whole = std::ssize(record.ids);
      const Example example{prompts ? std::min(whole, seq_len + 1) : whole,
                            prompts ? std::max<int64_t>(record.prompt_tokens, 1) : 0};
      ++counts.records;
      counts.longest = std::max(counts.longest, whole);
      if (example.first_target >= example.tokens) continue;
      ++counts.kept;
      counts.cut += example.tokens < whole ? 1 : 0;
      counts.targets += example.tokens - example.first_target;
      ids.insert(ids.end(), record.ids.begin(), record.ids.begin() + example.tokens);
      if (prompts) examples.push_back(example);
    }
    shards.push_back(Shard::holding(file.path, std::move(ids)));
  }

  Tokenized out{{std::move(shards), vocab_size}};
  if (!prompts) {
    out.note = fmt::format("{} records packed into {} tokens; {} left out as empty", counts.kept,
                           out.stream.size(), counts.records - counts.kept);
    return out;
  }
  out.examples = std::move(examples);
  out.note = fmt::format(
      "{} records, one to a sample, with {} target tokens; {} cut short at data.seq_len={}; {} "
      "left out with no target within it; the longest needs {}",
      counts.kept, counts.targets, counts.cut, seq_len, counts.records - counts.kept,
      std::max<int64_t>(counts.longest - 1, 0));
  return out;
}

}  // namespace trainer::data
