#include "framework/config/node.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "framework/config/yaml.h"

namespace trainer::config {

Node Node::list(List items) {
  Node node;
  node.kind_ = Kind::List;
  node.items_ = std::move(items);
  return node;
}

Node Node::map(Map entries) {
  Node node;
  node.kind_ = Kind::Map;
  node.entries_ = std::move(entries);
  return node;
}

Node Node::missing() {
  Node node("???");
  node.kind_ = Kind::Missing;
  return node;
}

Node Node::interpolation(std::string source) {
  Node node(std::move(source));
  node.kind_ = Kind::Interpolation;
  return node;
}

std::string Node::text() const {
  return is_string() || is_missing() || is_interpolation() ? text_ : to_flow_yaml(*this);
}

Node Node::spelled(std::string_view typed) && {
  if (is_number() || kind_ == Kind::Bool) text_ = typed;
  return std::move(*this);
}

const Node* Node::child(std::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  int64_t index = 0;
  const char* const last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data(), last, index);
  if (error != std::errc() || end != last) return nullptr;
  if (index < 0) index += std::ssize(items_);
  return index >= 0 && index < std::ssize(items_) ? &items_[index] : nullptr;
}

Node* Node::child(std::string_view name) {
  return const_cast<Node*>(std::as_const(*this).child(name));
}

const Node* Node::find(std::string_view dotted) const {
  if (dotted.empty()) return this;
  const size_t dot = dotted.find('.');
  const Node* next = child(dotted.substr(0, dot));
  return next && dot != dotted.npos ? next->find(dotted.substr(dot + 1)) : next;
}

Node* Node::find(std::string_view dotted) {
  return const_cast<Node*>(std::as_const(*this).find(dotted));
}

void Node::set(std::string_view dotted, Node value) {
  if (dotted.empty()) {
    *this = std::move(value);
    return;
  }
  const size_t dot = dotted.find('.');
  const std::string_view name = dotted.substr(0, dot);
  Node* next = child(name);
  if (!next) {
    if (!is_map()) *this = map().from(value.origin_);
    next = &entries_.emplace_back(name, Node()).second;
  }
  next->set(dot == dotted.npos ? "" : dotted.substr(dot + 1), std::move(value));
}

void Node::erase(std::string_view dotted) {
  const size_t dot = dotted.rfind('.');
  Node* parent = dot == dotted.npos ? this : find(dotted.substr(0, dot));
  const Node* target = parent ? parent->child(dotted.substr(dot + 1)) : nullptr;
  if (!target) return;
  if (parent->is_list()) {
    parent->items_.erase(parent->items_.begin() + (target - parent->items_.data()));
  } else {
    parent->entries_.erase(std::ranges::find(parent->entries_, target,
                                             [](const auto& entry) { return &entry.second; }));
  }
}

Node Node::from(const std::string& origin) && {
  if (origin_.empty()) origin_ = origin;
  for (Node& item : items_) item = std::move(item).from(origin);
  for (auto& [key, value] : entries_) value = std::move(value).from(origin);
  return std::move(*this);
}

bool Node::operator==(const Node& other) const {
  if (kind_ != other.kind_) return is_number() && other.is_number() && number() == other.number();
  switch (kind_) {
    case Kind::Bool:
    case Kind::Int:
      return integer_ == other.integer_;
    case Kind::Float:
      return real_ == other.real_ || (std::isnan(real_) && std::isnan(other.real_));
    case Kind::List:
      return items_ == other.items_;
    case Kind::Map:
      return entries_.size() == other.entries_.size() &&
             std::ranges::all_of(entries_, [&](const auto& entry) {
               const Node* twin = other.child(entry.first);
               return twin && *twin == entry.second;
             });
    default:
      return text_ == other.text_;
  }
}

std::vector<std::pair<std::string, Node>> leaves(const Node& config) {
  std::vector<std::pair<std::string, Node>> all;
  for (const auto& [name, value] : config.entries()) {
    if (!value.is_map()) all.emplace_back(name, value);
    for (auto& [key, leaf] : leaves(value)) all.emplace_back(join_key(name, key), std::move(leaf));
  }
  return all;
}

std::string join_key(std::string_view prefix, std::string_view name) {
  std::string key(prefix);
  if (!prefix.empty() && !name.empty()) key += '.';
  return key.append(name);
}

}  // namespace trainer::config
