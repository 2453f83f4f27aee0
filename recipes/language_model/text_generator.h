#pragma once

#include "framework/data/text/chat_format.h"
#include "framework/recipe/generation.h"

namespace trainer::recipes {

/// Continues a prompt, answers a file of them, or holds a conversation.
class TextGenerator {
 public:
  /// Its arguments must outlive it. With `chats`, a prompt that is text is a user's turn.
  /// `short_tokens` is as in LanguageModel::ContextLimit.
  TextGenerator(const GenerateOptions& options, const data::Options& data,
                const tokenizer::Tokenizer& tokenizer, int64_t vocab_size, bool chats,
                int64_t short_tokens);

  /// Rejects the prompts that `run` could not answer.
  void check() const;
  /// The model sees at most `context` tokens.
  void run(const Generation& generation, int64_t context) const;

 private:
  /// Text to continue, or a conversation to answer.
  struct Prompt {
    std::string text;
    std::optional<tokenizer::chat::Conversation> conversation;
    std::string source;   ///< For messages.
    uint32_t number = 0;  ///< Each prompt of a job takes other random numbers.
  };
  using Emit = std::function<void(std::string_view)>;

  const data::ChatFormat& chat_format() const;
  Prompt prompt_of(std::string text, std::string source) const;
  Prompt prompt_in(nlohmann::ordered_json record, std::string source) const;
  std::vector<Prompt> read_prompts() const;
  std::vector<int32_t> encode(const Prompt& prompt) const;
  /// Returns the new text, of which `emit` is given each piece as it comes.
  std::string answer(const Generation& generation, int64_t context, const Prompt& prompt,
                     const Emit& emit) const;
  void converse(const Generation& generation, int64_t context) const;

  const GenerateOptions& options_;
  const data::Options& data_;
  const tokenizer::Tokenizer& tokenizer_;
  int64_t vocab_size_;
  bool chats_;
  int64_t short_tokens_;
  mutable std::unique_ptr<data::ChatFormat> chat_format_;  // made when it is first needed
};

}  // namespace trainer::recipes
