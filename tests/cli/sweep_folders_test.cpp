#include "framework/cli/sweep_folders.h"

#include "tests/support/support.h"

namespace trainer::cli {
namespace {

TEST_CASE("a job's folder is found from a few jobs' configs, however large the sweep") {
  const std::vector<config::Job> jobs = config::expand_sweep(
      {config::Override::parse("a=range(100)"), config::Override::parse("b=range(10)")},
      config::SearchPath({}));
  for (const std::string run_dir : {"", "all", "own"}) {
    int reads = 0;
    SweepFolders folders(jobs, [&](size_t job) {
      ++reads;
      config::Node settings = config::Node::map();
      const std::string values = std::to_string(job / 10) + "/" + std::to_string(job % 10);
      settings.set("run.dir", run_dir == "own" ? "own/" + values : run_dir);
      return settings;
    });
    const std::string folder = folders.choose(567).folder;
    CHECK(folder.starts_with(run_dir.empty() ? "outputs/sweep-" : run_dir));
    CHECK(folder.ends_with(run_dir == "own" ? "own/56/7" : "/a=56+b=7"));
    CHECK(reads <= 3);
  }
}

}  // namespace
}  // namespace trainer::cli
