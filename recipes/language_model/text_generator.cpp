#include "recipes/language_model/text_generator.h"

#include <cmath>

#include "framework/base/json.h"
#include "framework/config/scalar.h"
#include "framework/data/file_list.h"
#include "framework/data/formats/fields.h"
#include "framework/data/formats/format.h"
#include "framework/data/text/chunks.h"
#include "framework/data/text/text_tokens.h"
#include "framework/io/json_line.h"
#include "recipes/language_model/sampling.h"

namespace trainer::recipes {
namespace {

using Json = nlohmann::ordered_json;

Json message(const char* role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

/// Calls `visit` with each line of a file that is not blank, and where it is.
void for_each_line(const std::filesystem::path& file, bool has_records,
                   const data::Options& options,
                   const std::function<void(std::string_view, std::string)>& visit) {
  const auto split = [&](const data::Chunk& chunk) -> data::Commit {
    return [&, chunk] {
      int64_t number = chunk.position.line;
      for (std::string_view rest = chunk.text; !rest.empty(); ++number) {
        const std::string_view line = rest.substr(0, rest.find('\n'));
        rest.remove_prefix(line.size() + 1);
        if (!config::trim(line).empty())
          visit(line, fmt::format("generate.input: {}: {}", file.string(), chunk.place(number)));
      }
    };
  };
  has_records ? data::for_each_chunk({&file, 1}, options, split)
              : data::for_each_chunk({&file, 1}, data::cut_after_line, options.work, split);
}

}  // namespace

TextGenerator::TextGenerator(const GenerateOptions& options, const data::Options& data,
                             const tokenizer::Tokenizer& tokenizer, int64_t vocab_size, bool chats,
                             int64_t short_tokens)
    : options_(options),
      data_(data),
      tokenizer_(tokenizer),
      vocab_size_(vocab_size),
      chats_(chats),
      short_tokens_(short_tokens) {}

const data::ChatFormat& TextGenerator::chat_format() const {
  if (!chat_format_)
    chat_format_ = std::make_unique<data::ChatFormat>(data_, tokenizer_, "this is a chat");
  return *chat_format_;
}

TextGenerator::Prompt TextGenerator::prompt_of(std::string text, std::string source) const {
  Prompt prompt{std::move(text), std::nullopt, std::move(source)};
  if (chats_)
    prompt.conversation =
        tokenizer::chat::Conversation{Json::array({message("user", prompt.text)})};
  return prompt;
}

TextGenerator::Prompt TextGenerator::prompt_in(Json record, std::string source) const {
  if (!record.is_object()) reject("{} is not a JSON object.", source);
  const std::string column = data_.fields.prompt.value_or("prompt");
  const Json prompt = record.value(column, Json());
  if (prompt.is_string() && !record.contains("messages")) {
    Prompt plain = prompt_of(prompt, std::move(source));
    if (plain.conversation && record.value("system", Json()).is_string())
      plain.conversation->messages.insert(plain.conversation->messages.begin(),
                                          message("system", record["system"]));
    return plain;
  }
  try {
    if (prompt.is_array()) record["messages"] = prompt;
    if (record.contains("instruction") && !record.contains("output")) record["output"] = "";
    for (const char* answer : {"prompt", "completion", "text"}) record.erase(answer);
    data::choose_fields(
        record, {.messages = record.contains("messages") ? std::nullopt : data_.fields.messages});
    std::vector<std::string> used;
    auto conversation = tokenizer::chat::conversation_in(record, used);
    if (!conversation)
      reject(R"(has no "{}" and no "messages". Add one, or set data.fields.prompt.)", column);
    // So that a file of training data can be answered as it is.
    Json& messages = conversation->messages;
    while (!messages.empty() && messages.back()["role"] == "assistant")
      messages.erase(messages.size() - 1);
    return {"", std::move(conversation), std::move(source)};
  } catch (const InputError& error) {
    reject("{} {}", source, error.what());
  }
}

std::vector<TextGenerator::Prompt> TextGenerator::read_prompts() const {
  std::vector<Prompt> prompts;
  for (const std::filesystem::path& file : data::list_files("generate.input", options_.input)) {
    const data::Format format = data::format_of(MappedFile(file), data::Format::Auto);
    if (format != data::Format::Text && format != data::Format::Jsonl)
      reject("generate.input: {} holds tokens. Name a file of text or of records.", file.string());
    const bool has_records = format == data::Format::Jsonl;
    for_each_line(file, has_records, data_, [&](std::string_view line, std::string source) {
      if (has_records && is_nested_too_deep(line))
        reject("{} is nested more than 64 levels deep.", source);
      prompts.push_back(
          has_records
              ? prompt_in(Json::parse(with_null_for_nan(line), nullptr, false), std::move(source))
              : prompt_of(std::string(line), std::move(source)));
    });
  }
  for (uint32_t number = 0; number < prompts.size(); ++number) prompts[number].number = number;
  if (prompts.empty()) reject("generate.input has no prompt. Write one on each line.");
  return prompts;
}

std::vector<int32_t> TextGenerator::encode(const Prompt& prompt) const {
  try {
    std::vector<int32_t> ids = prompt.conversation
                                   ? chat_format().encode_prompt(*prompt.conversation)
                                   : tokenizer_.encode_prompt(prompt.text);
    if (ids.empty()) reject("the tokenizer makes no token of it; give it other text");
    for (const int32_t id : ids) {
      if (id >= vocab_size_)
        reject("token {} is beyond the model's vocabulary of {}; leave it out", id, vocab_size_);
    }
    return ids;
  } catch (const InputError& error) {
    reject("{}: {}", prompt.source, error.what());
  }
}

void TextGenerator::check() const {
  if (options_.logits) reject("generate.logits is not for language models; remove the key");
  if (options_.prompt.empty()) reject("generate.prompt is empty; give it some text");
  if (options_.input.empty()) {
    encode(prompt_of(options_.prompt, "generate.prompt"));
    return;
  }
  for (const Prompt& prompt : read_prompts()) encode(prompt);
}

std::string TextGenerator::answer(const Generation& generation, int64_t context,
                                  const Prompt& prompt, const Emit& emit) const {
  std::vector<int32_t> ids = encode(prompt);
  const uint64_t key = random_key(generation.seed, "generate");
  const std::vector<int32_t> stop_ids =
      prompt.conversation ? chat_format().stop_ids()
                          : data::stop_ids_of(tokenizer_, data_.generation_stop_ids);
  const int64_t most = options_.max_new_tokens;
  const int64_t given = std::ssize(ids);
  std::string text;
  const int64_t positions = given + std::min(most - 1, context - given);
  if (given <= context) generation.start_sequence(positions);
  for (int64_t made = 0; made < most; ++made) {
    int64_t unseen = made == 0 ? given : 1;
    if (std::ssize(ids) > context) {
      // Every token now has a new position and less before it, so the KV cache is of no use.
      generation.start_sequence(0);
      unseen = context;
    } else if (made > 0 && std::ssize(ids) == short_tokens_ + 1) {
      generation.start_sequence(positions);  // the cached keys are those of a short sequence
      unseen = std::ssize(ids);
    }
    const Tensor tokens = generation.device.empty(DType::I32, {1, unseen});
    generation.device.write(tokens, &ids[ids.size() - unseen]);
    std::vector<float> logits = generation.predict({{"tokens", tokens}}, unseen);
    logits.resize(std::min(vocab_size_, tokenizer_.vocab_size()));
    const Random128 random = philox(key, {static_cast<uint32_t>(made), prompt.number, 0, 0});
    ids.push_back(sample(logits, options_, std::ldexp(random.x, -32)));
    if (std::ranges::count(stop_ids, ids.back()) > 0) break;
    const std::string piece = tokenizer_.decode_next(ids.back());
    emit(piece);
    text += piece;
  }
  return text;
}

void TextGenerator::converse(const Generation& generation, int64_t context) const {
  Prompt prompt{"", tokenizer::chat::Conversation{Json::array()}, "standard input"};
  Json& messages = prompt.conversation->messages;
  // A turn may end inside a character, and a terminal may send any bytes.
  const auto valid = [](const std::string& text) -> std::string {
    return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  };
  while (const std::optional<std::string> line = generation.read_line()) {
    if (config::trim(*line).empty()) continue;
    messages.push_back(message("user", valid(line->substr(0, line->find_last_not_of('\r') + 1))));
    const std::string reply = answer(generation, context, prompt, generation.print);
    generation.print("\n");
    messages.push_back(message("assistant", valid(reply)));
    ++prompt.number;
  }
}

void TextGenerator::run(const Generation& generation, int64_t context) const {
  if (!options_.input.empty()) {
    for (const Prompt& prompt : read_prompts()) {
      const Json line{
          {"prompt", prompt.text.empty() && prompt.conversation ? prompt.conversation->messages
                                                                : Json(prompt.text)},
          {"completion", answer(generation, context, prompt, [](std::string_view) {})}};
      generation.print(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    }
  } else if (chats_ && options_.prompt == GenerateOptions::kNoPrompt &&
             !generation.follows_training) {
    converse(generation, context);
  } else {
    if (generation.follows_training) generation.print(options_.prompt + (chats_ ? "\n" : ""));
    answer(generation, context, prompt_of(options_.prompt, "generate.prompt"), generation.print);
    if (generation.follows_training || chats_) generation.print("\n");
  }
}

}  // namespace trainer::recipes
