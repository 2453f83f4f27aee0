#include "framework/data/text/text_tokens.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "framework/config/scalar.h"
#include "framework/data/formats/records.h"
#include "framework/data/text/cache.h"
#include "framework/data/text/chat_format.h"
#include "framework/data/text/token_entry.h"
#include "framework/tokenizer/bpe/pattern.h"
#include "framework/tokenizer/simple_tokenizers.h"

namespace trainer::data {
namespace {

using Ids = std::vector<int32_t>;

/// Raise it with any change to the ids that a text gets, or to an entry's layout.
constexpr int kCacheVersion = 3;
constexpr std::string_view kRecordEnd = "\n";

void write_texts(const TextFiles& files, const tokenizer::Tokenizer& tokenizer, const Work& work,
                 EntryWriter& out) {
  const auto cutter = std::bind_front(&tokenizer::Tokenizer::find_cut, &tokenizer);
  const Ids declared = tokenizer.declared_ids();
  for_each_chunk(files.paths, cutter, work, [&](const Chunk& chunk) -> Commit {
    try {
      const Ids ids = tokenizer.encode(chunk.text);
      const size_t known = tokenizer.encode({chunk.text.data(), chunk.context}).size();
      if (known > ids.size()) reject("the tokenizer looks too far ahead to work on parts of it.");
      Findings findings;
      findings.add_declared(ids, declared);
      return [&out, findings, file = chunk.file, packed = out.pack(std::span(ids).subspan(known))] {
        out.add_findings(findings);
        out.add_tokens(file, packed);
      };
    } catch (const TextError& error) {
      reject("{}: {}", files.paths[chunk.file].string(), error.message_from(chunk.position));
    } catch (const InputError& error) {
      reject("{}: {}", files.paths[chunk.file].string(), error.what());
    }
  });
}

/// Turns records into tokens. Any thread may use it.
struct RecordEncoder {
  /// Appends the ids of a passage to `all`.
  EntryWriter::Sequence append(const Passage& passage, int64_t line, Ids& all,
                               Findings& findings) const {
    EntryWriter::Sequence sequence{line, passage.kind()};
    Ids ids;
    if (!passage.conversation) {
      ids = encode_text(passage, sequence, findings);
    } else if (chat) {  // if not, the entry's writer refuses the mix of kinds
      ids = encode_conversation(*passage.conversation, sequence, findings);
    }
    if (const auto highest = std::ranges::max_element(ids);
        highest != ids.end() && *highest >= vocab_size) {
      reject(
          "it has the id {}, beyond the vocabulary of {}. Use the tokenizer that belongs to this "
          "model, or set model.vocab_size={}.",
          *highest, vocab_size, tokenizer.vocab_size());
    }
    all.insert(all.end(), ids.begin(), ids.end());
    sequence.lengths.tokens = std::ssize(ids);
    return sequence;
  }

  Ids encode_text(const Passage& passage, EntryWriter::Sequence& sequence,
                  Findings& findings) const {
    if (passage.text.empty()) return {};
    Ids ids = tokenizer.encode_prompt(passage.text);
    if (passage.prompt_bytes) {
      // A token that spans the seam belongs to the completion.
      const Ids prompt = tokenizer.encode_prompt({passage.text.data(), *passage.prompt_bytes});
      sequence.lengths.prompt_tokens = std::ranges::mismatch(prompt, ids).in1 - prompt.begin();
    }
    close(ids, sequence.lengths.prompt_tokens, findings);
    return ids;
  }

  /// A rendered chat ends with its stop token and a newline. It keeps the token, and gets no other.
  void close(Ids& ids, int64_t prompt_tokens, Findings& findings) const {
    const auto is_stop = [&](int32_t id) { return std::ranges::count(stop_ids, id) > 0; };
    int64_t end = std::ssize(ids);
    while (end > prompt_tokens && !is_stop(ids[end - 1]) &&
           config::trim(tokenizer.decode_next(ids[end - 1])).empty())
      --end;
    const bool has_eos = std::ssize(ids) > prompt_tokens && ids.back() == eos;
    if (end > prompt_tokens && is_stop(ids[end - 1])) {
      ids.resize(end);
      findings.closed_records += has_eos ? 0 : 1;
    } else if (!has_eos) {
      ids.push_back(eos);
    }
    if (!stop_ids.empty()) findings.end_ids.insert(ids.back());
  }

  Ids encode_conversation(const tokenizer::chat::Conversation& conversation,
                          EntryWriter::Sequence& sequence, Findings& findings) const {
    tokenizer::chat::Encoded encoded = chat->encode(conversation);
    findings.messages.special_tokens += encoded.special_tokens_in_messages;
    findings.messages.unwritten_tool_calls += encoded.unwritten_tool_calls;
    std::vector<int64_t>& bounds = sequence.target_bounds;
    const int64_t count = std::ssize(encoded.ids);
    for (int64_t at = 1; at <= count; ++at) {
      const bool was_target = bounds.size() % 2 == 1;
      if ((at < count && encoded.is_target[at] != 0) == was_target) continue;
      bounds.push_back(at);
      if (was_target && chat->ends_turn(encoded.ids[at - 1]))
        findings.end_ids.insert(encoded.ids[at - 1]);
    }
    sequence.lengths.prompt_tokens = bounds.empty() ? count : bounds[0];
    return std::move(encoded.ids);
  }

  const tokenizer::Tokenizer& tokenizer;
  const ChatFormat* chat;
  int32_t eos;
  Ids stop_ids;
  int64_t vocab_size;
};

void write_records(const TextFiles& files, const tokenizer::Tokenizer& tokenizer,
                   int64_t vocab_size, const Options& options, EntryWriter& out) {
  const std::optional<int32_t> end = closing_id(tokenizer, options);
  if (!end) {
    reject(R"({}: each record needs an EOS after it, but the tokenizer names none. Put a )"
           R"(tokenizer_config.json with {{"eos_token": "..."}} beside its tokenizer.json.)",
           files.paths[0].string());
  }
  const RecordEncoder encoder{tokenizer, files.chat, *end,
                              stop_ids_of(tokenizer, options.generation_stop_ids), vocab_size};
  const Ids declared = tokenizer.declared_ids();
  for_each_chunk(files.paths, options, [&](const Chunk& chunk) -> Commit {
    const std::filesystem::path& path = files.paths[chunk.file];
    Ids ids;
    std::vector<EntryWriter::Sequence> sequences;
    const Records records = records_in(chunk, path, options);
    Findings findings{.ignored = records.ignored};
    for (const Record& record : records.all) {
      try {
        for (const Passage& passage : record.passages)
          sequences.push_back(encoder.append(passage, record.line, ids, findings));
      } catch (const InputError& error) {
        reject("{}: in the record on {}: {}", path.string(), chunk.place(record.line),
               error.what());
      }
    }
    findings.add_declared(ids, declared);
    return [&out, findings, file = chunk.file, unit = chunk.unit, sequences = std::move(sequences),
            packed = out.pack(ids)] {
      out.add_findings(findings);
      for (const EntryWriter::Sequence& sequence : sequences)
        out.add_sequence(file, unit, sequence);
      out.add_tokens(file, packed);
    };
  });
}

std::string distinct_characters(const Chunk& chunk, const TextFiles& files,
                                const Options& options) {
  if (!files.are_records) return tokenizer::CharTokenizer(chunk.text).characters();
  std::string texts;
  for (const Record& record : records_in(chunk, files.paths[chunk.file], options).all) {
    for (const Passage& passage : record.passages) {
      if (passage.conversation)
        reject(
            "data.tokenizer=chars cannot learn the characters of conversations. Set it to bytes.");
      texts += passage.text;
    }
  }
  return tokenizer::CharTokenizer(texts).characters();
}

}  // namespace

std::vector<int32_t> stop_ids_of(const tokenizer::Tokenizer& tokenizer,
                                 std::span<const int64_t> generation_stop_ids) {
  Ids ids = tokenizer.stop_ids();
  if (generation_stop_ids.empty() || tokenizer.files().empty()) return ids;
  for (const int64_t id : generation_stop_ids) {
    if (id >= 0 && id < tokenizer.vocab_size() && std::ranges::count(ids, id) == 0)
      ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

std::optional<int32_t> closing_id(const tokenizer::Tokenizer& tokenizer, const Options& options) {
  if (const Ids ids = stop_ids_of(tokenizer, options.generation_stop_ids); !ids.empty())
    return ids[0];
  if (tokenizer.files().empty()) return tokenizer.encode(kRecordEnd).at(0);
  return std::nullopt;
}

std::string characters_of(const TextFiles& files, const Options& options) {
  const auto make = [&](const Append& append) {
    std::set<char32_t> seen;
    if (files.are_records) seen.insert(kRecordEnd[0]);
    const auto anywhere = [](std::string_view text, size_t) {
      return tokenizer::Cut{text.size(), 0};
    };
    const auto gather = [&](const Chunk& chunk) -> Commit {
      return [&seen, found = distinct_characters(chunk, files, options)] {
        for (size_t at = 0; at < found.size();) seen.insert(next_code_point(found, at));
      };
    };
    files.are_records ? for_each_chunk(files.paths, options, gather)
                      : for_each_chunk(files.paths, anywhere, options.work, gather);
    for (const char32_t character : seen) append(to_utf8(character));
  };
  const std::string recipe =
      fmt::format("{} {} {}", kCacheVersion, files.are_records, options.fields.are_preferences);
  return std::string(cached({"characters", recipe, make}, files.paths, files.name, options).view());
}

StoredTokens tokens_of(const TextFiles& files, const tokenizer::Tokenizer& tokenizer,
                       int64_t vocab_size, const Options& options) {
  // Models that only pad the vocabulary differently share an entry.
  vocab_size = std::min(vocab_size, tokenizer.vocab_size());
  const auto make = [&](const Append& append) {
    EntryWriter out(files, tokenizer, append);
    files.are_records ? write_records(files, tokenizer, vocab_size, options, out)
                      : write_texts(files, tokenizer, options.work, out);
    out.finish();
  };
  const std::string recipe =
      fmt::format("{} {} {} {} {} {} {} {}", kCacheVersion, tokenizer::bpe::unicode_versions(),
                  files.are_records, options.fields.are_preferences, vocab_size,
                  stop_ids_of(tokenizer, options.generation_stop_ids), tokenizer.serialize(),
                  files.chat ? files.chat->identity() : "");
  return read_entry(cached({"tokens", recipe, make}, files.paths, files.name, options), files,
                    tokenizer);
}

}  // namespace trainer::data
