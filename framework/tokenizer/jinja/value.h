#pragma once

// A template's values, which behave as Python's do. All but a namespace are immutable.

#include <functional>
#include <memory>
#include <optional>

#include "framework/tokenizer/jinja/text.h"

namespace trainer::tokenizer::jinja {

class Value;
struct Arguments;
struct Loop;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;

enum class Type : uint8_t {
  Undefined,
  None,
  Boolean,
  Integer,
  Float,
  String,
  List,
  Tuple,
  Range,
  View,       ///< A mapping's keys, values or items, which cannot be indexed.
  Generator,  ///< What `map` or `select` gives: always true, of no length, and read only once.
  Mapping,
  Namespace,
  Loop,
  Function
};

class Value {
 public:
  Value() = default;  ///< Undefined.
  /// `name` is what was looked for, for errors. It must outlive the value.
  static Value undefined(const std::string& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value string(Text text);
  static Value string(std::string_view bytes) { return string(Text(bytes)); }
  /// A string that `safe` has marked, to which `+` adds others with HTML escapes.
  static Value markup(Text text);
  static Value sequence(Items items, Type type = Type::List);
  /// The keys must differ.
  static Value mapping(Entries entries);
  /// It does not own the entries, so a namespace that holds itself is no leak.
  static Value name_space(Entries& entries);
  static Value loop(std::shared_ptr<Loop> loop);
  static Value function(Function function);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::Boolean) || is(Type::Integer); }
  bool is_number() const { return is_integral() || is(Type::Float); }
  bool has_items() const { return type_ >= Type::List && type_ <= Type::Generator; }
  bool is_indexable() const { return type_ >= Type::String && type_ <= Type::Range; }
  bool is_markup() const { return is_markup_; }
  bool is_same_object(const Value& other) const { return object_ == other.object_; }
  /// For errors, as in "a string".
  std::string description() const;

  /// Each of these fails if the value is of another type.
  int64_t as_integer() const;
  double as_real() const;
  const Text& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const Items& items() const;
  const Entries& entries() const;
  Entries& attributes() const;
  Loop& as_loop() const;
  Value call(const Arguments& arguments) const;

  bool is_true() const;
  size_t length() const;
  /// What a `for` loop visits. It uses a generator up, or only the first `most` items of it.
  Items iterate(size_t most = SIZE_MAX) const;
  /// A mapping's value, or null.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;

  /// Not used for a string, whose bytes have their own.
  Source source;

 private:
  Value(Type type, std::shared_ptr<void> object) : type_(type), object_(std::move(object)) {}
  template <class Object>
  Object& object(bool is_right_type, const char* wanted) const;
  void nest(const Value& inner);

  Type type_ = Type::Undefined;
  bool is_markup_ = false;
  int16_t depth_ = 0;
  union {
    int64_t integer_ = 0;  ///< Also a boolean.
    double real_;
  };
  std::shared_ptr<void> object_;
};

/// Replaces the key's value, or adds the entry.
void assign(Entries& entries, const Value& key, Value value);

bool equal(const Value& left, const Value& right);
/// Fails for values that Python does not order.
bool less(const Value& left, const Value& right);

struct Arguments {
  Items positional;
  std::vector<std::pair<std::string, Value>> named;

  /// One for each of `names`, of which the first `required` must be given. Fails on any others.
  std::vector<std::optional<Value>> bind(std::string_view function,
                                         const std::vector<std::string_view>& names,
                                         size_t required = 0) const;
};

/// Of an argument that `bind` gave.
inline bool is_given(const std::optional<Value>& value) { return value && !value->is(Type::None); }
inline bool is_set(const std::optional<Value>& value) { return value && value->is_true(); }

/// The `loop` variable. A loop's `if` clause is tested no earlier than its item is needed.
struct Loop {
  Items items;
  size_t index = 0;
  /// Adds an item, if there is another.
  std::function<bool()> fetch;

  bool has(size_t position);
};

}  // namespace trainer::tokenizer::jinja
