#include <csignal>
#include <fstream>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "framework/config/yaml.h"
#include "tests/cli/process.h"

namespace trainer::cli {
namespace {

using testing::check_mentions;

struct Ranks : Shell {
  /// Returns once the ranks of the job in `run_dir` are running.
  pid_t start_ranks(const std::string& arguments, const std::string& run_dir = ".") {
    const pid_t parent = start("$T conf=demo launcher.nproc=2 " + arguments);
    wait_until([&] { return std::filesystem::exists(path() / run_dir / "metrics.jsonl"); });
    return parent;
  }

  bool any_rank_lives() const {
    for (const int rank : {0, 1}) {
      std::ifstream command(
          fmt::format("/proc/{}/cmdline", seen(".", rank).find("pid")->integer()));
      if (command.peek() != EOF) return true;  // a zombie's is empty
    }
    return false;
  }
};

TEST_CASE_FIXTURE(Ranks, "launcher.nproc starts ranks, with no ssh and no noise") {
  const std::string note = "a \"b\" $c : --mca";
  const Outcome outcome = run("env -i PATH=/nowhere $T conf=demo launcher.nproc=3 act.exit=75 " +
                              config::quote_override("note", note));
  CHECK(outcome.code == 75);
  CHECK(outcome.err == "");
  CHECK(seen(".", 2).find("world")->integer() == 3);
  CHECK(seen(".", 2).find("note")->text() == note);
  CHECK_FALSE(seen(".").find("terminal"));
}

TEST_CASE_FIXTURE(Ranks, "launcher.nproc needs no HOME, PATH or entry in /etc/passwd") {
  // Only root can become a user whom the machine does not know.
  std::filesystem::permissions(path(), std::filesystem::perms::all);
  const std::string stranger = "setpriv --reuid 54321 --regid 54321 --clear-groups ";
  const bool can_switch = run(stranger + "$T conf=demo --cfg job").code == 0;
  const Outcome outcome = run((can_switch ? stranger : "") +
                              "env -i $T conf=demo launcher.nproc=2 'note=${oc.env:HOME,unset}'");
  REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
  CHECK(seen(".", 1).find("note")->text() == "unset");
}

TEST_CASE_FIXTURE(Ranks, "copies that cannot find each other are refused") {
  for (const std::string variable : {"WORLD_SIZE", "PMI_SIZE"}) {
    for (const char* more : {"", "launcher.nproc=2", "-m note=a,b"}) {
      const Outcome outcome = run("env " + variable + "=4 $T conf=demo " + more);
      CHECK(outcome.code == 2);
      check_mentions(outcome.err, {variable + "=4", "launcher.nproc"});
    }
    CHECK(run("env " + variable + "=1 $T conf=demo").code == 0);
  }
}

TEST_CASE_FIXTURE(Ranks, "the ranks learn the terminal's width") {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  const winsize size{24, 123};
  REQUIRE((terminal >= 0 && unlockpt(terminal) == 0 && ioctl(terminal, TIOCSWINSZ, &size) == 0));
  CHECK(run(fmt::format("sh -c '$T conf=demo launcher.nproc=2 2>{}'", ptsname(terminal))).code ==
        0);
  close(terminal);
  CHECK(seen(".").find("terminal")->text() == "123");
}

TEST_CASE_FIXTURE(Ranks, "under a launcher nothing is spawned, and an error is told once") {
  const std::string launch =
      "env WORLD_SIZE=2 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 " MPIRUN
      " -n 2 --oversubscribe $T conf=demo ";
  CHECK(run(launch + "launcher.nproc=3").code == 0);
  CHECK(seen(".").find("world")->integer() == 2);
  const Outcome outcome = run(launch + "optim.lrr=1");
  CHECK(outcome.code == 2);
  check_mentions(outcome.err, {"unknown key"});
  CHECK(outcome.err.find("unknown key") == outcome.err.rfind("unknown key"));
}

TEST_CASE_FIXTURE(Ranks, "a signal to the whole foreground group reaches the ranks as SIGUSR1") {
  int number = SIGINT;
  SUBCASE("SIGINT") {}
  SUBCASE("SIGTERM") { number = SIGTERM; }
  kill(-start_ranks("act.wait=until_stopped"), number);
  CHECK(finish().code == 75);
}

TEST_CASE_FIXTURE(Ranks, "a signal stops a sweep after its running job") {
  kill(start_ranks("-m run.dir=s act.wait=until_stopped,no", "s/act.wait=until_stopped"), SIGUSR1);
  const Outcome outcome = finish();
  CHECK(outcome.code == 75);
  check_mentions(outcome.out, {"stopped  7", "waiting"});
}

TEST_CASE_FIXTURE(Ranks, "a second Ctrl-C kills the ranks") {
  const pid_t parent = start_ranks("act.wait=forever");
  kill(parent, SIGINT);
  wait_until(
      [&] { return testing::read_file(path() / ".err").find("again") != std::string::npos; });
  usleep(200'000);  // a person's two presses
  kill(parent, SIGINT);
  CHECK(finish().code == 130);
  CHECK_FALSE(any_rank_lives());
}

TEST_CASE_FIXTURE(Ranks, "no rank outlives a killed parent") {
  const pid_t parent = start_ranks("act.wait=forever");
  REQUIRE(any_rank_lives());
  kill(parent, SIGKILL);
  wait_until([&] { return !any_rank_lives(); });
}

TEST_CASE_FIXTURE(Ranks, "a lost rank is a failure") {
  const Outcome outcome = trainer("conf=demo launcher.nproc=2 act.signal=9");
  CHECK(outcome.code == 1);
  check_mentions(outcome.err, {"signal 9"});
}

}  // namespace
}  // namespace trainer::cli
