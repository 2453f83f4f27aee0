// The types that a key can have, and the rules for one key's value.

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "framework/config/scalar.h"
#include "framework/config/schema.h"

namespace trainer::config {
namespace {

namespace fs = std::filesystem;
using Converted = std::optional<Node>;

/// `${oc.env:STEPS}` gives a string, so a key that wants a number reads the number in it.
Node retyped(const Node& value) { return value.is_string() ? cast_scalar(value.text()) : value; }

/// convert: a config's value as a Node of just this type, if it can be. read and write: between
/// such a Node and the field.
template <class T>
struct Codec;

template <>
struct Codec<bool> {
  static std::string name() { return "true or false"; }
  static Converted convert(const Node& value) {
    const Node word = file_scalar(lower_case(value.text()));
    return word.kind() == Node::Kind::Bool ? Converted(word) : std::nullopt;
  }
  static bool read(const Node& value) { return value.boolean(); }
  static Node write(bool field) { return field; }
};

template <>
struct Codec<int64_t> {
  static std::string name() { return "an integer"; }
  static Converted convert(const Node& given) {
    Node value = retyped(given);
    if (value.kind() == Node::Kind::Int) return value;
    const double number = value.number();
    if (!value.is_number() || number != std::trunc(number) || std::abs(number) >= 0x1p63) return {};
    return Node(static_cast<int64_t>(number));
  }
  static int64_t read(const Node& value) { return value.integer(); }
  static Node write(int64_t field) { return field; }
};

template <>
struct Codec<double> {
  static std::string name() { return "a number"; }
  static Converted convert(const Node& given) {
    const Node value = retyped(given);
    if (!value.is_number() || !std::isfinite(value.number())) return {};
    return Node(value.number());
  }
  static double read(const Node& value) { return value.number(); }
  static Node write(double field) { return field; }
};

template <>
struct Codec<std::string> {
  static std::string name() { return "text"; }
  static Converted convert(const Node& value) {
    if (!value.is_string() && !value.is_number() && value.kind() != Node::Kind::Bool) return {};
    return Node(value.spelling());
  }
  static std::string read(const Node& value) { return value.text(); }
  static Node write(const std::string& field) { return field; }
};

template <>
struct Codec<fs::path> : Codec<std::string> {
  static std::string name() { return "a path"; }
  static fs::path read(const Node& value) {
    std::string text = expand_home(value.text());
    if (text.empty() || text.starts_with("hf://")) return text;
    fs::path path;
    for (const fs::path& part : fs::absolute(text)) {
      if (!part.empty() && part != ".") path /= part;  // `..` stays: it may follow a link
    }
    return path;
  }
};

template <class T>
struct Codec<std::optional<T>> : Codec<T> {
  static std::optional<T> read(const Node& value) {
    return value.is_null() ? std::nullopt : std::optional(Codec<T>::read(value));
  }
  static Node write(const std::optional<T>& field) {
    return field ? Codec<T>::write(*field) : Node();
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::string name() { return Codec<T>::name() + " or a list"; }
  static Converted convert(const Node& value) {
    Node list = value.is_list() ? value : Node::list();
    if (!value.is_list() && !value.is_null()) list.items().push_back(value);
    for (Node& item : list.items()) {
      const Converted converted = Codec<T>::convert(item);
      if (!converted) return {};
      item = *converted;
    }
    return list;
  }
  static std::vector<T> read(const Node& value) {
    std::vector<T> field;
    for (const Node& item : value.items()) field.push_back(Codec<T>::read(item));
    return field;
  }
  static Node write(const std::vector<T>& field) {
    Node list = Node::list();
    for (const T& item : field) list.items().push_back(Codec<T>::write(item));
    return list;
  }
};

using Pair = std::array<double, 2>;

template <>
struct Codec<Pair> {
  static std::string name() { return "a list of two numbers"; }
  static Converted convert(const Node& value) {
    return value.items().size() == 2 ? Codec<std::vector<double>>::convert(value) : std::nullopt;
  }
  static Pair read(const Node& value) {
    return {value.items()[0].number(), value.items()[1].number()};
  }
  static Node write(const Pair& field) { return Node::list({field[0], field[1]}); }
};

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

}  // namespace

Option& Option::at_least(double bound) {
  bounds_.push_back({fmt::format("at least {}", bound), [=](double x) { return x >= bound; }});
  return *this;
}

Option& Option::above(double bound) {
  bounds_.push_back({fmt::format("above {}", bound), [=](double x) { return x > bound; }});
  return *this;
}

Option& Option::at_most(double bound) {
  bounds_.push_back({fmt::format("at most {}", bound), [=](double x) { return x <= bound; }});
  return *this;
}

Option& Option::below(double bound) {
  bounds_.push_back({fmt::format("below {}", bound), [=](double x) { return x < bound; }});
  return *this;
}

Option& Option::required() {
  required_ = true;
  return *this;
}

Option& Option::automatic() {
  automatic_ = true;
  return *this;
}

Option& Option::transient() {
  transient_ = true;
  return *this;
}

Option& Option::path_unless(std::vector<std::string> words) {
  store_ = [store = store_, words = std::move(words)](const Node& value) {
    const bool stays = value.is_null() || std::ranges::count(words, value.text()) > 0;
    store(stays ? value : Node(Codec<fs::path>::read(value).string()));
  };
  return *this;
}

std::string Option::type() const {
  std::string type = type_;
  for (const Bound& bound : bounds_) type += ", " + bound.wording;
  if (nullable_ && !required_) type += automatic_ ? ", or auto" : ", or null";
  return type;
}

Node Option::value() const {
  Node value = load_();
  return automatic_ && value.is_null() ? "auto" : value;
}

std::optional<std::string> Option::assign(const Node& value) {
  const bool says_auto = automatic_ && lower_case(value.text()) == "auto";
  const Converted converted =
      nullable_ && (value.is_null() || says_auto) ? Node() : convert_(value);
  const auto in_bounds = [&](const Node& item) {
    return !item.is_number() ||
           std::ranges::all_of(bounds_, [&](const Bound& b) { return b.holds(item.number()); });
  };
  if (!converted || !in_bounds(*converted) || !std::ranges::all_of(converted->items(), in_bounds)) {
    const bool wants_quotes = type_ == "text" && (value.is_list() || value.is_map());
    return fmt::format("{} cannot be '{}': it must be {}{}", key_, value.spelling(), type(),
                       wants_quotes ? "; put quotes around it" : "");
  }
  store_(*converted);
  given_ = !converted->is_null() && *converted != Node::list();
  return {};
}

template <class T>
Option& Section::add(const std::string& key, T& field, const std::string& help) {
  Option& option = declare(key, Codec<T>::name(), help);
  option.nullable_ = kIsOptional<T>;
  option.convert_ = Codec<T>::convert;
  option.store_ = [&field](const Node& value) { field = Codec<T>::read(value); };
  option.load_ = [&field] { return Codec<T>::write(field); };
  return option;
}

using Text = const std::string&;
template Option& Section::add(Text, bool&, Text);
template Option& Section::add(Text, int64_t&, Text);
template Option& Section::add(Text, double&, Text);
template Option& Section::add(Text, std::string&, Text);
template Option& Section::add(Text, fs::path&, Text);
template Option& Section::add(Text, std::optional<bool>&, Text);
template Option& Section::add(Text, std::optional<int64_t>&, Text);
template Option& Section::add(Text, std::optional<double>&, Text);
template Option& Section::add(Text, std::optional<std::string>&, Text);
template Option& Section::add(Text, std::optional<fs::path>&, Text);
template Option& Section::add(Text, std::vector<int64_t>&, Text);
template Option& Section::add(Text, std::vector<double>&, Text);
template Option& Section::add(Text, std::vector<std::string>&, Text);
template Option& Section::add(Text, std::vector<fs::path>&, Text);
template Option& Section::add(Text, Pair&, Text);

Option& Section::add_choice(const std::string& key, const std::vector<std::string>& names,
                            const std::string& help, const std::function<size_t()>& get,
                            const std::function<void(size_t)>& set) {
  Option& option = declare(key, fmt::format("one of {}", fmt::join(names, ", ")), help);
  option.convert_ = [names](const Node& value) -> Converted {
    const auto found = std::ranges::find(names, lower_case(value.spelling()), lower_case);
    if (found == names.end()) return {};
    return Node(int64_t{found - names.begin()});
  };
  option.store_ = [set](const Node& position) { set(position.integer()); };
  option.load_ = [names, get] { return Node(names.at(get())); };
  return option;
}

Option& Section::add_list(const std::string& key, const std::string& help,
                          const std::function<size_t()>& size,
                          const std::function<void(size_t)>& reset,
                          const std::function<void(size_t, const Section&)>& declare_entry) {
  Option& option = declare(key, "a list of maps", help);
  option.convert_ = [](const Node& value) -> Converted {
    if (value.is_null()) return Node::list();
    if (!value.is_list() || !std::ranges::all_of(value.items(), &Node::is_map)) return {};
    return value;
  };
  option.store_ = [reset, declare_entry, full_key = option.key_](const Node& list) {
    reset(list.items().size());
    for (size_t index = 0; index < list.items().size(); ++index) {
      const std::string name = join_key(full_key, std::to_string(index));
      Schema entry;
      declare_entry(index, entry.section(name));
      entry.bind(Node::map({{name, list.items()[index]}}));
    }
  };
  option.load_ = [size, declare_entry] {
    Node list = Node::list();
    for (size_t index = 0; index < size(); ++index) {
      Schema entry;
      declare_entry(index, entry.root());
      list.items().push_back(entry.dump());
    }
    return list;
  };
  return option;
}

}  // namespace trainer::config
