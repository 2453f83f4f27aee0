#include "framework/tokenizer/chat/renderer.h"

#include <algorithm>
#include <exception>

#include "framework/base/error.h"
#include "framework/tokenizer/jinja/json.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/json_access.h"

namespace trainer::tokenizer::chat {
namespace {

using jinja::Value;
using Field = jinja::Source::Field;

/// Far more than a probe needs, so that a template that never ends is not waited for many times.
constexpr int64_t kMaxProbeSteps = 200'000;

Json as_parts(const Json& text) { return Json::array({{{"type", "text"}, {"text", text}}}); }

bool is_list_of_parts(const Json& content) {
  return content.is_array() && std::all_of(content.begin(), content.end(), [](const Json& part) {
           return member(part, "type") == "text" && member(part, "text").is_string();
         });
}

/// Arguments that are a string of JSON become an object, and the reverse.
Json with_arguments_converted(Json calls) {
  for (Json& call : calls) {
    if (!member(call, "function").contains("arguments")) continue;
    Json& arguments = call["function"]["arguments"];
    if (!arguments.is_string()) {
      arguments = jinja::to_json(jinja::value_of(arguments), {}).bytes();
    } else if (Json parsed = parse_or_discard(text_of(arguments)); !parsed.is_discarded()) {
      arguments = std::move(parsed);
    }
  }
  return calls;
}

/// Transformers offers the reasoning under both of the names that templates read.
void add_reasoning_aliases(Value& message) {
  const Value* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (const Value* found = message.find(name)) reasoning = found;
  }
  if (reasoning == nullptr) return;
  jinja::Entries entries{{Value::string("thinking"), *reasoning}};
  for (const auto& [key, value] : message.entries()) assign(entries, key, value);
  assign(entries, Value::string("reasoning_content"), *reasoning);
  message = Value::mapping(std::move(entries));
}

Conversation probe_conversation(Probe probe) {
  const auto says = [](const char* role, const char* content) {
    return Json{{"role", role}, {"content", content}};
  };
  Json messages = Json::array({says("user", "Ask"), says("assistant", "Answer")});
  if (probe == Probe::System) messages.insert(messages.begin(), says("system", "Rule"));
  if (probe == Probe::Reasoning) messages[1]["reasoning_content"] = "Thought";
  if (probe == Probe::ToolCall) {
    messages[1]["content"] = "";
    messages[1]["tool_calls"] = parse_or_discard(
        R"([{"id": "call12345", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}])");
    messages.push_back(says("tool", "Result"));
    messages[2].update({{"name", "f"}, {"tool_call_id", "call12345"}});
  }
  if (probe == Probe::TwoTurns) messages.push_back(says("user", "Again"));
  if (messages.back()["role"] != "assistant") messages.push_back(says("assistant", "Reply"));
  return {.messages = std::move(messages)};
}

}  // namespace

Renderer::Renderer(jinja::Template parsed, jinja::Entries tokens, std::chrono::year_month_day date)
    : template_(std::move(parsed)), tokens_(std::move(tokens)), date_(date) {
  if (!writes_content(Probe::OneTurn, "")) {
    needs_parts_ = true;
    needs_parts_ = writes_content(Probe::OneTurn, "");
  }
  for (const auto& [role, probe] :
       {std::pair{"system", Probe::System}, std::pair{"user", Probe::OneTurn},
        std::pair{"assistant", Probe::OneTurn}, std::pair{"tool", Probe::ToolCall}}) {
    roles_with_parts_.insert(role);
    if (!writes_content(probe, role)) roles_with_parts_.erase(role);
  }
}

/// Whether each message's text comes out, and not the list around it.
bool Renderer::writes_content(Probe probe, std::string_view role_with_parts) const {
  Conversation conversation = probe_conversation(probe);
  std::vector<std::string> contents;
  for (Json& message : conversation.messages) {
    contents.push_back(text_of(message["content"]));
    if (text_of(message["role"]) == role_with_parts) message["content"] = as_parts(contents.back());
  }
  try {
    const jinja::Text text = render(conversation, false, kMaxProbeSteps).text;
    std::vector<std::string> written(contents.size());
    for (const jinja::Run& run : text.runs()) {
      if (run.source.field == Field::Prose)
        written[run.source.message] += text.bytes().substr(run.begin, run.end - run.begin);
    }
    for (size_t at = 0; at < contents.size(); ++at) {
      if (written[at].size() < contents[at].size() || written[at].find('[') != std::string::npos)
        return false;
    }
    return true;
  } catch (const InputError&) {
    return false;
  }
}

Value Renderer::message_value(const Json& message, int32_t index, Repairs repairs) const {
  const Json& role = member(message, "role");
  if (!role.is_string()) reject("A message has no role. Give it one, such as user or assistant.");
  jinja::Entries entries;
  const auto add = [&](const std::string& name, const Json& value, jinja::Source source) {
    entries.emplace_back(Value::string(name), jinja::value_of(value, source));
  };
  const auto add_content = [&](const Json& content) {
    if (content.is_string() && needs_parts_)
      return add("content", as_parts(content), {index, Field::Prose});
    if (!is_list_of_parts(content) || needs_parts_ || roles_with_parts_.contains(text_of(role)))
      return add("content", content, {index, Field::Prose});
    std::string joined;
    for (const Json& part : content) joined += text_of(member(part, "text"));
    add("content", joined, {index, Field::Prose});
  };
  for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    if (name == "role") {
      add(name, value, {});  // A header is the template's text, even where it prints the role.
    } else if (name == "content") {
      add_content(value);
    } else if (name == "tool_calls" && repairs.convert_arguments) {
      add(name, with_arguments_converted(value), {index, Field::Detail});
    } else {
      const bool is_reasoning = name == "thinking" || name.starts_with("reasoning");
      add(name, value, {index, is_reasoning ? Field::Prose : Field::Detail});
    }
  }
  if (repairs.add_content && member(message, "content").is_null()) add_content("");
  Value result = Value::mapping(std::move(entries));
  add_reasoning_aliases(result);
  result.source = {index, Field::Whole};
  return result;
}

Rendering Renderer::render(const Conversation& conversation, bool add_generation_prompt,
                           int64_t max_steps) const {
  Rendering result{.variables = tokens_, .max_steps = max_steps};
  result.variables.emplace_back(Value::string("documents"), Value::none());
  result.variables.emplace_back(Value::string("tools"), jinja::value_of(conversation.tools));
  if (conversation.variables.is_object()) {
    const Value given = jinja::value_of(conversation.variables);
    for (const auto& [name, value] : given.entries()) assign(result.variables, name, value);
  }
  const auto may_be_repaired = [](const Json& message) {
    return message.contains("tool_calls") || !message.contains("content");
  };
  std::exception_ptr first_refusal;
  for (const Repairs repairs :
       {Repairs{}, Repairs{.add_content = true}, Repairs{.convert_arguments = true},
        Repairs{.convert_arguments = true, .add_content = true}}) {
    try {
      result.messages.clear();
      for (const Json& message : conversation.messages) {
        const auto index = static_cast<int32_t>(result.messages.size());
        result.messages.push_back(message_value(message, index, repairs));
      }
      result.text = run(result.messages, result, add_generation_prompt);
      return result;
    } catch (const InputError&) {
      if (std::none_of(conversation.messages.begin(), conversation.messages.end(), may_be_repaired))
        throw;
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  std::rethrow_exception(first_refusal);
}

Rendering Renderer::render_probe(Probe probe) const {
  return render(probe_conversation(probe), false, kMaxProbeSteps);
}

jinja::Text Renderer::render_prompt_for(const Rendering& whole, size_t message) const {
  return run({whole.messages.begin(), whole.messages.begin() + static_cast<ptrdiff_t>(message)},
             whole, true);
}

jinja::Text Renderer::run(jinja::Items messages, const Rendering& context,
                          bool add_generation_prompt) const {
  // The first entry of a name is the one that is found, so a record cannot replace these two.
  jinja::Entries variables{
      {Value::string("messages"), Value::sequence(std::move(messages))},
      {Value::string("add_generation_prompt"), Value::boolean(add_generation_prompt)}};
  variables.insert(variables.end(), context.variables.begin(), context.variables.end());
  return template_.render(Value::mapping(std::move(variables)), date_, context.max_steps);
}

}  // namespace trainer::tokenizer::chat
