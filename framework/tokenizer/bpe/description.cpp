#include "framework/tokenizer/bpe/description.h"

#include <charconv>

#include "framework/base/error.h"
#include "framework/base/json.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/bpe/alphabet.h"
#include "framework/tokenizer/bpe/declared_tokens.h"

namespace trainer::tokenizer::bpe {
namespace {

/// What ByteLevel splits on, unless it is told not to.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

const Json::array_t& items_of(const Json& value) { return value.get_ref<const Json::array_t&>(); }

const std::string& filled_text(const Json& object, const std::string& key) {
  const std::string& text = text_of(object.at(key));
  if (text.empty()) reject("a '{}' is empty", key);
  return text;
}

[[noreturn]] void refuse(const std::string& what) { reject("{} is not implemented", what); }

using Visitor = std::function<void(const std::string& type, const Json& step)>;

/// Visits a component or, if it is a Sequence, those in its `list`.
void for_each_step(const Json& component, const std::string& list, const Visitor& visit) {
  constexpr int kMaxSteps = 64;
  if (component.is_null()) return;
  std::vector<const Json*> pending{&component};
  for (int steps = 0; !pending.empty(); ++steps) {
    if (steps == kMaxSteps) refuse(fmt::format("a Sequence of {} steps or more", kMaxSteps));
    const Json& step = *pending.back();
    pending.pop_back();
    if (const std::string& type = text_of(step.at("type")); type != "Sequence") {
      visit(type, step);
      continue;
    }
    const Json::array_t& inner = items_of(step.at(list));
    for (size_t left = inner.size(); left > 0; --left) pending.push_back(&inner[left - 1]);
  }
}

Normalizer replacer(const std::string& from, const std::string& to) {
  return [from, to](std::string_view text) { return replace_all(text, from, to); };
}

/// `growth` is how many times longer the steps so far can make a text.
Normalizer read_replace(const Json& step, size_t& growth) {
  constexpr size_t kMaxGrowth = 64;
  if (!step.at("pattern").contains("String")) refuse("Replace with a Regex");
  const std::string& from = filled_text(step.at("pattern"), "String");
  const std::string& to = text_of(step.at("content"));
  growth *= std::max<size_t>((to.size() + from.size() - 1) / from.size(), 1);
  if (growth > kMaxGrowth)
    refuse(fmt::format("Replace that can make a text over {} times as long", kMaxGrowth));
  return replacer(from, to);
}

const std::string& read_mark(const Json& metaspace) {
  const std::string& mark = filled_text(metaspace, "replacement");
  if (std::ranges::count_if(mark, starts_code_point) > 1)
    reject("the replacement '{}' is not one character", mark);
  return mark;
}

Normalizer read_normalizer(const std::string& type, const Json& step, size_t& growth) {
  static const std::map<std::string, NormalForm> forms{{"NFC", NormalForm::Nfc},
                                                       {"NFD", NormalForm::Nfd},
                                                       {"NFKC", NormalForm::Nfkc},
                                                       {"NFKD", NormalForm::Nfkd}};
  if (forms.contains(type)) return std::bind_front(normalized, forms.at(type));
  if (type == "Replace") return read_replace(step, growth);
  if (type != "Prepend") refuse("the normalizer " + type);
  return [prefix = text_of(step.at("prepend"))](std::string_view text) {
    return prefix + std::string(text);
  };
}

Prepend read_prepend(const Json& step) {
  if (!step.value("add_prefix_space", true)) return Prepend::Never;
  const std::string scheme = step.value("prepend_scheme", "always");
  if (scheme == "always") return Prepend::Always;
  if (scheme == "first") return Prepend::First;
  if (scheme != "never") refuse("the prepend_scheme " + scheme);
  return Prepend::Never;
}

Splitter read_split(const Json& step) {
  const std::string& behavior = text_of(step.at("behavior"));
  if (behavior == "MergedWithPrevious" && !step.value("invert", false) &&
      step.at("pattern").contains("String")) {
    const std::string& mark = text_of(step.at("pattern").at("String"));
    if (mark.empty()) refuse("Split on an empty String");
    return split_after(mark);
  }
  const bool keeps_matches = behavior == "Removed" && step.value("invert", false);
  if (behavior != "Isolated" && !keeps_matches) refuse("Split with the behavior " + behavior);
  if (!step.at("pattern").contains("Regex")) refuse("Split on a String");
  return split_on(Pattern(text_of(step.at("pattern").at("Regex"))),
                  keeps_matches ? Gaps::Drop : Gaps::Keep);
}

void read_pre_tokenizer(const std::string& type, const Json& step, Description& out) {
  if (out.byte_level) refuse(fmt::format("the pre_tokenizer {} after ByteLevel", type));
  if (type == "ByteLevel") {
    out.byte_level = true;
    if (step.at("add_prefix_space").get<bool>()) out.splitters.emplace_back(add_prefix_space);
    if (step.value("use_regex", true)) {
      out.splitters.push_back(split_on(Pattern(kGpt2Pattern), Gaps::Keep));
    }
  } else if (type == "Split") {
    out.splitters.push_back(read_split(step));
  } else if (type == "Digits") {
    const bool singly = step.at("individual_digits");
    out.splitters.push_back(split_on(Pattern(singly ? "\\p{N}" : "\\p{N}+"), Gaps::Keep));
  } else if (type == "Metaspace") {
    out.splitters.push_back(
        metaspace(read_mark(step), read_prepend(step), step.value("split", true)));
  } else {
    refuse("the pre_tokenizer " + type);
  }
}

std::string decode_byte_level(std::string_view token) {
  return bytes_spelled_by(token).value_or(std::string(token));
}

std::string decode_fallback(std::string_view token) {
  uint8_t byte = 0;
  if (token.size() == 6) std::from_chars(&token[3], &token[5], byte, 16);
  const bool is_byte = token.size() == 6 && token == fallback_token(byte);
  return is_byte ? std::string(1, static_cast<char>(byte)) : std::string(token);
}

void read_decoders(const Json& decoder, Description& out) {
  if (decoder.is_null() && out.byte_level) out.decoders.emplace_back(decode_byte_level);
  bool fused = false;
  size_t growth = 1;
  for_each_step(decoder, "decoders", [&](const std::string& type, const Json& step) {
    if (type == "ByteLevel" && out.decoders.empty()) {
      out.decoders.emplace_back(decode_byte_level);
    } else if (type == "ByteFallback") {
      out.decoders.emplace_back(decode_fallback);
    } else if (type == "Replace") {
      out.decoders.push_back(read_replace(step, growth));
    } else if (type == "Metaspace") {
      out.decoders.push_back(replacer(read_mark(step), " "));
      out.strips_first_space = read_prepend(step) != Prepend::Never;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && step.at("content") == " " && step.at("start") == 1 &&
               step.at("stop") == 0) {
      out.strips_first_space = true;
    } else {
      refuse(fmt::format("the decoder {}, as it is used here,", type));
    }
  });
}

bool is_id_below(const Json& id, int64_t limit) {
  return id.is_number_unsigned() && id.get<uint64_t>() < static_cast<uint64_t>(limit);
}

void read_vocabulary(const Json& vocabulary, Description& out) {
  std::vector<bool> taken;
  out.vocabulary.reserve(vocabulary.size());
  for (const auto& [token, number] : vocabulary.get_ref<const Json::object_t&>()) {
    if (!is_id_below(number, Description::kMaxTokens)) {
      reject("the id of '{}' is not a whole number below {}", token, Description::kMaxTokens);
    }
    const int32_t id = number;
    out.size = std::max(out.size, id + 1);
    taken.resize(out.size);
    if (taken[id]) reject("two tokens have the id {}", id);
    taken[id] = true;
    out.vocabulary.emplace(token, id);
  }
  if (out.size == 0) reject("the vocabulary is empty");
}

void read_model(const Json& model, Description& out) {
  // The oldest files name no type, and then only BPE has merges.
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") refuse("the model " + type);
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    const bool is_empty = value.is_string() && text_of(value).empty();
    if (!value.is_null() && !is_empty && value != 0) refuse(fmt::format("BPE with {}", key));
  }
  out.byte_fallback = member(model, "byte_fallback") == true;
  out.fuse_unknown = member(model, "fuse_unk") == true;
  out.ignore_merges = member(model, "ignore_merges") == true;
  read_vocabulary(model.at("vocab"), out);

  const auto id_of = [&](const std::string& token, std::string_view user) {
    const auto found = out.vocabulary.find(token);
    if (found == out.vocabulary.end()) reject("{} needs '{}', which is not a token", user, token);
    return found->second;
  };
  if (const Json& unknown = member(model, "unk_token"); !unknown.is_null()) {
    out.unknown = id_of(text_of(unknown), "unk_token");
  }
  const auto add_merge = [&](const std::string& left, const std::string& right) {
    out.merges.push_back(
        {id_of(left, "a merge"), id_of(right, "a merge"), id_of(left + right, "a merge")});
  };
  for (const Json& merge : items_of(model.at("merges"))) {
    if (merge.is_array() && merge.size() == 2) {
      add_merge(text_of(merge[0]), text_of(merge[1]));
      continue;
    }
    const std::string& both = text_of(merge);
    if (std::ranges::count(both, ' ') != 1) reject("the merge '{}' is not two tokens", both);
    add_merge(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
  }
}

void read_added_token(const Json& token, Description& out) {
  const std::string& content = filled_text(token, "content");
  if (token.value("single_word", false)) refuse(fmt::format("single_word, set on '{}',", content));
  // The library numbers these itself, whatever the file says, so a file that differs has no one
  // meaning.
  const int32_t id = out.find(content).value_or(out.size);
  if (token.at("id") != id) reject("the added token '{}' should have the id {}", content, id);
  out.size = std::max(out.size, id + 1);
  out.added_ids.emplace(content, id);
  out.added.push_back({content, id, token.at("normalized"), token.value("lstrip", false),
                       token.value("rstrip", false), token.value("special", false)});
}

/// Only what goes before a single text matters: records get their EOS by a rule of their own.
void read_post_processor(const std::string& type, const Json& step, Description& out) {
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type != "TemplateProcessing") refuse("the post_processor " + type);
  for (const Json& item : items_of(step.at("single"))) {
    if (item.contains("Sequence")) break;
    const std::string& name = text_of(item.at("SpecialToken").at("id"));
    for (const Json& id : items_of(step.at("special_tokens").at(name).at("ids"))) {
      if (out.bos) refuse("a template with more than one token before the text");
      if (!is_id_below(id, out.size)) reject("the template's '{}' is not a token", name);
      out.bos = id.get<int32_t>();
    }
  }
}

void read_pipeline(const Json& root, Description& out) {
  read_model(root.at("model"), out);
  for (const Json& token : member(root, "added_tokens")) read_added_token(token, out);
  size_t growth = 1;
  for_each_step(member(root, "normalizer"), "normalizers", [&](const auto& type, const Json& step) {
    out.normalizers.push_back(read_normalizer(type, step, growth));
  });
  for_each_step(member(root, "pre_tokenizer"), "pretokenizers",
                [&](const auto& type, const Json& step) { read_pre_tokenizer(type, step, out); });
  for_each_step(member(root, "post_processor"), "processors",
                [&](const auto& type, const Json& step) { read_post_processor(type, step, out); });
  read_decoders(member(root, "decoder"), out);
}

void read_eos_ids(const Json& root, Description& out) {
  // One id is iterated as a list of one. A small model often keeps its family's id, which it lacks.
  for (const Json& id : member(root, "eos_token_id")) {
    if (is_id_below(id, out.size) && std::ranges::count(out.ends, id.get<int32_t>()) == 0)
      out.ends.push_back(id);
  }
}

}  // namespace

std::optional<int32_t> Description::find(const std::string& token) const {
  for (const auto* ids : {&vocabulary, &added_ids}) {
    if (const auto found = ids->find(token); found != ids->end()) return found->second;
  }
  return std::nullopt;
}

Description describe(const TokenizerFiles& files, const std::string& source) {
  constexpr auto kRemedy = "Use another tokenizer, or give .bin files of tokens as data.";
  if (!files.contains("tokenizer.json")) reject("{} has no tokenizer.json. {}", source, kRemedy);
  Description out;
  const auto blaming = [&](const std::string& name, const std::function<void()>& work) {
    try {
      work();
    } catch (const InputError& error) {
      reject("{} of {}: {}. {}", name, source, error.what(), kRemedy);
    } catch (const Json::exception& error) {
      reject("{} of {} is corrupt, or not UTF-8: {:.300}. Download or save it again.", name, source,
             error.what());
    }
  };
  const auto parse = [&](const std::string& name) {
    if (!files.contains(name)) return Json::object();
    // An export copies and prints the small files, which recurses.
    return parse_json(files.at(name), fmt::format("{} of {}", name, source), kJsonRemedy,
                      name == "tokenizer.json" ? JsonDepth::Unlimited : JsonDepth::UpTo64);
  };
  const Json pipeline = parse("tokenizer.json");
  blaming("tokenizer.json", [&] { read_pipeline(pipeline, out); });
  const Companions companions{parse("tokenizer_config.json"), parse("special_tokens_map.json"),
                              parse("added_tokens.json")};
  blaming("tokenizer_config.json, special_tokens_map.json or added_tokens.json",
          [&] { add_declared_tokens(companions, out); });
  read_eos_ids(parse("config.json"), out);
  return out;
}

}  // namespace trainer::tokenizer::bpe
