#include "framework/data/text/chat_format.h"

#include <fmt/ranges.h>

#include "framework/base/error.h"
#include "framework/data/text/text_tokens.h"
#include "framework/io/text_reader.h"

namespace trainer::data {

namespace chat = tokenizer::chat;

ChatFormat::ChatFormat(const Options& options, const tokenizer::Tokenizer& tokenizer,
                       std::string_view need)
    : train_on_(options.train_on), stop_ids_(stop_ids_of(tokenizer, options.generation_stop_ids)) {
  tokenizer::TokenizerFiles files = options.model_files;
  files.merge(tokenizer.files());
  const std::optional<chat::TemplateSource> source = chat::find_chat_template(files);
  if (!source) {
    reject(
        "{}, but the tokenizer has no chat template, as a base model's often has not. Use the "
        "model's instruct edition, or name a Jinja file in data.chat_template. A plain one is "
        "shipped: 'data.chat_template=${{conf_dir:}}/plain_chat.jinja'",
        need);
  }
  if (const auto closer = closing_id(tokenizer, options); stop_ids_.empty() && closer)
    stop_ids_ = {*closer};
  const std::string date = options.chat_date.value_or(options.today);
  const std::string name = options.chat_template == "auto" ? "the chat template in " + source->file
                                                           : options.chat_template;
  template_ = std::make_unique<chat::ChatTemplate>(
      *source, tokenizer, chat::ChatTemplate::Options{name, stop_ids_, date});
  if (template_->prints_date()) date_ = date;
  end_of_turn_ids_ = template_->end_of_turn_ids();
  for (const int32_t id : end_of_turn_ids_) {
    if (std::ranges::count(stop_ids_, id) == 0) stop_ids_.push_back(id);
  }
  identity_ = fmt::format("{} {} {} {}{}", static_cast<int>(train_on_), date_.value_or(""),
                          source->text.size(), source->text, source->tool_use);
}

void use_chat_template(Options& options, const std::string& text) {
  std::erase_if(options.model_files,
                [](const auto& file) { return file.first.ends_with(".jinja"); });
  options.model_files[kChatTemplateFile] = text;
}

std::string read_chat_template(const std::filesystem::path& file) {
  constexpr int64_t kMaxBytes = 1 << 20;
  std::string text;
  try {
    for (TextReader reader(file, kMaxBytes); reader.append_to(text);) {
      if (std::ssize(text) > kMaxBytes) reject("{} is larger than 1 MiB.", file.string());
    }
  } catch (const InputError& error) {
    reject("data.chat_template: {} Name a Jinja file, or set it to auto.", error.what());
  }
  if (text.find('{') == std::string::npos)
    reject("data.chat_template: {} is no Jinja template. Name one, or set it to auto.",
           file.string());
  return text;
}

}  // namespace trainer::data
