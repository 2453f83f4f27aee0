#include "framework/tokenizer/jinja/globals.h"

#include <array>
#include <ctime>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/print.h"

namespace trainer::tokenizer::jinja {
namespace {

Value make_range(const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // as in Jinja's sandbox
  const auto given = arguments.bind("range", {"start", "stop", "step"}, 1);
  const int64_t stop = (given[1] ? given[1] : given[0])->as_integer();
  const int64_t step = given[2] ? given[2]->as_integer() : 1;
  if (step == 0) fail("a range's step cannot be 0");
  Items items;
  for (int64_t at = given[1] ? given[0]->as_integer() : 0; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kMaxItems) fail("a range is over the limit of {} items", kMaxItems);
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::sequence(std::move(items), Type::Range);
}

/// What Python's `dict` makes of these arguments.
Entries entries_of(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("only one argument may be without a name");
  Entries entries;
  for (const Value& first : arguments.positional) {
    if (first.is(Type::Mapping)) {
      spend(2 * first.length());
      entries = first.entries();
      continue;
    }
    for (const Value& pair : first.items()) {
      if (pair.items().size() != 2) fail("a mapping is made of pairs");
      assign(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) assign(entries, Value::string(name), value);
  return entries;
}

/// The time is midnight.
Value format_date(std::chrono::year_month_day date, const Arguments& arguments) {
  const std::string format = arguments.bind("strftime_now", {"format"}, 1)[0]->bytes();
  std::time_t seconds = std::chrono::sys_days(date).time_since_epoch().count() * 86400;
  std::tm time{};
  gmtime_r(&seconds, &time);
  Text text;
  size_t done = 0;
  for (size_t at = 0; (at = format.find('%', done)) != Text::kEnd;) {
    text.append(std::string_view(format).substr(done, at - done));
    done = at + (format[at + 1] == '-' ? 3 : 2);
    if (std::string_view("aAbBcCdDeFGhHIjmMpRSTuUVwWxXyY%").find(format[done - 1]) == Text::kEnd)
      fail("this format of 'strftime_now' is not implemented");
    std::array<char, 64> field{};
    const std::string directive = format.substr(at, done - at);
    text.append({field.data(), strftime(field.data(), field.size(), directive.c_str(), &time)});
  }
  text.append(std::string_view(format).substr(done));
  return Value::string(std::move(text));
}

Value raise_exception(const Arguments& arguments) {
  const Value message = to_string(*arguments.bind("raise_exception", {"message"}, 1)[0]);
  throw Raised(fmt::format("{:.500}", message.bytes()));
}

}  // namespace

Value find_global(const std::string& name, std::chrono::year_month_day date,
                  std::deque<Entries>& namespaces) {
  if (name == "range") return Value::function(make_range);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "namespace") {
    return Value::function([&namespaces](const Arguments& given) {
      return Value::name_space(namespaces.emplace_back(entries_of(given)));
    });
  }
  if (name == "dict")
    return Value::function(
        [](const Arguments& given) { return Value::mapping(entries_of(given)); });
  if (name == "strftime_now")
    return Value::function([date](const Arguments& given) { return format_date(date, given); });
  return Value::undefined(name);
}

}  // namespace trainer::tokenizer::jinja
