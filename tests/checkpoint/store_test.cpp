#include "tests/checkpoint/fixtures.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using namespace testing;
using Steps = std::vector<int64_t>;

TEST_CASE("only step folders are listed, in order, whole or not") {
  const TempDir dir;
  CHECK(list(dir / "absent").empty());
  for (const char* name : {"step-100000000", "step-99999999", "step-00000000", "step-7",
                           "step-00000008.copy", "step--0000009", "best"}) {
    fs::create_directory(dir / name);
  }
  const fs::path file = dir.write("step-00000005", "");
  dir.write("step-00000006/config.json", "{}");
  CHECK(steps_in(dir.path()) == Steps{0, 99'999'999, 100'000'000});
  CHECK(is_checkpoint(dir / "step-00000000/"));
  CHECK_FALSE(is_checkpoint(dir / "best"));
  check_mentions(message_of<InputError>([&] { list(file); }), {file});

  fs::rename(save_alone({dir.path(), 0}, 1), dir / "best");
  CHECK(is_checkpoint(dir / "best"));
  CHECK(holds_patterns(dir / "best"));
}

TEST_CASE("retention keeps the newest, and never trades the new one for later ones") {
  const TempDir dir;
  for (const int64_t step : {1, 2, 3}) save_alone({dir.path(), 0}, step);
  CHECK(steps_in(dir.path()) == Steps{1, 2, 3});
  save_alone({dir.path(), 2}, 4);
  CHECK(steps_in(dir.path()) == Steps{3, 4});
  fs::create_directory(step_folder(dir.path(), 9));
  save_alone({dir.path(), 1}, 5);
  CHECK(steps_in(dir.path()) == Steps{5, 9});
}

TEST_CASE("what is set aside outlives later saves, and so does what is not ours") {
  const TempDir dir;
  const fs::path first = set_aside(save_alone({dir.path()}, 1) / "");
  const fs::path second = set_aside(save_alone({dir.path()}, 1));
  CHECK(list(dir.path()).empty());
  const fs::path notes = dir.write("step-00000003", "notes");
  save_alone({dir.path(), 1}, 2);
  check_mentions(message_of<std::runtime_error>([&] {
                   save_alone({dir.path(), 1}, 3);
                 }),
                 {notes, "move it away"});
  CHECK(names_in(dir.path()) == std::vector<std::string>{"damaged-step-00000001",
                                                         "damaged-step-00000001-2", "step-00000002",
                                                         "step-00000003"});
  CHECK(holds_patterns(first));
  CHECK(holds_patterns(second));
}

}  // namespace
}  // namespace trainer::checkpoint
