#include <csignal>
#include <fstream>

#include <sys/wait.h>
#include <unistd.h>

#include "tests/checkpoint/fixtures.h"
#include "tests/checkpoint/system_calls.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using namespace testing;

const Shape kBase{300, 40};

/// A job with one frozen tensor and one that changes, which keeps only its newest step.
struct Job {
  Job(const fs::path& checkpoints, bool async) : writer({checkpoints, async}, device, {}) {}

  State state(int64_t step, const Shape& base = kBase) {
    State all{{filled_piece(device, 0, "base", base, Box::full(base)),
               filled_piece(device, step, "adapter", {5}, Box::full({5}))}};
    all.pieces.front().frozen = true;
    return all;
  }

  fs::path save(int64_t step, std::vector<int64_t> expired = {}) {
    writer.save(step, state(step), std::move(expired));
    writer.finish();
    return writer.folder_of(step);
  }

  Device device = strict_device();
  Writer writer;
};

fs::path frozen_file(const fs::path& folder) {
  return folder / Manifest::read(folder).file_name(1);
}

void check_valid(const fs::path& folder) {
  Reader reader(folder, {});
  CHECK_NOTHROW(reader.verify({}));
  CHECK(read_box(reader, "base", Box::full(kBase)) == pattern("base0", kBase, Box::full(kBase)));
  CHECK(read_box(reader, "adapter", Box::full({5})) ==
        pattern("adapter" + std::to_string(reader.step()), {5}, Box::full({5})));
}

TEST_CASE("frozen tensors are written once, and outlive the step that wrote them") {
  for (const bool async : {false, true}) {
    const TempDir dir;
    Job job(dir / "run", async);
    const fs::path name = frozen_file(job.save(1)).filename();
    CHECK(fs::hard_link_count(job.save(2) / name) == 2);

    Job resumed(dir / "run", async);
    CHECK_FALSE(resumed.writer.continue_from(2, resumed.state(2, {300, 41})));
    CHECK(resumed.writer.continue_from(2, resumed.state(2)));
    const fs::path last = resumed.save(3, {1, 2});
    CHECK(names_in(dir / "run") == std::vector<std::string>{"step-00000003"});
    CHECK(frozen_file(last).filename() == name);
    CHECK(resumed.device.host_pool().peak_bytes() < 4 * count_of(kBase) + 4096);
    fs::copy(last, dir / "elsewhere");
    fs::remove_all(dir / "run");
    check_valid(dir / "elsewhere");
  }
}

TEST_CASE("frozen files that cannot be linked are written again") {
  const TempDir dir;
  Job job(dir.path(), true);
  const fs::path first = frozen_file(job.save(1));
  bool has_links = true;
  SUBCASE("where there are no hard links") { has_links = false; }
  SUBCASE("when the last step is gone") { fs::remove_all(first.parent_path()); }
  SUBCASE("when the file is truncated") { fs::resize_file(first, 100); }
  {
    const Interception refuse(
        [&](auto call, auto&) { return !has_links && call == "link" ? EPERM : 0; });
    check_valid(job.save(2));
  }
  CHECK(fs::hard_link_count(frozen_file(job.writer.folder_of(2))) == 1);
  CHECK(fs::hard_link_count(frozen_file(job.save(3))) == 2);
}

TEST_CASE("a changed byte of a frozen file is found") {
  const TempDir dir;
  Job job(dir.path(), true);
  job.save(1);
  const fs::path folder = job.save(2);
  const fs::path file = frozen_file(folder);
  std::string bytes = read_file(file);
  for (const size_t at : {size_t{9}, bytes.size() / 2, bytes.size() - 1}) {
    bytes[at] ^= 1;
    std::ofstream(file, std::ios::binary) << bytes;
    check_mentions(message_of<CorruptInput>([&] { Reader(folder, {}).verify({}); }), {file});
    bytes[at] ^= 1;
  }
}

TEST_CASE("SIGKILL before any system call of a save that links loses nothing") {
  int moment = 0;
  for (bool killed = true; killed; ++moment) {
    CAPTURE(moment);
    const TempDir dir;
    Job job(dir.path(), false);
    job.save(1);
    std::fflush(nullptr);
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      int calls = 0;
      const Interception kill([&](auto, auto&) { return calls++ == moment ? raise(SIGKILL) : 0; });
      [&]() noexcept { job.save(2, {1}); }();
      _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    killed = status != 0;
    REQUIRE((!killed || WTERMSIG(status) == SIGKILL));
    sweep(dir.path());
    REQUIRE_FALSE(list(dir.path()).empty());
    CHECK(names_in(dir.path()).size() == list(dir.path()).size());
    for (const Entry& entry : list(dir.path())) check_valid(entry.folder);
  }
  CHECK(moment > 15);
}

}  // namespace
}  // namespace trainer::checkpoint
