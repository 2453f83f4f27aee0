#include "framework/config/schema.h"

#include <algorithm>
#include <map>

#include "framework/config/suggest.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

std::string located(const Node& value, const std::string& message) {
  return value.origin().empty() ? message : fmt::format("{}: {}", value.origin(), message);
}

bool has_missing(const Node& value) {
  return value.is_missing() || std::ranges::any_of(value.items(), &Node::is_missing);
}

std::string needs_value(const std::string& key, const std::string& help) {
  return fmt::format("{0} needs a value ({1}); add {0}=... to the command", key, help);
}

}  // namespace

Section Section::section(const std::string& name) { return {*schema_, join_key(prefix_, name)}; }

Option& Section::declare(const std::string& key, const std::string& type, const std::string& help) {
  const std::string full_key = join_key(prefix_, key);
  if (schema_->find(full_key)) throw std::logic_error(full_key + " is declared twice");
  Option& option = schema_->options_.emplace_back();
  option.key_ = full_key;
  option.type_ = type;
  option.help_ = help;
  return option;
}

Section Schema::root() { return {*this, ""}; }
Section Schema::section(const std::string& name) { return {*this, name}; }

Option* Schema::find(const std::string& key) {
  const auto found = std::ranges::find(options_, key, &Option::key_);
  return found == options_.end() ? nullptr : &*found;
}

void Schema::bind(const Node& config) { bind(config, true); }
void Schema::bind_known(const Node& config) { bind(config, false); }

void Schema::bind(const Node& config, bool strict) {
  if (!config.is_map() && !config.is_null()) {
    throw InputError(located(config, "a config must be a map of keys and values"));
  }
  std::vector<std::string> names;
  names.reserve(options_.size());
  for (const Option& option : options_) names.push_back(option.key_);

  Problems problems;
  refused_.clear();
  std::map<std::string, const Node*> seen;
  const std::function<void(const std::string&, const Node&)> visit = [&](const std::string& key,
                                                                         const Node& value) {
    const auto complain = [&](const std::string& text) {
      problems.add(located(value, text));
      std::ranges::copy_if(names, std::back_inserter(refused_),
                           [&](const std::string& name) { return is_within(name, key); });
    };
    const auto member = std::ranges::find_if(names, [&](auto& n) { return is_within(n, key); });
    if (Option* option = find(key)) {
      if (const auto [first, is_new] = seen.emplace(key, &value); !is_new) {
        complain(fmt::format("{} is also set at {}; in a file, write nested maps, not dotted keys",
                             key, first->second->origin()));
      } else if (has_missing(value)) {
        complain(needs_value(key, option->help_));
      } else {
        std::optional<std::string> fault;
        problems.check([&] { fault = option->assign(value); });  // a list binds its own entries
        if (fault) complain(*fault);
      }
    } else if (value.is_map()) {
      for (const auto& [name, child] : value.entries()) visit(join_key(key, name), child);
    } else if (strict && member == names.end()) {
      complain(fmt::format("unknown key '{}'{}", key, suggest_key(key, names)));
    } else if (strict && !value.is_null()) {
      complain(fmt::format("{} cannot be '{}': it is a section; set its keys, such as {}", key,
                           value.spelling(), *member));
    }
  };
  for (const auto& [name, value] : config.entries()) visit(name, value);

  for (const Option& option : options_) {
    const auto found = seen.find(option.key_);
    const bool unset =
        found == seen.end() || found->second->is_null() || *found->second == Node::list();
    if (option.required_ && !option.given_ && unset) {
      problems.add(needs_value(option.key_, option.help_));
      refused_.push_back(option.key_);
    }
  }
  problems.raise();
}

Node Schema::dump() const {
  Node config = Node::map();
  for (const Option& option : options_) {
    if (!option.transient_) config.set(option.key_, option.value());
  }
  return config;
}

std::vector<KeyInfo> Schema::keys() const {
  std::vector<KeyInfo> keys;
  for (const Option& option : options_) {
    const Node value = option.required_ ? Node::missing() : option.value();
    keys.push_back({option.key_, option.type(), to_flow_yaml(value), option.help_});
  }
  return keys;
}

}  // namespace trainer::config
