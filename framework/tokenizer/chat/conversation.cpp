#include "framework/tokenizer/chat/conversation.h"

#include <algorithm>
#include <array>

#include "framework/base/error.h"
#include "framework/tokenizer/json_access.h"

namespace trainer::tokenizer::chat {
namespace {

/// Of a record's lists and objects.
constexpr int kMaxJsonDepth = 64;

/// A role as data sets write it, and as templates know it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 15> kRoles{
    {{"system", "system"},
     {"developer", "developer"},
     {"user", "user"},
     {"human", "user"},
     {"assistant", "assistant"},
     {"gpt", "assistant"},
     {"chatgpt", "assistant"},
     {"model", "assistant"},
     {"function_call", "assistant"},
     {"tool", "tool"},
     {"function", "tool"},
     {"function_response", "tool"},
     {"observation", "tool"},
     {"ipython", "ipython"},
     {"environment", "environment"}}};

bool is_deeper_than(const Json& value, int levels) {
  if (!value.is_structured()) return false;
  return levels == 0 || std::any_of(value.begin(), value.end(), [&](const Json& item) {
           return is_deeper_than(item, levels - 1);
         });
}

bool is_blank(const Json& value) {
  return value.is_null() || (value.is_string() && text_of(value).empty());
}

/// CSV, and many Parquet files, hold lists and objects as strings of JSON.
Json decoded(const Json& value, std::string_view name) {
  if (is_blank(value)) return {};
  if (!value.is_string()) return value;
  Json parsed = parse_or_discard(text_of(value));
  if (parsed.is_discarded()) {
    reject(
        R"(has a string as "{}" that is not JSON, or nests over {} levels. Write it as JSON, with double quotes.)",
        name, kMaxJsonDepth);
  }
  return parsed;
}

/// Parquet gives each object the fields of all the others, as nulls.
Json without_nulls(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) kept.get_ref<Json::object_t&>().emplace_back(key, value);
  }
  return kept;
}

Json message_of(std::string_view role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

Json read_parts(const Json& content) {
  Json parts = Json::array();
  for (const Json& part : content) {
    const Json& type = member(part, "type");
    const Json& text = part.is_string() ? part : member(part, "text");
    const bool is_text =
        type.is_null() || type == "text" || type == "input_text" || type == "output_text";
    if (!is_text || !text.is_string()) {
      reject(
          R"(has a message with a part of type "{:.40}" and no text that can be trained. Only text is supported: remove the part or the record.)",
          type.is_string() ? text_of(type) : "unknown");
    }
    parts.push_back({{"type", "text"}, {"text", text}});
  }
  return parts;
}

/// A bare {name, arguments} gets OpenAI's wrapping.
Json read_calls(Json given) {
  if (!given.is_array()) given = Json::array({std::move(given)});
  Json calls = Json::array();
  for (const Json& call : given) {
    const bool is_bare = member(call, "function").is_null();
    const Json& function = is_bare ? call : member(call, "function");
    if (!member(function, "name").is_string()) {
      reject(
          R"(has a tool call without a name. Write it as {{"type": "function", "function": {{"name": ..., "arguments": ...}}}}.)");
    }
    Json read = is_bare ? Json{{"type", "function"}} : without_nulls(call);
    if (is_bare && member(call, "id").is_string()) read["id"] = member(call, "id");
    read["function"] = without_nulls(function);
    if (is_bare) read["function"].erase("id");
    if (!read["function"].contains("arguments")) read["function"]["arguments"] = Json::object();
    calls.push_back(std::move(read));
  }
  return calls;
}

void rename(Json& message, const std::string& from, const std::string& to) {
  if (message.contains(to) || !message.contains(from)) return;
  Json value = std::move(message[from]);
  message.erase(from);
  message[to] = std::move(value);
}

void read_content(Json& message) {
  const Json& content = member(message, "content");
  if (content.is_string()) return;
  if (content.is_null()) {
    for (const char* other :
         {"tool_calls", "function_calls", "reasoning_content", "thinking", "reasoning"}) {
      if (message.contains(other)) return;
    }
    reject(R"(has a message without "content". Give it some, if only "".)");
  }
  // A tool's result may be any JSON, which some templates write as such.
  const bool is_result = message["role"] == "tool" || message["role"] == "ipython";
  const auto is_part = [](const Json& item) {
    const Json& type = member(item, "type");
    return type == "text" || type == "image" || type == "image_url" || type == "audio";
  };
  if (content.is_array() && (!is_result || std::any_of(content.begin(), content.end(), is_part))) {
    message["content"] = read_parts(content);
  } else if (!is_result) {
    reject(R"(has a message whose "content" is of type {}. Make it a string.)",
           content.type_name());
  }
}

Json read_message(const Json& given) {
  if (!given.is_object()) {
    reject(R"(has a message of type {}. Write each as {{"role": "user", "content": "..."}}.)",
           given.type_name());
  }
  Json message = without_nulls(given);
  rename(message, "from", "role");
  rename(message, "value", "content");
  rename(message, "function_call", "tool_calls");
  if (!member(message, "role").is_string())
    reject(R"(has a message without a role. Give each a "role", such as "user" or "assistant".)");
  const std::string role = text_of(message["role"]);
  const auto* known =
      std::find_if(kRoles.begin(), kRoles.end(), [&](auto names) { return names.first == role; });
  if (known == kRoles.end()) {
    reject(R"(has a message with the unknown role "{:.40}". Use system, user, assistant or tool.)",
           role);
  }
  message["role"] = known->second;
  if (role == "function_call" && !message.contains("tool_calls")) {
    rename(message, "content", "tool_calls");
    message["content"] = "";
  }
  // A template would take an empty list of calls for a turn that calls tools.
  if (Json calls = decoded(member(message, "tool_calls"), "tool_calls"); calls.empty()) {
    message.erase("tool_calls");
  } else {
    message["tool_calls"] = read_calls(std::move(calls));
  }
  read_content(message);
  if (const Json& weight = member(message, "weight"); weight.is_boolean()) {
    message["weight"] = weight.get<bool>() ? 1 : 0;
  } else if (!weight.is_null() && weight != 0 && weight != 1) {
    reject(R"(has a message whose "weight" is not 0 or 1. Use 0 to leave it out of the loss.)");
  }
  return message;
}

class RecordReader {
 public:
  RecordReader(const Json& record, std::vector<std::string>& used) : record_(record), used_(used) {}

  std::optional<Conversation> read() && {
    if (peek("text").is_string() || (peek("prompt").is_string() && peek("completion").is_string()))
      return std::nullopt;
    if (!is_blank(peek("messages"))) {
      add_list("messages");
    } else if (!is_blank(peek("conversations"))) {
      add_list("conversations");
    } else if (peek("prompt").is_array() || peek("completion").is_array()) {
      add_list_or_text("prompt", "user");
      out_.first_trained_message = out_.messages.size();
      if (!peek("completion").is_null()) add_list_or_text("completion", "assistant");
    } else if (!peek("instruction").is_null()) {
      add_alpaca();
    } else {
      return std::nullopt;
    }
    add_system();
    add_tools_and_variables();
    return std::move(out_);
  }

 private:
  const Json& peek(const std::string& name) const { return member(record_, name); }

  const Json& take(const std::string& name) {
    if (record_.contains(name) && std::count(used_.begin(), used_.end(), name) == 0)
      used_.push_back(name);
    if (is_deeper_than(peek(name), kMaxJsonDepth))
      reject(R"(has a "{}" that nests over {} levels. Flatten it.)", name, kMaxJsonDepth);
    return peek(name);
  }

  std::string take_text(const std::string& name) {
    const Json& value = take(name);
    if (!value.is_string() && !value.is_null())
      reject(R"(has a value of type {} as "{}". Make it a string.)", value.type_name(), name);
    return value.is_null() ? "" : text_of(value);
  }

  void add_list(const std::string& name) {
    const Json list = decoded(take(name), name);
    if (!list.is_array() || list.empty()) {
      reject(
          R"(has no list of messages as "{}". Write [{{"role": "user", "content": "..."}}, ...].)",
          name);
    }
    for (const Json& message : list) out_.messages.push_back(read_message(message));
  }

  void add_list_or_text(const std::string& name, std::string_view role) {
    if (!peek(name).is_string()) return add_list(name);
    out_.messages.push_back(message_of(role, take(name)));
  }

  void add_alpaca() {
    for (const Json& pair : decoded(take("history"), "history")) {
      if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
        reject(R"(has a "history" of another shape. Write [["question", "answer"], ...].)");
      out_.messages.push_back(message_of("user", pair[0]));
      out_.messages.push_back(message_of("assistant", pair[1]));
    }
    if (peek("output").is_null())
      reject(
          R"(has an "instruction" but no "output". Add one, or name its column in data.fields.)");
    std::string question = take_text("instruction");
    if (const std::string input = take_text("input"); !input.empty())
      question += (question.empty() ? "" : "\n") + input;
    out_.messages.push_back(message_of("user", question));
    out_.messages.push_back(message_of("assistant", take_text("output")));
  }

  /// A system message among the others overrules the field.
  void add_system() {
    if (out_.messages[0]["role"] == "system") return;
    std::string system;
    for (const char* name : {"system", "system_prompt", "system_message"}) {
      if (system.empty()) system = take_text(name);
    }
    if (system.empty()) return;
    out_.messages.insert(out_.messages.begin(), message_of("system", system));
    if (out_.first_trained_message > 0) ++out_.first_trained_message;
  }

  void add_tools_and_variables() {
    const Json tools = decoded(take("tools"), "tools");
    for (const Json& given : tools.is_array() ? tools : Json::array({tools})) {
      Json tool = decoded(given, "tools");
      if (tool.is_null()) continue;
      if (!tool.is_object())
        reject(R"(has "tools" of another shape. Make it a list of JSON schemas of functions.)");
      out_.tools.push_back(std::move(tool));
    }
    const Json variables = decoded(take("chat_template_kwargs"), "chat_template_kwargs");
    if (variables.is_null()) return;
    if (!variables.is_object()) {
      reject(
          R"(has "chat_template_kwargs" of another shape. Make it an object, such as {{"enable_thinking": false}}.)");
    }
    out_.variables = without_nulls(variables);
  }

  const Json& record_;
  std::vector<std::string>& used_;
  Conversation out_;
};

}  // namespace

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

std::optional<Conversation> conversation_in(const Json& record, std::vector<std::string>& used) {
  return RecordReader(record, used).read();
}

}  // namespace trainer::tokenizer::chat
