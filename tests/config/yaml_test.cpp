#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

TEST_CASE("a file's scalars are typed as Hydra types them") {
  const std::pair<const char*, const char*> cases[] = {{"1e-4", "0.0001"},
                                                       {"3e4", "30000.0"},
                                                       {"-.5", "-0.5"},
                                                       {"1e-5", "1.0e-05"},
                                                       {"010", "8"},
                                                       {"0x1F", "31"},
                                                       {"1_000", "1000"},
                                                       {"08", "\"08\""},
                                                       {"False", "false"},
                                                       {"on", "true"},
                                                       {"tRuE", "tRuE"},
                                                       {"'no'", "\"no\""},
                                                       {"~", "null"},
                                                       {"-.inf", "-.inf"},
                                                       {"inf", "inf"},
                                                       {"12:30:00", "\"12:30:00\""},
                                                       {"!!str 1", "\"1\""},
                                                       {"!!float 2", "2.0"},
                                                       {"\"???\"", "???"},
                                                       {"'1e-4'", "\"1e-4\""},
                                                       {"9007199254740993", "9007199254740993"}};
  for (const auto& [written, printed] : cases) {
    CHECK(to_yaml(yaml(fmt::format("on: {}", written))) == fmt::format("\"on\": {}\n", printed));
  }
}

TEST_CASE("merge keys are shallow, and the first source wins") {
  const Node node =
      yaml("a: &a {x: 1, m: {p: 1}}\nb: &b {x: 2, y: 2}\nc: {<<: [*a, *b], m: {q: 3}}");
  CHECK(*node.find("c") == yaml("{x: 1, y: 2, m: {q: 3}}"));
}

TEST_CASE("values know their line") {
  const Node node = yaml("a:\n\n  empty:\n\n  b: 1\n");
  CHECK(node.find("a.b")->origin() == "test.yaml:5");
  CHECK(node.find("a.empty")->origin() == "test.yaml:3");
}

TEST_CASE("malformed YAML is refused with its place") {
  check_refused([] { yaml("a: 1\nb: 2\na: 3\n"); }, {"test.yaml:3", "'a'", "test.yaml:1"});
  check_refused([] { yaml("a: 1\nb: 'open\nc: 2\n"); }, {"test.yaml:", "never closed"});
  check_refused([] { yaml("a:\n\tb: 2\n"); }, {"test.yaml:2", "tab"});
  check_refused([] { yaml("a: 1\n---\nb: 2\n"); }, {"test.yaml:3", "second document"});
  check_refused([] { yaml("a: &a [*a]"); }, {"alias"});
  check_refused([] { yaml("a: !!int x"); }, {"'x'"});
  check_refused([] { yaml(","); }, {"comma"});
}

TEST_CASE("alias bombs and deep nesting meet a limit") {
  std::string bomb = "k0: &k0 [x, x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("k{0}: &k{0} [*k{1}, *k{1}]\n", i, i - 1);
  check_refused([&] { yaml(bomb); }, {"100000 values"});
  const std::string deep = std::string(1000, '[') + std::string(1000, ']');
  check_refused([&] { yaml(deep); }, {"64 levels"});
  check_refused([&] { parse_json(deep, "deep.json"); }, {"deep.json", "64 levels"});
}

TEST_CASE("JSON keeps its types, and its strings are only text") {
  const Node node =
      parse_json("\xEF\xBB\xBF{\"a\": [1, 1e-5, null, true], \"b\": \"${a}\"}", "c.json");
  CHECK(node.text() == R"({a: [1, 1.0e-05, null, true], b: "\\${a}"})");
  CHECK(node.find("a.1")->origin() == "c.json");
  check_refused([] { parse_json("{\n\"a\": }", "c.json"); }, {"c.json", "line 2"});
}

TEST_CASE("a node is edited by dotted keys") {
  Node node;
  node.set("a.b.c", 1);
  node.set("a.list", Node::list({"x", "y", "z"}));
  node.set("a.list.-1", true);
  node.erase("a.list.0");
  node.erase("no.such.key");
  CHECK(node == yaml("a: {list: [y, true], b: {c: 1}}"));
  CHECK(node != yaml("a: {list: [y, true], b: {c: '1'}}"));
  const auto all = leaves(node);
  REQUIRE(all.size() == 2);
  CHECK(all[0].first == "a.b.c");
  CHECK(all[1].second.text() == "[y, true]");
}

TEST_CASE("a printed override is quoted only as far as it must be") {
  CHECK(quote_override("k", "/runs/epoch=3.ckpt") == "k=/runs/epoch=3.ckpt");
  CHECK(quote_override("k", "10") == R"('k="10"')");
  CHECK(quote_override("k", "it's a,b") == R"('k="it'\''s a,b"')");
}

}  // namespace
}  // namespace trainer::config
