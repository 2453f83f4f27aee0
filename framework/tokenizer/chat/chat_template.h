#pragma once

#include <map>
#include <memory>

#include "framework/tokenizer/chat/conversation.h"
#include "framework/tokenizer/chat/train_on.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer::chat {

struct Format;

struct Encoded {
  std::vector<int32_t> ids;
  std::vector<uint8_t> is_target;  ///< For each id, whether the model learns to predict it.
  int64_t special_tokens_in_messages = 0;
  /// The assistant's messages whose tool calls the template does not write.
  int64_t unwritten_tool_calls = 0;
};

struct TemplateSource {
  std::string text;
  std::string tool_use;  ///< If not empty, it is used for the conversations that have tools.
  std::string file;      ///< Where `find_chat_template` found it.
};

/// `files` are a model's, by name. chat_template.jinja, with
/// additional_chat_templates/tool_use.jinja, overrules the chat_template of tokenizer_config.json,
/// which is a string or a list of named ones.
std::optional<TemplateSource> find_chat_template(const std::map<std::string, std::string>& files);

/// Turns conversations into ids and targets. Any thread may use one. Its errors are InputErrors in
/// whole sentences, which start with its name.
class ChatTemplate {
 public:
  struct Options {
    std::string name;               ///< For errors.
    std::vector<int32_t> stop_ids;  ///< The EOS first.
    std::string date;               ///< What the template prints as today, as YYYY-MM-DD.
  };

  /// `tokenizer` must outlive it. Its files give the template `bos_token` and the like.
  ChatTemplate(const TemplateSource& source, const Tokenizer& tokenizer, const Options& options);

  /// The ids are those of Transformers' `apply_chat_template`, and then an EOS if no token closes
  /// the assistant's last turn.
  Encoded encode(const Conversation& conversation, TrainOn train_on) const;
  /// With `add_generation_prompt`.
  std::vector<int32_t> encode_prompt(const Conversation& conversation) const;
  std::string render(const Conversation& conversation, bool add_generation_prompt) const;

  /// The tokens that end an assistant's turn. Generation must stop at them as at the stop ids.
  std::vector<int32_t> end_of_turn_ids() const;
  bool prints_date() const;

 private:
  const Format& format_for(const Conversation& conversation) const;

  std::vector<std::shared_ptr<const Format>> formats_;  ///< The default, and then any for tools.
};

}  // namespace trainer::tokenizer::chat
