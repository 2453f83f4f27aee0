#include "framework/tokenizer/chat/conversation.h"

#include "framework/base/error.h"
#include "tests/support/support.h"

namespace trainer::tokenizer::chat {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string>;

Conversation read(const std::string& record, Names* used = nullptr) {
  Names names;
  return conversation_in(Json::parse(record), used != nullptr ? *used : names).value();
}

/// "role:content|" for each message.
std::string outline(const Conversation& conversation) {
  std::string text;
  for (const Json& message : conversation.messages)
    text += message["role"].get<std::string>() + ":" + message["content"].get<std::string>() + "|";
  return text;
}

TEST_CASE("conversation: each shape of record") {
  for (
      const char* record :
      {R"({"system": "S", "messages": [{"role": "user", "content": "Q\nI"}, {"role": "assistant", "content": "A"}]})",
       R"({"system": "S", "prompt": "other", "messages": "[{\"role\": \"user\", \"content\": \"Q\\nI\"}, {\"role\": \"assistant\", \"content\": \"A\"}]"})",
       R"({"conversations": [{"from": "system", "value": "S"}, {"from": "human", "value": "Q\nI"}, {"from": "gpt", "value": "A"}]})",
       R"({"system": "S", "instruction": "Q", "input": "I", "output": "A", "text": null})",
       R"({"system": "S", "instruction": "Q\nI", "input": "", "output": "A", "history": []})",
       R"({"system": "S", "prompt": [{"role": "user", "content": "Q\nI"}], "completion": "A"})"}) {
    CAPTURE(record);
    CHECK(outline(read(record)) == "system:S|user:Q\nI|assistant:A|");
  }
  Names used;
  CHECK(outline(read(R"({"id": 1, "history": [["a", "b"]], "instruction": "c", "output": "d"})",
                     &used)) == "user:a|assistant:b|user:c|assistant:d|");
  CHECK(used == Names{"history", "instruction", "output"});
  CHECK(
      read(
          R"({"system": "S", "prompt": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
                 "completion": [{"role": "assistant", "content": "c"}]})")
          .first_trained_message == 3);
}

TEST_CASE("conversation: text, and a prompt with a completion, overrule other fields") {
  for (const char* record :
       {R"({"text": "a", "instruction": "b", "output": "c"})",
        R"({"prompt": "a", "completion": "b", "messages": [1]})", R"({"question": "a"})", "[]"}) {
    Names used;
    CHECK_FALSE(conversation_in(Json::parse(record), used));
    CHECK(used.empty());
  }
}

TEST_CASE("conversation: tools, calls and nulls") {
  const Conversation parquet = read(R"({"tools": "[{\"name\": \"f\"}]",
      "chat_template_kwargs": {"enable_thinking": false, "other": null}, "messages": [
      {"role": "user", "content": [{"type": "text", "text": "a", "image": null}], "tool_calls": []},
      {"role": "assistant", "content": null, "name": null, "tool_calls": [
        {"id": null, "type": "function", "function": {"name": "f", "arguments": {"x": null}}}]}]})");
  CHECK(parquet.tools.dump() == R"([{"name":"f"}])");
  CHECK(parquet.variables.dump() == R"({"enable_thinking":false})");
  CHECK(parquet.messages[0].dump() == R"({"role":"user","content":[{"type":"text","text":"a"}]})");
  const std::string calls =
      R"([{"type":"function","function":{"name":"f","arguments":{"x":null}}}])";
  CHECK(parquet.messages[1].dump() == R"({"role":"assistant","tool_calls":)" + calls + "}");

  const Conversation shared = read(R"({"tools": "", "conversations": [
      {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": null}}"},
      {"from": "observation", "value": "3"}]})");
  CHECK(outline(shared) == "assistant:|tool:3|");
  CHECK(shared.messages[0]["tool_calls"].dump() == calls);
  CHECK(shared.tools.is_null());
}

TEST_CASE("conversation: a bad record is refused, by its field") {
  const std::string deep = std::string(9999, '[') + std::string(9999, ']');
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"messages": [{"content": "a"}]})", "role"},
      {R"({"messages": [{"role": "narrator", "content": "a"}]})", "narrator"},
      {R"({"messages": [{"role": "user"}]})", "content"},
      {R"({"messages": [{"role": "user", "content": 3}]})", "number"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})", "image_url"},
      {R"({"messages": [{"role": "assistant", "content": "", "weight": 0.5}]})", "weight"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})", "name"},
      {R"({"messages": ["a"]})", "string"},
      {R"({"messages": []})", "messages"},
      {R"({"messages": "[{'role': 'user'}]"})", "JSON"},
      {R"({"messages": )" + deep + "}", "64"},
      {R"({"messages": ")" + deep + R"("})", "64"},
      {R"({"instruction": "a"})", "output"},
      {R"({"instruction": "a", "output": "b", "history": [["c"]]})", "history"},
      {R"({"instruction": "a", "output": "b", "tools": [1]})", "tools"}};
  for (const auto& bad : cases) {
    const std::string message = testing::message_of<InputError>([&] { read(bad.first); });
    CHECK(message.starts_with("has "));
    testing::check_mentions(message, {bad.second});
  }
}

}  // namespace
}  // namespace trainer::tokenizer::chat
