#include "framework/cli/help.h"

#include <algorithm>
#include <span>
#include <sstream>

#include <fmt/ranges.h>

#include "framework/config/scalar.h"
#include "framework/config/yaml.h"

namespace trainer::cli {
namespace {

using config::KeyInfo;
using Keys = std::vector<KeyInfo>;
using RecipeKeys = std::pair<std::string, Keys>;

constexpr std::string_view kUsage =
    R"(usage: trainer conf=NAME_OR_FILE [KEY=VALUE ...] [GROUP=OPTION ...] [FLAG ...]

  trainer conf=quickstart optim.lr=1e-3 launcher.nproc=2
  trainer conf=finetune model.pretrained=FOLDER_OR_HUB_ID data.path=my.jsonl
  trainer conf=RUN/config.yaml              continue a run
  trainer conf=quickstart -m seed=1,2,3     sweep

  mode=train            the default
  mode=eval             print the validation loss
  mode=generate         continue generate.prompt
  mode=export           write a Transformers folder to export.dir
  mode=plan             print each rank's memory and, with plan.gpu, the time
  mode=prepare          download a model, or tokenize data to prepare.output
  mode=verify           check a checkpoint's checksums

  --help SECTION        its keys, with their types, defaults and meanings
  --help WORD           the keys whose names or meanings have that word
  --keys                every key, as Markdown
  --cfg job [--resolve] [--package KEY]     print the config; run nothing
  --explain KEY         which file or argument set it, and what that replaced
  --config-dir DIR      your own configs and groups (also --config-path)
  --config-name NAME    the same as conf=NAME
  -m, --multirun        run each combination; with --job-index N, only the Nth
  -sc install=bash      print the command that turns completion on
  --version

)";

/// Lines of at most 80 columns; those after the first start with `indent` spaces.
std::string wrap(std::string line, const std::string& text, size_t indent) {
  constexpr size_t kWidth = 80;
  std::string out;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() > indent && line.size() + 1 + word.size() > kWidth) {
      out += std::exchange(line, {}) + '\n';
    }
    line.resize(std::max(indent, line.size() + 1), ' ');
    line += word;
  }
  return out + line + '\n';
}

std::string listing(const std::string& label, const Words& names) {
  constexpr size_t kIndent = 10;
  return wrap(label, fmt::format("{}", fmt::join(names, " ")), kIndent);
}

void add_once(Words& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

/// The first part of each key, in the order of declaration.
Words sections(const Keys& keys) {
  Words names;
  for (const KeyInfo& info : keys) add_once(names, info.key.substr(0, info.key.find('.')));
  return names;
}

bool has(const Keys& keys, const KeyInfo& wanted) { return std::ranges::count(keys, wanted) > 0; }

Keys without(const Keys& others, Keys keys) {
  std::erase_if(keys, [&](const KeyInfo& info) { return has(others, info); });
  return keys;
}

Keys under(const std::string& section, Keys keys) {
  std::erase_if(keys, [&](const KeyInfo& info) { return !config::is_within(info.key, section); });
  return keys;
}

Keys mentioning(const std::string& word, Keys keys) {
  std::erase_if(keys, [&](const KeyInfo& info) {
    return config::lower_case(info.key + ' ' + info.help).find(config::lower_case(word)) ==
           std::string::npos;
  });
  return keys;
}

/// The keys that all recipes share, under the name "", and then each recipe's own.
std::vector<RecipeKeys> by_recipe(const Recipes& recipes) {
  std::vector<RecipeKeys> parts{{"", modes::known_keys(recipes)}};
  for (const RecipeEntry& recipe : recipes) {
    parts.emplace_back(recipe.name, modes::known_keys(recipes, recipe.name));
    std::erase_if(parts[0].second,
                  [&](const KeyInfo& info) { return !has(parts.back().second, info); });
  }
  for (size_t i = 1; i < parts.size(); ++i)
    parts[i].second = without(parts[0].second, parts[i].second);
  return parts;
}

std::string describe_keys(const Keys& keys) {
  std::string out;
  for (const KeyInfo& info : keys) {
    const std::string start = fmt::format("{}={} ", info.key, info.default_value);
    out += wrap(start, fmt::format("({})", info.type), 4) + wrap("", info.help, 4);
  }
  return out;
}

std::string markdown_cell(const std::string& text) {
  std::string out;
  bool in_code = false;
  for (const char c : text) {
    in_code ^= c == '`';
    if (c == '|' || (!in_code && (c == '*' || c == '<'))) out += '\\';
    out += c == '\n' ? ' ' : c;
  }
  return out;
}

std::string markdown_table(const std::string& title, const Keys& keys,
                           const std::string& note = "") {
  if (keys.empty() && note.empty()) return "";
  std::string out = fmt::format("\n## {}\n{}", title, note.empty() ? "" : "\n" + note + "\n");
  if (!keys.empty()) out += "\n| Key | Type | Default | Meaning |\n| --- | --- | --- | --- |\n";
  for (const KeyInfo& info : keys) {
    out += fmt::format("| `{}` | {} | {} | {} |\n", info.key, markdown_cell(info.type),
                       markdown_cell('`' + info.default_value + '`'), markdown_cell(info.help));
  }
  return out;
}

/// A recipe that shares most of its keys with one of `earlier` lists only how it differs.
std::string recipe_table(const RecipeKeys& recipe, std::span<const RecipeKeys> earlier) {
  const auto& [name, keys] = recipe;
  const std::string title = fmt::format("With `model.recipe={}`", name);
  for (const auto& [base_name, base] : earlier) {
    const Keys own = without(base, keys);
    if (2 * own.size() >= keys.size()) continue;
    Words lacking;
    for (const KeyInfo& info : base) {
      if (std::ranges::count(keys, info.key, &KeyInfo::key) == 0) lacking.push_back(info.key);
    }
    std::string note = fmt::format("It has the keys of `{}`", base_name);
    if (!lacking.empty()) note += fmt::format(" except `{}`", fmt::join(lacking, "`, `"));
    return markdown_table(title, own, note + (own.empty() ? "." : ". These are new or different:"));
  }
  return markdown_table(title, keys);
}

std::string explain_leaf(const std::string& key, const config::Node* value,
                         const config::Composition& composition) {
  const config::Node* fallback = composition.context.defaults.find(key);
  if (!value) value = fallback;
  std::string out = fmt::format("{} = {}\n", key, value ? to_flow_yaml(*value) : "(deleted)");
  for (auto step = composition.history.rbegin(); step != composition.history.rend(); ++step) {
    if (!config::is_within(step->key, key) && !config::is_within(key, step->key)) continue;
    const std::string what = step->deleted ? "deleted" : to_flow_yaml(step->value);
    out += fmt::format("  {}: {}{}\n", step->value.origin(),
                       step->key == key ? "" : step->key + " = ", what);
  }
  if (fallback) out += fmt::format("  default: {}\n", to_flow_yaml(*fallback));
  return out;
}

}  // namespace

std::string overview(const config::SearchPath& search_path, const Recipes& recipes) {
  std::string out = std::string(kUsage) + listing("conf=", search_path.options(""));
  for (const std::string& group : search_path.groups()) {
    out += listing(group + '=', search_path.options(group));
  }
  return out + listing("sections", sections(modes::known_keys(recipes)));
}

std::string describe(const std::string& topic, const Recipes& recipes) {
  const auto parts = by_recipe(recipes);
  for (const auto choose : {under, mentioning}) {
    std::string out;
    for (const auto& [recipe, keys] : parts) {
      const Keys chosen = topic == recipe ? keys : choose(topic, keys);
      if (chosen.empty()) continue;
      if (!recipe.empty()) out += fmt::format("\nWith model.recipe={}:\n\n", recipe);
      out += describe_keys(chosen);
    }
    if (!out.empty()) return out;
  }
  const Keys keys = modes::known_keys(recipes);
  Words topics = sections(keys);
  for (const KeyInfo& info : keys) topics.push_back(info.key);
  reject("there is no section or key '{}'{}", topic, config::suggest_key(topic, topics));
}

std::string key_reference(const Recipes& recipes) {
  const auto parts = by_recipe(recipes);
  Keys top_level = parts[0].second;
  std::erase_if(top_level, [](const KeyInfo& k) { return k.key.find('.') != k.key.npos; });
  std::string out =
      "# Keys\n\nThis page is the output of `trainer --keys`. The defaults are those of the "
      "program; a config may set others.\n`???` marks a key that must be given.\n";
  out += markdown_table("Top level", top_level);
  for (const std::string& section : sections(parts[0].second)) {
    const Keys keys = under(section, parts[0].second);
    if (keys[0].key != section) out += markdown_table(section, keys);
  }
  for (size_t i = 1; i < parts.size(); ++i)
    out += recipe_table(parts[i], std::span(parts).subspan(1, i - 1));
  return out;
}

std::string explain(const std::string& key, const config::Composition& composition) {
  config::Problems problems;  // those of other keys are no reason not to answer
  const config::Node resolved = resolve(composition.config, composition.context, problems);
  for (const auto& [name, value] : leaves(composition.config)) {
    if (config::is_within(name, key) && !resolved.find(name)) problems.raise();
  }
  Words all;
  for (const config::Node* source : {&composition.context.defaults, &resolved}) {
    for (const auto& [name, value] : leaves(*source)) all.push_back(name);
  }
  for (const config::Assignment& step : composition.history) {
    if (step.deleted) all.push_back(step.key);
  }
  Words chosen;
  for (const std::string& name : all) {
    if (config::is_within(name, key)) add_once(chosen, name);
  }
  if (chosen.empty() && resolved.find(key)) chosen = {key};  // an item of a list
  if (chosen.empty()) reject("--explain: unknown key '{}'{}", key, config::suggest_key(key, all));
  std::string out;
  for (const std::string& name : chosen)
    out += explain_leaf(name, resolved.find(name), composition);
  return out;
}

}  // namespace trainer::cli
