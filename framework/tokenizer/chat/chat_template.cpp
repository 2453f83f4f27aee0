#include "framework/tokenizer/chat/chat_template.h"

#include <algorithm>
#include <cstdio>

#include "framework/base/error.h"
#include "framework/tokenizer/chat/json_access.h"
#include "framework/tokenizer/chat/targets.h"
#include "framework/tokenizer/chat/template_files.h"

namespace trainer::tokenizer::chat {
namespace {

std::chrono::year_month_day date_of(const ChatTemplate::Options& options) {
  int year = 0;
  unsigned month = 0, day = 0;
  const bool is_read = std::sscanf(options.date.c_str(), "%4d-%2u-%2u", &year, &month, &day) == 3;
  const auto date = std::chrono::year(year) / std::chrono::month(month) / std::chrono::day(day);
  if (!is_read || !date.ok() ||
      options.date != fmt::format("{:04}-{:02}-{:02}", year, month, day)) {
    reject("{} cannot be given the date '{:.40}'. Write it as YYYY-MM-DD, such as 2025-01-31.",
           options.name, options.date);
  }
  return date;
}

std::optional<std::vector<bool>> trained_messages(const Conversation& conversation,
                                                  TrainOn train_on) {
  if (train_on == TrainOn::All) return std::nullopt;
  std::vector<bool> is_trained(conversation.messages.size());
  for (size_t at = is_trained.size(); at-- > conversation.first_trained_message;) {
    const Json& message = conversation.messages[at];
    if (member(message, "role") != "assistant") continue;
    is_trained[at] = member(message, "weight") != 0;
    if (train_on == TrainOn::LastAssistant) break;
  }
  return is_trained;
}

}  // namespace

struct ChatTemplate::Parts {
  Options options;
  std::vector<Format> formats;  ///< The default, and then any for tools.

  const Format& format_for(const Conversation& conversation) const {
    return conversation.tools.is_null() ? formats.front() : formats.back();
  }
};

ChatTemplate::ChatTemplate(const TemplateSource& source, const Tokenizer& tokenizer,
                           Options options) {
  auto parts = std::make_shared<Parts>();
  parts->options = std::move(options);
  const Options& given = parts->options;
  const jinja::Entries tokens = token_variables(
      tokenizer, given.stop_ids.empty() ? std::nullopt : std::optional(given.stop_ids[0]));
  const auto add = [&](const std::string& text, const std::string& name) {
    Renderer renderer(jinja::Template(text, name), tokens, date_of(given));
    const bool ends_by_marker = leaves_turns_open(renderer);
    parts->formats.push_back({tokenizer, given, std::move(renderer), ends_by_marker});
  };
  add(source.text, given.name);
  if (!source.tool_use.empty()) add(source.tool_use, given.name + " (tool_use)");
  parts_ = std::move(parts);
}

Encoded ChatTemplate::encode(const Conversation& conversation, TrainOn train_on) const {
  const Format& format = parts_->format_for(conversation);
  return encode_rendering(format, format.renderer.render(conversation, false),
                          trained_messages(conversation, train_on));
}

std::vector<int32_t> ChatTemplate::encode_prompt(const Conversation& conversation) const {
  return parts_->formats.front().tokenizer.encode(render(conversation, true));
}

std::string ChatTemplate::render(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  const Renderer& renderer = parts_->format_for(conversation).renderer;
  return renderer.render(conversation, add_generation_prompt).text.bytes();
}

std::vector<int32_t> ChatTemplate::end_of_turn_ids() const {
  std::vector<int32_t> all;
  for (const Format& format : parts_->formats) {
    for (const int32_t id : find_end_of_turn_ids(format)) {
      if (std::ranges::count(all, id) == 0) all.push_back(id);
    }
  }
  return all;
}

bool ChatTemplate::prints_date() const {
  return std::ranges::any_of(
      parts_->formats, [](const Format& format) { return format.renderer.parsed().reads_date(); });
}

}  // namespace trainer::tokenizer::chat
