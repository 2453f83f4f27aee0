#pragma once

#include <algorithm>
#include <memory>

#include "framework/data/options.h"
#include "framework/tokenizer/chat/chat_template.h"

namespace trainer::data {

/// The name under which Options::model_files has the template that overrides any other.
inline const std::string kChatTemplateFile = "chat_template.jinja";

/// A job's chat template, with the options that decide what it makes of a conversation.
class ChatFormat {
 public:
  /// `need` says what takes a template, as in "data.path has conversations", in case there is none.
  /// `tokenizer` must outlive it.
  ChatFormat(const Options& options, const tokenizer::Tokenizer& tokenizer, std::string_view need);

  tokenizer::chat::Encoded encode(const tokenizer::chat::Conversation& conversation) const {
    return template_->encode(conversation, train_on_);
  }
  std::vector<int32_t> encode_prompt(const tokenizer::chat::Conversation& conversation) const {
    return template_->encode_prompt(conversation);
  }
  /// Those of the tokenizer, and any other that ends an assistant's turn.
  const std::vector<int32_t>& stop_ids() const { return stop_ids_; }
  bool ends_turn(int32_t id) const { return std::ranges::count(end_of_turn_ids_, id) > 0; }
  /// Empty unless the template prints one.
  const std::optional<std::string>& date() const { return date_; }
  /// All that `encode` depends on, but the tokenizer.
  const std::string& identity() const { return identity_; }

 private:
  std::unique_ptr<const tokenizer::chat::ChatTemplate> template_;
  tokenizer::chat::TrainOn train_on_;
  std::vector<int32_t> stop_ids_, end_of_turn_ids_;
  std::optional<std::string> date_;
  std::string identity_;
};

/// The file that data.chat_template names.
std::string read_chat_template(const std::filesystem::path& file);

/// Puts `text` in the place of the model's own templates.
void use_chat_template(Options& options, const std::string& text);

}  // namespace trainer::data
