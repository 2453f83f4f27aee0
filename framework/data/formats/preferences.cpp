#include "framework/data/formats/preferences.h"

#include <algorithm>

#include "framework/base/error.h"
#include "framework/io/utf8.h"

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
  while (common > 0 && !starts_code_point(chosen[common])) --common;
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

/// Puts a record's prompt with the messages that its answers begin with, unless they repeat it, as
/// whole conversations do.
void add_prompt(const Json& prompt, Json& common) {
  if (prompt.is_array()) {
    const bool is_repeated =
        prompt.size() <= common.size() && std::equal(prompt.begin(), prompt.end(), common.begin());
    if (!is_repeated) common.insert(common.begin(), prompt.begin(), prompt.end());
    return;
  }
  const auto is_system = [](const Json& message) {
    return message.is_object() && message.value("role", Json()) == "system";
  };
  if (!prompt.is_null() && std::all_of(common.begin(), common.end(), is_system))
    common.push_back(as_messages(prompt, "user")[0]);
}

}  // namespace

std::array<Json, 2> split_preference(const Json& record) {
  const auto field = [&](const char* name) { return record.value(name, Json()); };
  Sides sides{field("prompt"), field("chosen"), field("rejected")};
  if (sides.chosen.is_null() || sides.rejected.is_null()) {
    reject(R"(lacks the "chosen" and "rejected" that train.objective=dpo needs. Name their )"
           "columns with data.fields.chosen and data.fields.rejected, or set train.objective=lm.");
  }
  const auto require_prompt = [&](bool is_found) {
    for (const char* other :
         {"question", "instruction", "query", "input", "conversations", "messages"}) {
      if (!field(other).is_null() && (!is_found || !sides.chosen.is_array()))
        reject(
            R"(has no "prompt", but a "{0}". If that is its prompt, set data.fields.prompt={0}.)",
            other);
    }
    if (!is_found)
      reject(
          R"(has no "prompt", and its answers do not begin alike. Name its column in data.fields.prompt.)");
  };
  if (sides.chosen.is_string() && sides.rejected.is_string() && !sides.prompt.is_array()) {
    if (sides.prompt.is_null()) {
      take_common_text(sides);
      require_prompt(!sides.prompt.get_ref<const std::string&>().empty());
    }
  } else {
    const Json prompt = std::move(sides.prompt);
    sides = {{}, as_messages(sides.chosen, "assistant"), as_messages(sides.rejected, "assistant")};
    take_common_messages(sides);
    add_prompt(prompt, sides.prompt);
    if (prompt.is_null()) require_prompt(!sides.prompt.empty());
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
