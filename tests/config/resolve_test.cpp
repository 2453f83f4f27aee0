#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

Node resolved(std::string_view text) {
  return resolve(yaml(text), {.now = 86'400 * 400, .conf_dir = "/conf", .defaults = yaml("d: 7")});
}

TEST_CASE("interpolations give their values") {
  setenv("TRAINER_TEST_TEXT", "[1, x]", 1);
  const std::string base =
      "n: 3\nrate: 1e-5\nkey: b\nlist: [4, 5]\nm: {b: 6, c: '${.b}'}\n"
      "alias: ${m}\nlater: ???\nplain: \\${n}\n";
  const std::pair<const char*, const char*> cases[] = {
      {"${n}", "3"},
      {"${n}${n}", R"("33")"},
      {"lr${rate}", "lr1e-05"},
      {"${list[1]}/${list.0}", R"("5/4")"},
      {"${m.${key}}", "6"},
      {"${alias}", "{b: 6, c: 6}"},
      {"${alias.c}", "6"},
      {"${d}", "7"},
      {"a/${later}", "???"},
      {"${plain}", R"("\\${n}")"},
      {R"(a\\${n}\${n})", R"("a\\3\\${n}")"},
      {"${oc.env:TRAINER_TEST_TEXT}", R"("[1, x]")"},
      {"${oc.decode:${oc.env:TRAINER_TEST_TEXT}}", "[1, x]"},
      {"${oc.env:TRAINER_TEST_UNSET,4}", R"("4")"},
      {"${oc.env:TRAINER_TEST_UNSET,null}", "null"},
      {"${oc.env:TRAINER_TEST_UNSET,'a}${oc.select:no,'b'}'}", "a}b"},
      {"${oc.select:later,${n}}", "3"},
      {"${oc.dict.keys:m}", "[b, c]"},
      {"${oc.dict.values:alias}", "[6, 6]"},
      {"y${now:%Y-%m}", "y1971-02"},
      {"${conf_dir:}/a.txt", "/conf/a.txt"}};
  for (const auto& [written, printed] : cases) {
    CHECK(to_flow_yaml(*resolved(base + "out: " + written).find("out")) == printed);
  }
}

TEST_CASE("each leading dot is a level, and a list is one") {
  CHECK(resolved("{x: 1, a: {x: 2, l: ['${..x}', '${...x}']}}").find("a.l")->text() == "[2, 1]");
}

TEST_CASE("a map may read itself through an alias") {
  CHECK(resolved("a: ${b}\nb: {x: 1, y: '${a.x}'}").find("a")->text() == "{x: 1, y: 1}");
}

TEST_CASE("all broken interpolations are told at once") {
  check_refused(
      [] {
        resolved(
            "width: 1\na: ${widht}\nb: ${c}\nc: x${b}\ne: ${oc.env:TRAINER_TEST_UNSET}\n"
            "f: ${add:1,2}\ng: ${open\nh: {i: '${h}'}\nj: ${..width}");
      },
      {"test.yaml:2", "did you mean 'width'?", "b -> c -> b", "TRAINER_TEST_UNSET is not set",
       "no resolver 'add'", "test.yaml:7", "h.i -> h.i", "above the top"});
}

TEST_CASE("interpolations that multiply or never end meet a limit") {
  std::string text = "k0: xxxxxxxx\n";
  std::string lists = text;
  std::string chain = "k100: 1\n";
  for (int i = 1; i <= 100; ++i) {
    text += fmt::format("k{0}: ${{k{1}}}${{k{1}}}\n", i, i - 1);
    lists += fmt::format("k{0}: ['${{k{1}}}', '${{k{1}}}']\n", i, i - 1);
    chain += fmt::format("k{}: ${{k{}}}\n", i - 1, i);
  }
  check_refused([&] { resolved(text); }, {"16 MiB"});
  check_refused([&] { resolved(lists); }, {"100000 values"});
  check_refused([&] { resolved(chain); }, {"64 interpolations"});
  setenv("TRAINER_TEST_TEXT", "${oc.decode:${oc.env:TRAINER_TEST_TEXT}}", 1);
  check_refused([] { resolved("a: ${oc.decode:${oc.env:TRAINER_TEST_TEXT}}"); }, {"64"});
}

}  // namespace
}  // namespace trainer::config
