// The trainer's side of compare_chat_templates.py. Each line of its input is a job in JSON, with
// "files" (a tokenizer's, and the template), "stop_ids", "date" and "records". Each line of its
// output is that job's result.

#include <iostream>

#include "framework/base/error.h"
#include "framework/tokenizer/chat/chat_template.h"

namespace trainer::tokenizer::chat {
namespace {

using Json = nlohmann::ordered_json;

Json result_of(const ChatTemplate& chat, const Json& record) {
  try {
    std::vector<std::string> used;
    const Conversation conversation = conversation_in(record, used).value();
    if (record.contains("add_generation_prompt"))
      return {{"ids", chat.encode_prompt(conversation)}};
    const Encoded encoded = chat.encode(conversation, TrainOn::Assistant);
    return {{"text", chat.render(conversation, false)},
            {"ids", encoded.ids},
            {"is_target", encoded.is_target}};
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

Json run(const Json& job) {
  try {
    const auto files = job.at("files").get<TokenizerFiles>();
    const auto tokenizer = Tokenizer::from_files(files, "the job");
    const ChatTemplate chat(find_chat_template(files).value(), *tokenizer,
                            {job.at("name"), job.at("stop_ids"), job.at("date")});
    Json results = Json::array();
    for (const Json& record : job.at("records")) results.push_back(result_of(chat, record));
    return {{"results", results}, {"end_of_turn_ids", chat.end_of_turn_ids()}};
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace trainer::tokenizer::chat

int main() {
  namespace chat = trainer::tokenizer::chat;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << chat::run(chat::Json::parse(line)).dump() << '\n' << std::flush;
}
