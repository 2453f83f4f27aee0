#include "framework/base/json.h"

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

std::string nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

std::string refusal(const std::string& text) {
  return message_of<InputError>([&] { parse_json(text, "a.json", "REMEDY"); });
}

TEST_CASE("JSON nests up to 64 deep, and brackets in strings do not count") {
  CHECK(parse_json(nested(64), "a.json").is_array());
  check_mentions(refusal(nested(65)), {"a.json", "64", "REMEDY"});
  CHECK(parse_json(nested(65), "a.json", "", JsonDepth::Unlimited).is_array());
  CHECK(parse_json(R"(["\\", "\")" + nested(99) + "\"]", "a.json").size() == 2);
}

TEST_CASE("a fault in JSON is located, and its bytes are not quoted") {
  check_mentions(refusal("{\n\"a\": }"), {"a.json", "line 2, column 6", "REMEDY"});
  CHECK(refusal("[1,]").find("line") == std::string::npos);
  CHECK(refusal("\"\xFF\"").find('\xFF') == std::string::npos);
  check_mentions(refusal(std::string("{}\0x", 4)), {"zero byte"});
}

}  // namespace
}  // namespace trainer::testing
