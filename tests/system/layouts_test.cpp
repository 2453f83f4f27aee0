#include <numeric>

#include <sched.h>

#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

struct Job {
  Workspace space;
  TinyModel model{space, Family::Llama};
};

TEST_CASE_FIXTURE(Job, "four ranks on two nodes equal four on one, and take GPUs by local rank") {
  // In place of ssh: a daemon of its own for each "node", all on this machine's loopback.
  const fs::path agent = space.write("agent", R"(#!/bin/sh
export TMPDIR="$PWD/$1"
mkdir "$TMPDIR" && shift && exec sh -c "$*"
)");
  fs::permissions(agent, fs::perms::owner_all);
  const Words two_nodes{"OMPI_MCA_plm_rsh_agent=" + agent.string(),
                        "OMPI_MCA_plm_rsh_no_tree_spawn=1",
                        "OMPI_MCA_rtc=^hwloc",
                        "OMPI_MCA_btl=self,tcp",
                        "OMPI_MCA_btl_tcp_if_include=lo",
                        "OMPI_MCA_oob_tcp_if_include=lo"};
  const Words job = model.finetune + Words{"fsdp.sharding_strategy=hybrid_shard"};
  const Finished finished = Child(Words{mpirun_program(), "--host", "127.0.0.2:2,127.0.0.3:2",
                                        "--bind-to", "none", trainer_program()} +
                                      job + Words{"run.dir=two", "device=cuda"},
                                  space.path(), two_nodes + two_gpus())
                                .wait();
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  check_mentions(finished.err, {"rank 0 opens GPU 0", "rank 1 opens GPU 1", "rank 2 opens GPU 0",
                                "rank 3 opens GPU 1"});
  // By default a shard group is a node.
  check_identical(Run(space / "two"),
                  space.train("one", job + Words{"launcher.nproc=4", "fsdp.shard_size=2"}), 6);

  space.environment = two_gpus();
  space.refuses(job + Words{"launcher.nproc=4", "device=cuda"}, {"4 ranks", "2 GPUs"});
}

TEST_CASE_FIXTURE(Job, "ranks divide the cores that they may run on") {
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  const Words job = model.finetune + Words{"launcher.threads=auto", "train.steps=0"};
  for (const int ranks : {1, 2}) {
    check_mentions(space.train("run", job + Words{setting("launcher.nproc", ranks)}).log,
                   {fmt::format("cpu, {} thread", std::max(1, CPU_COUNT(&allowed) / ranks))});
  }
  const Words bound{"taskset", "--cpu-list", std::to_string(sched_getcpu()), trainer_program()};
  check_mentions(Child(bound + job, space.path()).wait().err, {"cpu, 1 thread)"});
}

TEST_CASE_FIXTURE(Job, "ranks that start seconds apart share one run folder") {
  for (const Words& folder : {Words{}, Words{"run.dir=outputs/today/${now:%H-%M-%S}"}}) {
    const Finished finished =
        Child(Words{mpirun_program(), "-n", "2", "--oversubscribe", trainer_program()} +
                  model.finetune + folder,
              space.path(), Moment{1, "exec", "trainer"}.sleep(2))
            .wait();
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    std::vector<Run> runs;
    for (const fs::path& day : fs::directory_iterator(space / "outputs")) {
      for (const fs::path& run : fs::directory_iterator(day)) runs.emplace_back(run);
    }
    REQUIRE(runs.size() == 1);
    CHECK(runs[0].tensors(6, "model/").size() == model.weights.size());
    fs::remove_all(space / "outputs");
  }
}

TEST_CASE_FIXTURE(Job, "no sample is repeated or skipped when batch size and layout change") {
  // The weights do not move, so a sample is known by its loss. An epoch is 40 samples.
  const Words job =
      model.finetune + Words{"optim.lr=1e-30", "data.shuffle=true", "train.steps=100"};
  const std::vector<double> by_sample =
      space.train("single", job + Words{"train.global_batch_size=1"}).metric("loss");
  const std::vector<std::pair<int64_t, Words>> legs{
      {7, {"launcher.nproc=3"}},
      {12, {"launcher.nproc=2", "train.micro_batch_size=2", "fsdp.sharding_strategy=no_shard"}},
      {5, {"launcher.nproc=4", "fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2"}},
      {3, {}}};
  std::vector<double> expected;
  auto next = by_sample.begin();
  for (const auto& [batch, layout] : legs) {
    for (int step = 0; step < 2; ++step, next += batch)
      expected.push_back(std::accumulate(next, next + batch, 0.0) / static_cast<double>(batch));
    space.train("run", job + layout +
                           Words{setting("train.global_batch_size", batch),
                                 setting("train.stop_at_step", std::ssize(expected))});
  }
  CHECK(worst_difference(Run(space / "run").metric("loss"), expected) < 1e-6);
}

TEST_CASE_FIXTURE(Job, "what three ranks save, one, two and four go on with") {
  const Words job = model.finetune + Words{"launcher.nproc=3"};
  const Run whole = space.train("whole", job + Words{"checkpoint.every=2"});
  const std::vector<double> losses = whole.metric("loss");
  for (const int ranks : {1, 2, 4}) {
    const Run run = space.train(std::to_string(ranks),
                                job + Words{setting("launcher.nproc", ranks),
                                            setting("checkpoint.resume", whole.checkpoint(2))});
    CHECK(worst_difference(run.metric("loss"), {losses.begin() + 2, losses.end()}) < 1e-5);
  }
}

}  // namespace
}  // namespace trainer::testing
