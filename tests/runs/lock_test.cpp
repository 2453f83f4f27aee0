// flock cannot be made to fail here, so each lock gets a file of its own, as on separate machines.

#include "framework/runs/lock.h"

#include "framework/base/error.h"
#include "tests/support/support.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::TempDir;

fs::path lease_in(const fs::path& folder) {
  fs::remove(folder / ".lock");
  return *fs::directory_iterator(folder);
}

TEST_CASE("a lease of another machine holds while it is renewed") {
  const TempDir dir;
  const runs::RunLock holder(dir.path(), 10ms);
  fs::rename(lease_in(dir.path()), dir / ".lease-elsewhere");
  testing::check_mentions(testing::message_of<InputError>([&] { runs::RunLock(dir.path(), 5s); }),
                          {"another job", dir.path()});
  CHECK(lease_in(dir.path()) == dir / ".lease-elsewhere");
}

TEST_CASE("a lease that is not renewed is taken over, and its holder learns of it") {
  const TempDir dir;
  const runs::RunLock frozen(dir.path(), 1h);
  CHECK(fs::equivalent(frozen.folder().value(), dir.path()));
  fs::rename(lease_in(dir.path()), dir / ".lease-elsewhere");
  const runs::RunLock successor(dir.path(), 20ms);
  CHECK_FALSE(fs::exists(dir / ".lease-elsewhere"));
  CHECK_FALSE(frozen.folder());
}

TEST_CASE("a lease of this machine holds its own folder, and not a copy") {
  const TempDir dir;
  fs::create_directory(dir / "run");
  {
    const runs::RunLock holder(dir / "run", 1h);
    lease_in(dir / "run");
    CHECK_THROWS_AS(runs::RunLock(dir / "run", 1h), InputError);
    fs::copy(dir / "run", dir / "copy");
    CHECK_NOTHROW(runs::RunLock(dir / "copy", 1h));
    fs::rename(dir / "run", dir / "moved");
    CHECK(holder.folder().value().filename() == "moved");
  }
  fs::remove(dir / "moved/.lock");
  CHECK(fs::is_empty(dir / "moved"));
}

}  // namespace
}  // namespace trainer::engine
