// Any bytes, as a chat template and then, after a zero byte, a record in JSON, are either refused
// as bad input or give ids that spell the rendered text, with one flag for each.

#include <algorithm>
#include <cstdlib>

#include "framework/base/error.h"
#include "framework/tokenizer/chat/chat_template.h"
#include "framework/tokenizer/simple_tokenizers.h"

namespace trainer::tokenizer::chat {
namespace {

constexpr std::string_view kUsualRecord = R"({"tools": [{"name": "f"}], "messages": [
  {"role": "system", "content": "s"}, {"role": "user", "content": " \u00e9\n"},
  {"role": "assistant", "reasoning": "r", "tool_calls": [{"name": "f", "arguments": {"x": 1.5}}]},
  {"role": "tool", "content": ""}, {"role": "assistant", "content": "a;"}]})";

void check(std::string_view input) {
  const std::string_view source = input.substr(0, input.find('\0'));
  const std::string record(source.size() < input.size() ? input.substr(source.size() + 1)
                                                        : kUsualRecord);
  const ByteTokenizer bytes;
  try {
    std::vector<std::string> used;
    const std::optional<Conversation> conversation =
        conversation_in(parse_or_discard(record), used);
    if (!conversation) return;
    const ChatTemplate chat({std::string(source)}, bytes, {"input", {';'}, "2024-02-29"});
    const Encoded encoded = chat.encode(*conversation, TrainOn::Assistant);
    const std::string text = chat.render(*conversation, false), spelled = bytes.decode(encoded.ids);
    if (encoded.is_target.size() != encoded.ids.size() ||
        (spelled != text && spelled != text + ';'))
      std::abort();
    chat.end_of_turn_ids();
  } catch (const InputError&) {
    return;
  }
}

}  // namespace
}  // namespace trainer::tokenizer::chat

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  trainer::tokenizer::chat::check({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
