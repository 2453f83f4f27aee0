#include "framework/base/format.h"

#include "tests/support/support.h"

namespace trainer::testing {
namespace {

TEST_CASE("commas stand only between digits") {
  CHECK(with_commas(123) == "123");
  CHECK(with_commas(-123) == "-123");
  CHECK(with_commas(1234567) == "1,234,567");
  CHECK(with_commas(-123456) == "-123,456");
}

}  // namespace
}  // namespace trainer::testing
