#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer::config {

/// A config or any part of one: a plain value that remembers where it was written.
class Node {
 public:
  /// Missing is `???`. An Interpolation holds `${...}` yet to be resolved; a String is only text.
  enum class Kind : uint8_t { Null, Bool, Int, Float, String, Missing, Interpolation, List, Map };
  using List = std::vector<Node>;
  using Map = std::vector<std::pair<std::string, Node>>;

  Node() = default;
  Node(bool value) : kind_(Kind::Bool), integer_(value) {}
  Node(int value) : Node(int64_t{value}) {}
  Node(int64_t value) : kind_(Kind::Int), integer_(value) {}
  Node(double value) : kind_(Kind::Float), real_(value) {}
  Node(std::string text) : kind_(Kind::String), text_(std::move(text)) {}
  Node(const char* text) : Node(std::string(text)) {}
  static Node list(List items = {});
  static Node map(Map entries = {});
  static Node missing();
  static Node interpolation(std::string source);

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::Null; }
  bool is_string() const { return kind_ == Kind::String; }
  bool is_number() const { return kind_ == Kind::Int || kind_ == Kind::Float; }
  bool is_missing() const { return kind_ == Kind::Missing; }
  bool is_interpolation() const { return kind_ == Kind::Interpolation; }
  bool is_list() const { return kind_ == Kind::List; }
  bool is_map() const { return kind_ == Kind::Map; }

  bool boolean() const { return integer_ != 0; }
  int64_t integer() const { return integer_; }
  /// Of an Int or a Float.
  double number() const { return kind_ == Kind::Int ? static_cast<double>(integer_) : real_; }
  /// A string's own text; anything else as flow YAML.
  std::string text() const;
  /// A number or boolean as it was typed, so that `1.10` stays `1.10` for a key that wants text.
  std::string spelling() const { return text_.empty() ? text() : text_; }
  Node spelled(std::string_view typed) &&;

  const List& items() const { return items_; }
  List& items() { return items_; }
  const Map& entries() const { return entries_; }
  Map& entries() { return entries_; }

  /// A map's entry, or a list's item by index (from the end if negative). Null if there is none.
  const Node* child(std::string_view name) const;
  Node* child(std::string_view name);
  const Node* find(std::string_view dotted) const;
  Node* find(std::string_view dotted);
  /// Creates maps on the way, in place of anything else but a list that has the index.
  void set(std::string_view dotted, Node value);
  void erase(std::string_view dotted);

  /// "file:line" or the argument. Empty if the program made the value.
  std::string origin() const { return origin_; }
  /// Gives an origin to this node and to those within it, where they have none.
  Node from(const std::string& origin) &&;

  /// By value: origins, spellings and the order of keys do not count, and 1 equals 1.0.
  bool operator==(const Node& other) const;

 private:
  Kind kind_ = Kind::Null;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::string origin_;
  List items_;
  Map entries_;
};

/// Every value but the maps, with its dotted key. A list is one leaf.
std::vector<std::pair<std::string, Node>> leaves(const Node& config);

/// `prefix.name`, or the one that is not empty.
std::string join_key(std::string_view prefix, std::string_view name);

}  // namespace trainer::config
