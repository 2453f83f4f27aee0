// Jinja's own answers are in chat/expected.json, which chat/make.py writes.

#include <cmath>
#include <random>
#include <thread>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/tokenizer/jinja/json.h"
#include "framework/tokenizer/jinja/template.h"
#include "tests/support/support.h"

namespace trainer::tokenizer::jinja {
namespace {

using Json = nlohmann::ordered_json;
using testing::check_mentions;

constexpr std::chrono::year_month_day kDate = std::chrono::year(2024) / 2 / 9;
constexpr int64_t kFewSteps = 100'000;

Json expected() {
  return Json::parse(testing::read_file(TRAINER_SOURCE_DIR "/tests/tokenizer/chat/expected.json"));
}

std::string rendered(const std::string& source, const Json& variables = Json::object(),
                     int64_t max_steps = kFewSteps) {
  return Template(source, "mine.jinja").render(value_of(variables), kDate, max_steps).bytes();
}

std::string refusal(const std::string& source, int64_t max_steps = kFewSteps) {
  return testing::message_of<InputError>([&] { rendered(source, Json::object(), max_steps); });
}

std::string times(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

TEST_CASE("jinja: snippets give Jinja's text, and fail where it does") {
  const Json file = expected();
  REQUIRE(file["snippets"].size() > 50);
  for (const Json& snippet : file["snippets"]) {
    const std::string source = snippet[0];
    CAPTURE(source);
    if (snippet[1].is_null()) {
      CHECK_THROWS_AS(rendered(source, file["variables"]), InputError);
    } else {
      CHECK(rendered(source, file["variables"]) == snippet[1].get<std::string>());
    }
  }
}

TEST_CASE("jinja: the date is the one given") {
  CHECK(rendered("{{ strftime_now('%A %-d %b %Y, %H:%M %%') }}") == "Friday 9 Feb 2024, 00:00 %");
  CHECK(Template("{{ strftime_now('%Y') }}", "").reads_date());
  CHECK_FALSE(Template("strftime_now", "").reads_date());
}

TEST_CASE("jinja: what is not implemented is an error with the name and the line") {
  for (const auto& [source, word] :
       {std::pair{"{% include 'other' %}", "include"}, std::pair{"{{ 1 | wordwrap }}", "wordwrap"},
        std::pair{"{{ 1 is escaped }}", "escaped"}, std::pair{"{{ 'a'.zfill(3) }}", "zfill"},
        std::pair{"{{ lipsum() }}", "lipsum"}, std::pair{"{{ '%5s' % 1 }}", "format"},
        std::pair{"{{ [1] | select }}", "generator"}, std::pair{"{{ 2 ** 64 }}", "64 bits"},
        std::pair{"{% for a in b recursive %}{% endfor %}", "recursive"},
        std::pair{"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"}}) {
    check_mentions(refusal(std::string("a\r\n{# b\n #}") + source + "\n\n"),
                   {"mine.jinja", "line 3", word});
  }
}

TEST_CASE("jinja: steps, depth and size are limited") {
  check_mentions(
      refusal("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}"),
      {"100000 steps"});
  check_mentions(refusal("{{ '' * 999999999999 }}"), {"steps"});
  check_mentions(refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), {"500 levels"});
  const auto grown = [](const std::string& first, const std::string& next, int rounds) {
    return fmt::format(
        "{{% set n = namespace(v={}) %}}{{% for _ in range({}) %}}{{% set n.v = {} %}}{{% endfor "
        "%}}",
        first, rounds, next);
  };
  check_mentions(refusal(grown("'a'", "n.v + n.v", 40), kMaxSteps), {"64 MiB"});
  check_mentions(refusal(grown("1", "[n.v]", 999)), {"200 levels"});
  check_mentions(refusal(grown("1", "[n.v, n.v]", 99) + "{{ n.v == n.v }}"), {"steps"});
  for (const std::string& deep :
       {"{{ " + times("(", 9999) + times(")", 9999) + " }}", "{{ " + times("not ", 9999) + "1 }}",
        "{{ 1" + times("+1", 9999) + " }}", times("{% if 1 %}", 9999),
        "{{ " + times("-", 9999) + "1 }}"}) {
    check_mentions(refusal(deep), {"levels deep"});
  }
  check_mentions(refusal(std::string(kMaxSourceBytes + 1, 'a')), {"1 MiB"});
}

TEST_CASE("jinja: a value is never run as a template") {
  const std::string text = "{{ 1 + 1 }}{% if %}{# %s {}";
  CHECK(rendered("{{ text }}", {{"text", text}}) == text);
}

TEST_CASE("jinja: bytes keep their source through string operations") {
  const Value variables = value_of({{"said", "xx yy|zz"}}, {7, Source::Field::Prose});
  for (const char* expression :
       {"('A' + said + 'B')[1:] | trim", "('A|' ~ said).split('|') | join('B')", "said[::-1] ~ 'A'",
        "('A' ~ said) | replace('x', 'w') | replace('A', 'BB')", "'A%sB' % said"}) {
    CAPTURE(expression);
    const Text text =
        Template(fmt::format("{{{{ {} }}}}", expression), "").render(variables, kDate);
    CHECK(text.runs().size() > 1);
    for (const Run& run : text.runs()) {
      for (size_t at = run.begin; at < run.end; ++at)
        CHECK((run.source.message == 7) == (text.bytes()[at] != 'A' && text.bytes()[at] != 'B'));
    }
  }
}

TEST_CASE("jinja: the JSON of any value reads back as that value") {
  std::mt19937 random(1);
  const std::vector<std::string> pieces{"a", "\"", "\\", "\n", "\x01", "\x7F", "é", "😀", "'", " "};
  const std::function<Json(int)> draw = [&](int depth) {
    const unsigned kind = random() % (depth > 0 ? 6 : 4);
    if (kind == 0) return Json(static_cast<int32_t>(random()));
    if (kind == 1) return Json(std::ldexp(random(), static_cast<int>(random() % 200) - 100));
    if (kind == 2) return Json();
    Json value = kind == 3 ? Json("") : kind == 4 ? Json::array() : Json::object();
    for (unsigned count = random() % 4; count > 0; --count) {
      const std::string& piece = pieces[random() % pieces.size()];
      if (kind == 3) value.get_ref<std::string&>() += piece;
      if (kind == 4) value.push_back(draw(depth - 1));
      if (kind == 5) value[piece] = draw(depth - 1);
    }
    return value;
  };
  for (int round = 0; round < 300; ++round) {
    const Json value = draw(4);
    const char* source = round % 2 == 0 ? "{{ v | tojson }}" : "{{ v | tojson(true, 1) }}";
    CHECK(Json::parse(rendered(source, {{"v", value}})) == value);
  }
}

TEST_CASE("jinja: a spliced snippet gives UTF-8 or an InputError") {
  const Json file = expected();
  const Value variables = value_of(file["variables"]);
  std::mt19937 random(2);
  const auto draw = [&] {
    return file["snippets"][random() % file["snippets"].size()][0].get<std::string>();
  };
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string source = draw();
    const std::string other = draw();
    const size_t at = random() % source.size(), from = random() % other.size();
    const size_t cut = random() % 4;
    source.replace(at, cut, other.substr(from, random() % 8));
    CAPTURE(source);
    try {
      const Text text = Template(source, "").render(variables, kDate, kFewSteps);
      CHECK_NOTHROW(Json(text.bytes()).dump());
      ++accepted;
    } catch (const InputError& error) {
      CHECK(std::string_view(error.what()).find("line ") != std::string_view::npos);
    }
  }
  CHECK(accepted > 200);
}

TEST_CASE("jinja: threads share a template") {
  const Template shared(
      "{% set n = namespace(s='') %}{% for _ in range(200) %}{% set n.s = n.s ~ v %}{% endfor %}{{ "
      "n.s }}",
      "");
  std::vector<std::string> texts(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(texts.size());
    for (int at = 0; at < 4; ++at)
      threads.emplace_back([&, at] {
        texts[at] = shared.render(value_of({{"v", at}}), kDate).bytes();
      });
  }
  for (int at = 0; at < 4; ++at) CHECK(texts[at] == times(std::to_string(at), 200));
}

}  // namespace
}  // namespace trainer::tokenizer::jinja
