#include <algorithm>
#include <array>
#include <csignal>
#include <set>
#include <sstream>

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "framework/io/descriptor.h"
#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

struct Job {
  Workspace space;
  TinyModel model{space, Family::Gpt2};
  Words job = model.finetune;
  fs::path logs = space / "run/logs";

  Names files() const {
    Names names;
    for (const fs::path& file : fs::directory_iterator(logs)) names.insert(file.filename());
    return names;
  }

  /// Checks that every line has a time, this rank and a level.
  std::string log_of(int rank) const {
    const std::string text = read_file(logs / fmt::format("rank-{}.log", rank));
    const std::string stamp = fmt::format(R"(????-??-??T??:??:??.???Z rank {} [diwe]*: *)", rank);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);)
      CHECK_MESSAGE(fnmatch(stamp.c_str(), line.c_str(), 0) == 0, line);
    return text;
  }
};

TEST_CASE_FIXTURE(Job, "a healthy run has one file, which a resume appends to and a reader keeps") {
  job = job + Words{"launcher.nproc=2", "train.eval_every=2"};  // which every rank warns of
  const Run first = space.train("run", job + Words{"train.stop_at_step=3"});
  const std::string before = log_of(0);
  check_mentions(before, {"warning: train.eval_every", "parameters", "phase load", "exit code 0"});
  CHECK_FALSE(has(first.log, "phase load"));

  CHECK(space.train("run", job + Words{"run.log_level=error"}).log == "");
  const std::string after = log_of(0);
  REQUIRE(after.starts_with(before));
  check_mentions(after.substr(before.size()), {"resuming", "step 6/6"});

  for (const char* mode : {"mode=eval", "mode=verify"})
    CHECK(space.run({"conf=run/config.yaml", mode, "run.log_level=debug"}).code == 0);
  CHECK(log_of(0) == after);
  CHECK(files() == Names{"rank-0.log"});
}

TEST_CASE_FIXTURE(Job, "debug shows every rank, and leaves stdout alone") {
  const Finished finished =
      start(space, job + Words{"launcher.nproc=2", "run.log_level=debug"}).wait();
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  CHECK(finished.out == "");
  check_mentions(finished.err, {"Z rank 0 info: ", "Z rank 1 debug: phase load"});
  check_mentions(log_of(1), {"process ", "local rank 1", "device ", "phase train", "step 6 took"});
}

TEST_CASE_FIXTURE(Job, "the rank that sees another die logs it after its own history") {
  const Words death = Moment{1, "fsync", "/rank"}.raise(SIGKILL);
  CHECK(start(space, job + Words{"launcher.nproc=3"}, death).wait().code == 1);
  check_mentions(log_of(2), {"local rank 2", "phase train begins", "error: rank 1 (process "});
  CHECK(files() == Names{"rank-0.log", "rank-2.log"});
}

TEST_CASE_FIXTURE(Job, "a failure before the first step is logged, and leaves no run behind") {
  CHECK(start(space, job + Words{"data.path=absent.txt"}).wait().code == 2);
  CHECK_FALSE(fs::exists(space / "run"));
  CHECK(start(space, job + Words{"memory.limit=1KiB"}).wait().code == 1);
  check_mentions(log_of(0), {"error: ", "memory.limit"});
  CHECK_FALSE(has(space.train("run", job).log, "resuming"));
}

TEST_CASE_FIXTURE(Job, "a log that fails or hangs does not end or stall the run") {
  const Finished full = start(space, job, Moment{0, "write", "rank-0.log"}.fail(ENOSPC)).wait();
  CHECK(full.code == 0);
  check_mentions(full.err, {"warning: cannot write", "rank-0.log", "No space"});
  CHECK(full.err.find("cannot write") == full.err.rfind("cannot write"));

  fs::create_directories(space / "stuck/logs");
  REQUIRE(mkfifo((space / "stuck/logs/rank-0.log").c_str(), 0600) == 0);  // open never returns
  CHECK(space.train("stuck", job).saved_steps() == std::vector<int64_t>{6});
}

TEST_CASE_FIXTURE(Job, "the log has no secrets and no control characters") {
  job = job + Words{"+vars.token=s3cret", setting("run.dir", "run\x1b[2J\nforged")};
  logs = space / "run\x1b[2J\nforged/logs";
  REQUIRE(space.run(job + Words{"train.stop_at_step=3"}).code == 0);
  space.environment = Moment{0, "pread", "/rank-0"}.raise(SIGUSR1);
  const Finished stopped = space.run(job);
  check_mentions(stopped.err, {"nothing to save", "s3cret"});
  const std::string text = log_of(0);
  check_mentions(text, {"nothing to save", "vars.token", "\\x1b[2J", "forged"});
  CHECK_FALSE(has(text, "s3cret"));
  CHECK_FALSE(has(text, "\x1b"));
}

TEST_CASE_FIXTURE(Job, "the progress bar follows a resize of the terminal") {
  SUBCASE("in one process") {}
  SUBCASE("behind the launcher") { job.emplace_back("launcher.nproc=2"); }
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  REQUIRE((terminal >= 0 && unlockpt(terminal) == 0));
  const auto resize = [&](uint16_t columns) {
    const winsize size{24, columns};
    REQUIRE(ioctl(terminal, TIOCSWINSZ, &size) == 0);
  };
  std::string screen;
  /// Waits for the bar that shows `step`, and returns it.
  const auto bar_at = [&](const std::string& step) {
    wait_until([&] {
      std::array<char, 4096> bytes{};
      screen.append(bytes.data(), std::max<ssize_t>(read(terminal, bytes.data(), bytes.size()), 0));
      return has(screen, "] step " + step);
    });
    const size_t first = screen.rfind('[', screen.find("] step " + step));
    return screen.substr(first, screen.find('\r', first) - first);
  };

  resize(120);
  Child child(Words{"sh", "-c", R"(exec "$@" 2>"$0")", ptsname(terminal), trainer_program()} + job,
              space.path(), Moment{0, "write", "metrics.jsonl", 3}.sleep(2));
  CHECK(bar_at("1/6").size() > 60);
  resize(30);
  CHECK(child.wait().code == 0);
  CHECK(bar_at("6/6").size() == 29);
}

}  // namespace
}  // namespace trainer::testing
