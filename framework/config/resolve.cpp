#include "framework/config/resolve.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "framework/base/error.h"
#include "framework/config/limits.h"
#include "framework/config/override.h"
#include "framework/config/scalar.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

using Path = std::vector<std::string>;

Path extended(Path path, std::string name) {
  path.push_back(std::move(name));
  return path;
}

/// A key as seen from the value at `here`: one leading dot is its container, and each more goes
/// up a level. Nothing if that is above the root.
std::optional<Path> absolute(std::string_view key, const Path& here) {
  const size_t dots = std::min(key.find_first_not_of('.'), key.size());
  if (dots > here.size()) return {};
  Path path(here.begin(), dots == 0 ? here.begin() : here.end() - dots);
  for (std::string& part : split_key(key)) path.push_back(std::move(part));
  return path;
}

/// As Python prints it, so that names built from values are the ones Hydra builds.
std::string as_text(const Node& value) {
  if (value.is_null()) return "None";
  if (value.kind() == Node::Kind::Bool) return value.boolean() ? "True" : "False";
  return value.kind() == Node::Kind::Float ? format_float(value.number()) : value.text();
}

/// An error that already says at which key it is.
struct LocatedError : InputError {
  using InputError::InputError;
};

class Resolver {
 public:
  struct Place {
    const Node* node;
    Path path;
  };

  Resolver(const Node& root, const Context& context) : root_(root), context_(context) {}

  /// With `problems`, a value that fails gives nothing, as does a list that holds one.
  std::optional<Node> resolve(const Node& node, const Path& path, Problems* problems = nullptr) {
    if (node.is_interpolation()) {
      try {
        return value_of({&node, path});
      } catch (const InputError& error) {
        if (!problems || budget_.spent()) throw;
        problems->add(error.what());
        return std::nullopt;
      }
    }
    if (!node.is_list() && !node.is_map()) return node;
    Node result = (node.is_list() ? Node::list() : Node::map()).from(node.origin());
    for (size_t i = 0; i < node.items().size(); ++i) {
      if (auto item = resolve(node.items()[i], extended(path, std::to_string(i)), problems))
        result.items().push_back(std::move(*item));
    }
    for (const auto& [key, value] : node.entries()) {
      if (auto resolved = resolve(value, extended(path, key), problems))
        result.entries().emplace_back(key, std::move(*resolved));
    }
    if (result.items().size() < node.items().size()) return std::nullopt;
    return result;
  }

  std::optional<Place> locate(const Path& path) {
    for (const Node* root : {&root_, &context_.defaults}) {
      Place place{root, {}};
      for (size_t i = 0; place.node && i < path.size(); ++i) {
        place = follow(std::move(place));
        place = {place.node->child(path[i]), extended(place.path, path[i])};
      }
      if (place.node) return place;
    }
    return {};
  }

  /// Through interpolations, resolving no more than it must: `b.y` may read `a.x` though `a` is
  /// `${b}`.
  Place follow(Place place) {
    if (!place.node->is_interpolation()) return place;
    const auto target = within(place, Purpose::Follow, [&]() -> std::optional<Place> {
      const std::vector<Piece> pieces = parse_interpolation(place.node->text());
      const std::optional<Reference>& first = pieces[0].reference;
      if (pieces.size() > 1 || !pieces[0].text.empty() || !first || first->arguments) return {};
      const Node key = evaluate(unescape(first->head), place.path);
      if (key.is_missing()) return {};
      return follow(require(key.text(), place.path));
    });
    return target ? *target : Place{&value_of(place), place.path};
  }

 private:
  enum class Purpose : uint8_t { Follow, Evaluate };
  struct Step {
    Place place;
    Purpose purpose;
  };

  /// Runs `work` on behalf of one interpolation: finds cycles, and says where an error is.
  template <class Work>
  std::invoke_result_t<Work> within(const Place& place, Purpose purpose, const Work& work) {
    if (const auto known = failures_.find(place.path); known != failures_.end()) {
      throw LocatedError(known->second);
    }
    const size_t depth = active_.size();
    try {
      std::string cycle;
      for (const Step& step : active_) {
        if (cycle.empty() && (step.place.node != place.node || step.purpose != purpose)) continue;
        cycle += dotted(step.place.path) + " -> ";
      }
      if (!cycle.empty()) {
        reject("it depends on itself ({}{}); give one of these a value", cycle, dotted(place.path));
      }
      if (depth == kMaxDepth) reject("more than {} interpolations lead to each other", kMaxDepth);
      budget_.charge(*place.node, 0, "here");
      active_.push_back({place, purpose});
      auto result = work();
      active_.pop_back();
      return result;
    } catch (const LocatedError&) {
      active_.resize(depth);
      throw;
    } catch (const InputError& error) {
      active_.resize(depth);
      failures_[place.path] =
          fmt::format("{}: cannot resolve {} = {:.200}: {}", place.node->origin(),
                      dotted(place.path), place.node->text(), error.what());
      throw LocatedError(failures_[place.path]);
    }
  }

  const Node& value_of(const Place& place) {
    if (const auto known = values_.find(place.node); known != values_.end()) return known->second;
    Node value =
        within(place, Purpose::Evaluate, [&] { return evaluate(*place.node, place.path); });
    return values_[place.node] = std::move(value).from(place.node->origin());
  }

  /// Of an expression written at `here`; unlike `resolve`, its brackets are no levels of the
  /// config.
  Node evaluate(Node expression, const Path& here) {
    for (Node& item : expression.items()) item = evaluate(std::move(item), here);
    for (auto& [key, item] : expression.entries()) item = evaluate(std::move(item), here);
    if (!expression.is_interpolation()) return expression;

    const std::vector<Piece> pieces = parse_interpolation(expression.text());
    std::string text;
    for (const auto& [before, reference] : pieces) {
      text += before;
      if (!reference) continue;
      Node value = evaluate_reference(*reference, here);
      budget_.charge(value, here.size(), "here");
      if (value.is_missing() || (pieces.size() == 1 && before.empty())) return value;
      text += as_text(value);
    }
    return text;
  }

  Node evaluate_reference(const Reference& reference, const Path& here) {
    Node head = evaluate(unescape(reference.head), here);
    if (head.is_missing()) return head;
    if (reference.arguments) return call(head.text(), *reference.arguments, here);
    return read(require(head.text(), here));
  }

  Node read(const Place& place) { return resolve(*place.node, place.path).value(); }

  Place require(const std::string& key, const Path& here) {
    const std::optional<Path> path = absolute(key, here);
    if (!path) reject("'{}' goes above the top of the config; remove a dot", key);
    if (auto place = locate(*path)) return *place;
    std::vector<std::string> keys;
    for (const Node* root : {&root_, &context_.defaults}) {
      for (const auto& [name, value] : leaves(*root)) keys.push_back(name);
    }
    std::erase(keys, dotted(here));
    reject("there is no key '{}'{}", dotted(*path), suggest_key(dotted(*path), keys));
  }

  Node call(const std::string& name, const Node::List& arguments, const Path& here) {
    if (name == "conf_dir" && arguments.empty()) return context_.conf_dir.string();
    const bool has_default = name == "oc.env" || name == "oc.select";
    if (arguments.empty() || arguments.size() > (has_default ? 2 : 1)) refuse(name, arguments);
    Node first = evaluate(arguments[0], here);
    if (first.is_missing()) return first;
    const std::string text = first.spelling();
    const auto fallback = [&] {
      return arguments.size() > 1 ? evaluate(arguments[1], here) : Node();
    };

    if (name == "oc.env") {
      if (const char* value = std::getenv(text.c_str())) return value;
      if (arguments.size() == 1) reject("the environment variable {} is not set; export it", text);
      const Node value = fallback();
      return value.is_null() || value.is_missing() ? value : as_text(value);
    }
    if (name == "oc.select") {
      const std::optional<Path> path = absolute(text, here);
      const std::optional<Place> place = path ? locate(*path) : std::nullopt;
      const Node value = place ? read(*place) : Node::missing();
      return value.is_missing() ? fallback() : value;
    }
    if (name == "oc.decode" || name == "oc.create") {
      if (!first.is_string()) return first;
      Node decoded = name == "oc.decode" ? parse_element(text) : parse_yaml(text, name);
      // As a step of its own, so that text which decodes to itself meets the limit.
      return within({&decoded, here}, Purpose::Evaluate, [&] { return evaluate(decoded, here); });
    }
    if (name == "oc.dict.keys" || name == "oc.dict.values") {
      const Place map = follow(require(text, here));
      if (!map.node->is_map()) reject("'{}' is not a map", text);
      Node list = Node::list();
      for (const auto& [key, value] : map.node->entries()) {
        list.items().push_back(name == "oc.dict.keys" ? key
                                                      : read({&value, extended(map.path, key)}));
      }
      return list;
    }
    if (name == "now") return format_time(text);
    if (name == "hydra" && text == "runtime.cwd") return std::filesystem::current_path().string();
    refuse(name, arguments);
  }

  [[noreturn]] static void refuse(const std::string& name, const Node::List& arguments) {
    if (name == "hydra" && arguments.size() == 1 && arguments[0].text() == "runtime.output_dir")
      reject("the run's folder is run.dir here; set that, and write ${{run.dir}}");
    reject(
        "no resolver '{}' takes {}; there are oc.env:NAME[,DEFAULT], oc.select:KEY[,DEFAULT], "
        "oc.decode:TEXT, oc.create:VALUE, oc.dict.keys:KEY, oc.dict.values:KEY, now:FORMAT, "
        "hydra:runtime.cwd and conf_dir:",
        name, Node::list(arguments).text());
  }

  std::string format_time(const std::string& format) const {
    std::tm local{};
    localtime_r(&context_.now, &local);
    std::string text(256 + 32 * format.size(), '\0');
    text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
    return text;
  }

  const Node& root_;
  const Context& context_;
  std::map<const Node*, Node> values_;
  std::map<Path, std::string> failures_;
  std::vector<Step> active_;
  Budget budget_;
};

void collect_references(const Node& value, const Path& here, bool in_config,
                        std::vector<std::string>& keys) {
  const Path inside = in_config ? extended(here, "") : here;
  for (const Node& item : value.items()) collect_references(item, inside, in_config, keys);
  for (const auto& [key, item] : value.entries()) collect_references(item, inside, in_config, keys);
  if (!value.is_interpolation()) return;
  for (const auto& [before, reference] : parse_interpolation(value.text())) {
    if (!reference) continue;
    std::string key = reference->head;
    collect_references(unescape(key), here, false, keys);
    if (const auto& arguments = reference->arguments) {
      collect_references(Node::list(*arguments), here, false, keys);
      if (arguments->empty() || (key != "oc.select" && !key.starts_with("oc.dict."))) continue;
      key = arguments->front().text();
    }
    const std::optional<Path> path = absolute(key.substr(0, key.find("${")), here);
    if (path && !path->empty()) keys.push_back(dotted(*path));
  }
}

}  // namespace

Node resolve(const Node& config, const Context& context, Problems& problems) {
  return Resolver(config, context).resolve(config, {}, &problems).value_or(Node());
}

Node resolve(const Node& config, const Context& context) {
  Problems problems;
  Node resolved = resolve(config, context, problems);
  problems.raise();
  return resolved;
}

const Node* referent(const Node& config, const std::vector<std::string>& key,
                     const Context& context) {
  try {
    Resolver resolver(config, context);
    const auto place = resolver.locate(key);
    if (!place) return nullptr;
    const Resolver::Place target = resolver.follow(*place);
    const Node* node = &config;  // a resolver's result is not in the config, and dies here
    for (const std::string& part : target.path) node = node ? node->child(part) : nullptr;
    return node == target.node ? node : nullptr;
  } catch (const InputError&) {
    return nullptr;  // a broken interpolation may be replaced
  }
}

std::vector<std::string> references(const std::string& key, const Node& value) {
  std::vector<std::string> keys;
  try {
    collect_references(value, split_key(key), true, keys);
  } catch (const InputError&) {
    return {};  // `resolve` reports it, unless it was replaced
  }
  return keys;
}

}  // namespace trainer::config
