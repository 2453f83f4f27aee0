#include "framework/tokenizer/chat/chat_template.h"

#include <algorithm>
#include <cstdio>

#include "framework/base/error.h"
#include "framework/base/text.h"
#include "framework/tokenizer/chat/targets.h"
#include "framework/tokenizer/json_access.h"

namespace trainer::tokenizer::chat {
namespace {

/// An absent file is an empty object.
Json object_in(const TokenizerFiles& files, const std::string& name) {
  if (!files.contains(name)) return Json::object();
  Json object = parse_or_discard(files.at(name));
  if (!object.is_object()) reject("{} is not a JSON object. Replace it with a sound copy.", name);
  return object;
}

/// The variables such as `bos_token` that a tokenizer's files give its template. The first stop id
/// stands in where they name no eos_token.
jinja::Entries token_variables(const Tokenizer& tokenizer, std::span<const int32_t> stop_ids) {
  const TokenizerFiles files = tokenizer.files();
  Json config = object_in(files, "tokenizer_config.json");
  // Transformers reads the older file only if the newer does not list the added tokens.
  if (!config.contains("added_tokens_decoder"))
    config.update(object_in(files, "special_tokens_map.json"));
  if (const Json extra = member(config, "extra_special_tokens"); extra.is_object())
    config.update(extra);
  // A tokenizer's class has defaults for these two, which are the model's own.
  const Json bos = member(object_in(files, "config.json"), "bos_token_id");
  if (!config.contains("bos_token") && bos.is_number_integer())
    config["bos_token"] = tokenizer.decode_next(bos.get<int32_t>());
  if (member(config, "eos_token").is_null() && !stop_ids.empty())
    config["eos_token"] = tokenizer.decode_next(stop_ids[0]);

  jinja::Entries variables;
  for (const auto& [name, token] : config.get_ref<const Json::object_t&>()) {
    const Json& content = token.is_object() ? member(token, "content") : token;
    if (name.ends_with("_token") && content.is_string())
      variables.emplace_back(jinja::Value::string(name), jinja::Value::string(text_of(content)));
  }
  return variables;
}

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

std::optional<TemplateSource> find_chat_template(const std::map<std::string, std::string>& files) {
  TemplateSource source{.file = "chat_template.jinja"};
  if (files.contains(source.file)) {
    source.text = without_byte_order_mark(files.at(source.file));
    const auto tool_use = files.find("additional_chat_templates/tool_use.jinja");
    if (tool_use != files.end()) source.tool_use = without_byte_order_mark(tool_use->second);
    return source;
  }
  source.file = "tokenizer_config.json";
  const Json config = object_in(files, source.file);
  const Json& given = member(config, "chat_template");
  if (given.is_null()) return std::nullopt;
  if (given.is_string()) source.text = text_of(given);
  for (const Json& named : given) {
    const Json& text = member(named, "template");
    if (!text.is_string()) continue;
    if (member(named, "name") == "default") source.text = text_of(text);
    if (member(named, "name") == "tool_use") source.tool_use = text_of(text);
  }
  if (!source.text.empty()) return source;
  if (given.is_string()) return std::nullopt;
  reject(R"(The chat_template of {} has no template named "default". Give one of them that name.)",
         source.file);
}

ChatTemplate::ChatTemplate(const TemplateSource& source, const Tokenizer& tokenizer,
                           const Options& options) {
  const jinja::Entries tokens = token_variables(tokenizer, options.stop_ids);
  const auto add = [&](const std::string& text, const std::string& name) {
    Renderer renderer(jinja::Template(text, name), tokens, date_of(options));
    const bool ends_by_marker = leaves_turns_open(renderer);
    formats_.push_back(
        std::make_shared<Format>(Format{tokenizer, options, std::move(renderer), ends_by_marker}));
  };
  add(source.text, options.name);
  if (!source.tool_use.empty()) add(source.tool_use, options.name + " (tool_use)");
}

const Format& ChatTemplate::format_for(const Conversation& conversation) const {
  return conversation.tools.is_null() ? *formats_.front() : *formats_.back();
}

Encoded ChatTemplate::encode(const Conversation& conversation, TrainOn train_on) const {
  const Format& format = format_for(conversation);
  return encode_rendering(format, format.renderer.render(conversation, false),
                          trained_messages(conversation, train_on));
}

std::vector<int32_t> ChatTemplate::encode_prompt(const Conversation& conversation) const {
  return formats_.front()->tokenizer.encode(render(conversation, true));
}

std::string ChatTemplate::render(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  const Renderer& renderer = format_for(conversation).renderer;
  return renderer.render(conversation, add_generation_prompt).text.bytes();
}

std::vector<int32_t> ChatTemplate::end_of_turn_ids() const {
  std::vector<int32_t> all;
  for (const auto& format : formats_) {
    for (const int32_t id : find_end_of_turn_ids(*format)) {
      if (std::ranges::count(all, id) == 0) all.push_back(id);
    }
  }
  return all;
}

bool ChatTemplate::prints_date() const {
  return std::ranges::any_of(
      formats_, [](const auto& format) { return format->renderer.parsed().reads_date(); });
}

}  // namespace trainer::tokenizer::chat
