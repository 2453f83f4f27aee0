#pragma once

#include <cstdint>

namespace trainer::tokenizer::chat {

/// The turns of a conversation that are in the loss.
enum class TrainOn : uint8_t { Assistant, LastAssistant, All };

}  // namespace trainer::tokenizer::chat
