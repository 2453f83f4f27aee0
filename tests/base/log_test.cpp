#include "framework/base/log.h"

#include <algorithm>

#include "framework/base/console.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

// One case, because the log belongs to the process.
TEST_CASE("a rank writes a file only for a warning that rank 0 lacks, with its history") {
  const TempDir dir;
  logging::configure(logging::Level::Error, 5);
  Console console;
  for (int line = 0; line < 3000; ++line) console.info("line {}.", line);
  Console(false).warn("simulated");
  logging::write_in(dir / "logs");

  console.warn("shared");
  logging::settle_warnings(logging::recent_warnings());
  logging::flush();
  CHECK_FALSE(std::filesystem::exists(dir / "logs"));

  console.info("warning: only here");
  logging::settle_warnings("");
  logging::flush();
  const std::string text = read_file(dir / "logs/rank-5.log");
  check_mentions(text, {"rank 5 info: line 0.", "line 2999.", "rank 5 warning: only here\n"});
  CHECK(std::ranges::count(text, '\n') == 1000);
  CHECK(text.find("simulated") == std::string::npos);
}

}  // namespace
}  // namespace trainer::testing
