#include "framework/data/formats/preferences.h"

#include <algorithm>

#include "framework/base/error.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;

struct Sides {
  Json prompt, chosen, rejected;
};

void take_common_text(Sides& sides) {
  const std::string chosen = sides.chosen;
  const std::string rejected = sides.rejected;
  size_t common = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  const auto is_inside_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (common > 0 && is_inside_character(chosen[common])) --common;
  if (common > 0 && chosen[common - 1] == ' ') --common;  // a space belongs to the next word
  sides = {chosen.substr(0, common), chosen.substr(common), rejected.substr(common)};
}

/// Each side keeps its last message, even if they are the same.
void take_common_messages(Sides& sides) {
  sides.prompt = Json::array();
  while (sides.chosen.size() > 1 && sides.rejected.size() > 1 &&
         sides.chosen[0] == sides.rejected[0]) {
    sides.prompt.push_back(std::move(sides.chosen[0]));
    sides.chosen.erase(0);
    sides.rejected.erase(0);
  }
}

/// An answer may be a list of messages, one message, or the text of one.
Json as_messages(Json value, const char* role) {
  if (value.is_string()) value = Json{{"role", role}, {"content", std::move(value)}};
  return value.is_array() ? value : Json::array({std::move(value)});
}

}  // namespace

std::array<Json, 2> split_preference(const Json& record) {
  const auto field = [&](const char* name) { return record.value(name, Json()); };
  Sides sides{field("prompt"), field("chosen"), field("rejected")};
  if (sides.chosen.is_null() || sides.rejected.is_null()) {
    reject(R"(lacks the "chosen" and "rejected" that train.objective=dpo needs. Name their )"
           "columns with data.fields.chosen and data.fields.rejected, or set train.objective=lm.");
  }
  for (const char* other : {"question", "instruction", "input", "conversations", "messages"}) {
    if (sides.prompt.is_null() && !sides.chosen.is_array() && !field(other).is_null())
      reject(R"(has no "prompt", but a "{0}". If that is its prompt, set data.fields.prompt={0}.)",
             other);
  }
  if (sides.chosen.is_string() && sides.rejected.is_string() && !sides.prompt.is_array()) {
    if (sides.prompt.is_null()) take_common_text(sides);
  } else {
    const Json prompt = std::move(sides.prompt);
    sides = {{}, as_messages(sides.chosen, "assistant"), as_messages(sides.rejected, "assistant")};
    take_common_messages(sides);
    // Whole conversations often come with a string that repeats the user's turn.
    if (prompt.is_array() || (!prompt.is_null() && sides.prompt.empty())) {
      const Json given = as_messages(prompt, "user");
      const bool is_repeated = given.size() <= sides.prompt.size() &&
                               std::equal(given.begin(), given.end(), sides.prompt.begin());
      if (!is_repeated) sides.prompt.insert(sides.prompt.begin(), given.begin(), given.end());
    }
  }
  Json shared = record;
  for (const char* name : {"chosen", "rejected", "messages", "conversations", "text"})
    shared.erase(name);
  shared["prompt"] = std::move(sides.prompt);
  std::array<Json, 2> both{shared, shared};
  both[0]["completion"] = std::move(sides.chosen);
  both[1]["completion"] = std::move(sides.rejected);
  return both;
}

}  // namespace trainer::data
