#pragma once

// Where each message lies in a rendering, and where the header of an assistant's turn ends.

#include <map>

#include "framework/tokenizer/chat/renderer.h"
#include "framework/tokenizer/chat/token_spans.h"

namespace trainer::tokenizer::chat {

struct Turn {
  /// What the template wrote while its loop was at this message. Empty if it wrote nothing.
  Span written;
  /// From the first to the last byte in `written` that came from the message. Empty if none did.
  Span said;
  /// No loop wrote the message, so `written` is all between the texts of its neighbours.
  bool is_loose = false;
  bool has_details = false;  ///< Whether `said` has more than content and reasoning.
  /// The other message in whose turn some of this one's content lies, if any.
  int32_t host = jinja::kNoMessage;
  bool has_stray_content = false;  ///< Whether some of its content is outside `written`.

  bool is_written() const { return written.end > written.begin; }
  bool has_text() const { return said.end > said.begin; }
};

/// One for each message.
std::vector<Turn> turns_of(const Rendering& rendering);

/// A header is what the generation prompt would have put in its place. That is rendered once for
/// each role that an assistant's turn follows, so the cost does not grow with the square of the
/// turns.
class Headers {
 public:
  Headers(const Renderer& renderer, const Rendering& rendering, const std::vector<Turn>& turns)
      : renderer_(renderer), rendering_(rendering), turns_(turns) {}

  /// Empty if it cannot be told.
  std::optional<size_t> end_of(size_t message);

 private:
  struct Prompt {
    std::string own;   ///< The part that falls in the assistant's own turn.
    std::string tail;  ///< All that follows the text of the message before, if that has any.
  };

  std::optional<Prompt> prompt_for(size_t message) const;
  const std::optional<Prompt>& prompt_after_user();
  size_t end_in_question(size_t message, const Prompt& prompt) const;

  const Renderer& renderer_;
  const Rendering& rendering_;
  const std::vector<Turn>& turns_;
  std::map<std::string, std::optional<Prompt>> prompts_;  ///< By the role before.
};

}  // namespace trainer::tokenizer::chat
