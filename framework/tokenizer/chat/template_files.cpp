// What a model's files say about its chat template.

#include "framework/tokenizer/chat/template_files.h"

#include "framework/base/error.h"
#include "framework/base/text.h"
#include "framework/tokenizer/chat/chat_template.h"
#include "framework/tokenizer/chat/json_access.h"

namespace trainer::tokenizer::chat {
namespace {

/// An absent file is an empty object.
Json object_in(const TokenizerFiles& files, const std::string& name) {
  if (!files.contains(name)) return Json::object();
  Json object = parse_or_discard(files.at(name));
  if (!object.is_object()) reject("{} is not a JSON object. Replace it with a sound copy.", name);
  return object;
}

}  // namespace

std::optional<TemplateSource> find_chat_template(const std::map<std::string, std::string>& files) {
  TemplateSource source{.file = "chat_template.jinja"};
  if (files.contains(source.file)) {
    source.text = without_byte_order_mark(files.at(source.file));
    const auto tool_use = files.find("additional_chat_templates/tool_use.jinja");
    if (tool_use != files.end()) source.tool_use = tool_use->second;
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

jinja::Entries token_variables(const Tokenizer& tokenizer, std::optional<int32_t> eos) {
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
  if (member(config, "eos_token").is_null() && eos)
    config["eos_token"] = tokenizer.decode_next(*eos);

  jinja::Entries variables;
  for (const auto& [name, token] : config.get_ref<const Json::object_t&>()) {
    const Json& content = token.is_object() ? member(token, "content") : token;
    if (name.ends_with("_token") && content.is_string())
      variables.emplace_back(jinja::Value::string(name), jinja::Value::string(text_of(content)));
  }
  return variables;
}

}  // namespace trainer::tokenizer::chat
