#pragma once

// The shapes in which conversations ship, read into the one that chat templates take.

#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace trainer::tokenizer::chat {

using Json = nlohmann::ordered_json;

struct Conversation {
  /// A list of objects, each with a role and no null field. An assistant's message with a weight
  /// of 0 is not a target.
  Json messages;
  Json tools;      ///< A list, or null.
  Json variables;  ///< The record's chat_template_kwargs, or null.
  /// The assistant's messages before it, which are those of a "prompt" list, are not targets.
  size_t first_trained_message = 0;
};

/// Reads OpenAI's "messages", ShareGPT, Alpaca, and a "prompt" and "completion" that are lists of
/// messages. Empty for any other record, and for one with a string "text", or with strings as its
/// "prompt" and "completion". Adds the names of the fields that it reads to `used`.
/// Throws an InputError whose text continues "FILE: line N ".
std::optional<Conversation> conversation_in(const Json& record, std::vector<std::string>& used);

/// A discarded value if `text` is not JSON, or nests deeper than a record may.
Json parse_or_discard(const std::string& text);

}  // namespace trainer::tokenizer::chat
