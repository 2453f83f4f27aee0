#include "framework/tokenizer/chat/json_access.h"

namespace trainer::tokenizer::chat {

Json parse_or_discard(const std::string& text) {
  bool is_too_deep = false;
  const auto keeps = [&](int depth, Json::parse_event_t, Json&) {
    is_too_deep |= depth > kMaxJsonDepth;
    return !is_too_deep;
  };
  Json value = Json::parse(text, keeps, false);
  if (is_too_deep) value = Json(Json::value_t::discarded);
  return value;
}

}  // namespace trainer::tokenizer::chat
