#include <bit>

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include "framework/config/grammar.h"
#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

/// Made of the pieces that the grammars care about.
std::string any_text() {
  static const Words kPieces{
      "${", "}",    "{",  "[",    "]",          "(",         ")",  "\\",  "'",     "\"",
      ",",  ":",    "=",  " ",    "\n",         "\r",        "\t", "#",   "-",     ".",
      "~",  "???",  "a",  "b",    "1",          "e",         "_",  "$",   "/",     "é",
      "<<", "null", "no", "*",    "\xC2\x85",   "\xFF",      "0",  "inf", "range", "@",
      "%",  "+",    "&",  "\x01", "oc.select:", "oc.decode:"};
  std::string text;
  for (int left = *rc::gen::inRange(0, 9); left > 0; --left) text += *rc::gen::elementOf(kPieces);
  return text;
}

Node any_node(int depth) {
  switch (*rc::gen::resize(100, rc::gen::inRange(0, depth > 0 ? 8 : 6))) {
    case 0:
      return {};
    case 1:
      return *rc::gen::arbitrary<int>() % 2 == 0;
    case 2:
      return *rc::gen::arbitrary<int64_t>();
    case 3:
      return std::bit_cast<double>(*rc::gen::arbitrary<int64_t>());
    case 4:
    case 5:
      return any_text();
    default:
      break;
  }
  Node node = *rc::gen::inRange(0, 2) == 0 ? Node::list() : Node::map();
  for (int left = *rc::gen::inRange(0, 5); left > 0; --left) {
    if (node.is_list()) {
      node.items().push_back(any_node(depth - 1));
    } else if (std::string key = any_text(); !node.child(key)) {
      node.entries().emplace_back(key, any_node(depth - 1));
    }
  }
  return node;
}

void check_property(void (*property)()) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = testing::long_run() ? 50'000 : 2'000;
  rc::detail::TestListenerAdapter silent;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), params, silent);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), report.str());
}

TEST_CASE("printing and then parsing is the identity") {
  check_property([] {
    const Node node = Node::map({{"key", any_node(3)}});
    for (const std::string& text : {to_yaml(node), to_flow_yaml(node)}) {
      RC_LOG(text);
      RC_ASSERT(resolve(yaml(text), {}) == node);
      RC_ASSERT(to_yaml(yaml(text)) == to_yaml(node));  // 1.0 has not become 1
    }
  });
}

TEST_CASE("any value can be written as an override") {
  check_property([] {
    const Node node = any_node(3);
    const std::string word = "key=" + to_override_value(node);
    RC_LOG(word);
    RC_ASSERT(to_yaml(Override::parse(word).value.node) == to_yaml(node));
  });
}

TEST_CASE("any text is either read or refused as bad input") {
  check_property([] {
    const std::string text = any_text() + any_text();
    RC_LOG(text);
    const std::function<void()> readers[] = {
        [&] { Override::parse("a=" + text); }, [&] { Override::parse(text); }, [&] { yaml(text); },
        [&] {
          resolve(Node::map({{"a", 1}, {"b", Node::interpolation("${" + text + "}")}}), {});
        }};
    for (const auto& read : readers) {
      try {
        read();
      } catch (const InputError& error) {
        RC_ASSERT(!std::string_view(error.what()).empty());
      }
    }
  });
}

}  // namespace
}  // namespace trainer::config
