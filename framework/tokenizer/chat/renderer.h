#pragma once

// Gives a conversation to a template in the form that the template takes.

#include <set>

#include "framework/tokenizer/chat/conversation.h"
#include "framework/tokenizer/jinja/template.h"

namespace trainer::tokenizer::chat {

/// A conversation as the template saw it, and what it wrote.
struct Rendering {
  jinja::Items messages;
  jinja::Entries variables;  ///< All but the messages and add_generation_prompt.
  jinja::Text text;
  int64_t max_steps = jinja::kMaxSteps;

  const std::string& role(size_t message) const { return messages[message].find("role")->bytes(); }
  bool is_assistant(size_t message) const { return role(message) == "assistant"; }
};

/// Short conversations that show how a template behaves.
enum class Probe : uint8_t { OneTurn, System, TwoTurns, Reasoning, ToolCall };

class Renderer {
 public:
  /// `tokens` are the variables such as `bos_token`.
  Renderer(jinja::Template parsed, jinja::Entries tokens, std::chrono::year_month_day date);

  Rendering render(const Conversation& conversation, bool add_generation_prompt,
                   int64_t max_steps = jinja::kMaxSteps) const;
  Rendering render_probe(Probe probe) const;
  /// The messages of `whole` before `message`, with the generation prompt.
  jinja::Text render_prompt_for(const Rendering& whole, size_t message) const;

  const jinja::Template& parsed() const { return template_; }

 private:
  /// Ways to rewrite tool calls for a template that refuses them as they are.
  struct Repairs {
    bool convert_arguments = false, add_content = false;
  };

  jinja::Value message_value(const Json& message, int32_t index, Repairs repairs) const;
  jinja::Text run(jinja::Items messages, const Rendering& context,
                  bool add_generation_prompt) const;
  bool writes_content(Probe probe, std::string_view role_with_parts) const;

  jinja::Template template_;
  jinja::Entries tokens_;
  std::chrono::year_month_day date_;
  /// Whether content must be a list of parts, and the roles for which it may be.
  bool needs_parts_ = false;
  std::set<std::string, std::less<>> roles_with_parts_;
};

}  // namespace trainer::tokenizer::chat
