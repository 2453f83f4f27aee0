#pragma once

// Which tokens of a rendering the assistant would have generated.

#include "framework/tokenizer/chat/chat_template.h"
#include "framework/tokenizer/chat/renderer.h"

namespace trainer::tokenizer::chat {

/// A template with its tokenizer, and what is known of how it ends a turn.
struct Format {
  const Tokenizer& tokenizer;
  ChatTemplate::Options options;
  Renderer renderer;
  /// It closes no turn, so each is ended by the marker of the next role.
  bool ends_by_marker = false;
};

/// What `Format::ends_by_marker` should be.
bool leaves_turns_open(const Renderer& renderer);

/// `is_trained` has an entry for each message. Without it, every token is a target.
Encoded encode_rendering(const Format& format, const Rendering& rendering,
                         const std::optional<std::vector<bool>>& is_trained);

/// The added tokens that end the assistant's turns in short conversations.
std::vector<int32_t> find_end_of_turn_ids(const Format& format);

}  // namespace trainer::tokenizer::chat
