// The program on emulated GPUs that fail, hang, are slow, are full, or are hidden from some ranks.

#include <algorithm>

#include "framework/base/host_name.h"
#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// Far less than a step's launches, so that the host is blocked in one when its GPU stalls.
const Words kShortQueue{"TRAINER_EMULATOR_QUEUE=8"};

Words planted(const std::string& fault) { return {"TRAINER_EMULATOR_NCCL_FAULT=" + fault}; }
Words sees(const std::string& gpus) { return {"TRAINER_EMULATOR_VISIBLE=" + gpus}; }

std::string on_this_host(int rank) {
  return fmt::format("rank {} on {}", rank, own_host_name().data());
}

struct Cluster {
  /// Starts a rank for each list of variables.
  Finished run(const std::vector<Words>& ranks, const Words& more = {}) const {
    for (const char* folder : {"run", "reports"}) fs::remove_all(space / folder);
    fs::create_directory(space / "reports");
    // A job that nothing ends fails here, with 124.
    Words command{"timeout", "60", mpirun_program(), "--oversubscribe", "--bind-to", "none"};
    for (const Words& variables : ranks) {
      command = command + Words{"-n", "1", "env", "TRAINER_EMULATOR_REPORT=reports"} + variables +
                Words{trainer_program()} + job + more + Words{":"};
    }
    command.pop_back();
    return Child(command, space.path()).wait();
  }

  std::string succeeds(const std::vector<Words>& ranks, const Words& more = {}) const {
    const Finished finished = run(ranks, more);
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    return finished.err;
  }
  std::string exits(int code, const std::vector<Words>& ranks, const Words& more = {}) const {
    const Finished finished = run(ranks, more);
    CHECK_MESSAGE(finished.code == code, finished.err);
    return finished.err;
  }

  /// A value of each rank's report, in rising order.
  std::vector<int64_t> reported(const std::string& key) const {
    std::vector<int64_t> values;
    for (const auto& file : fs::directory_iterator(space / "reports")) {
      const config::Node report = config::parse_json(read_file(file.path()), "a report");
      if (const config::Node* value = report.find(key)) values.push_back(value->integer());
    }
    std::ranges::sort(values);
    return values;
  }
  std::vector<int64_t> gpus_used() const {
    CHECK(reported("devices.1").empty());
    return reported("devices.0");
  }

  Workspace space;
  Words job = TinyModel(space, Family::Gpt2).finetune + Words{"device=cuda",
                                                              "run.dir=run",
                                                              "train.steps=1",
                                                              "train.precision=fp32",
                                                              "train.micro_batch_size=1",
                                                              "checkpoint.enabled=false"};
};

using Numbers = std::vector<int64_t>;

bool mentions(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST_SUITE("emulated") {
  TEST_CASE_FIXTURE(Cluster, "an NCCL error ends the job while the host is in a launch or in MPI") {
    // With a long queue, rank 1 queues its whole step, and then waits in MPI for rank 0.
    for (const Words& queue : {kShortQueue, Words{"TRAINER_EMULATOR_QUEUE=100000"}}) {
      check_mentions(exits(1, {kShortQueue, queue + planted("error reduce-scatter 5 1")},
                           {"launcher.timeout=1e6"}),
                     {on_this_host(1), "reduce-scatter", "a planted fault"});
    }
  }

  TEST_CASE_FIXTURE(Cluster, "an NCCL error in the warm-up ends the job") {
    const Words faulty = planted("error all-reduce 1 1");
    check_mentions(exits(1, {faulty, faulty}, {"parallel.pipeline=2"}), {"rank 1", "planted"});
  }

  TEST_CASE_FIXTURE(Cluster, "a collective that all have entered ends the job after the timeout") {
    const Words faulty = kShortQueue + planted("hang all-gather 9 1");
    check_mentions(exits(1, {faulty, faulty}, {"launcher.timeout=2"}),
                   {"all-gather of ranks 0 and 1", on_this_host(1), "launcher.timeout"});
  }

  TEST_CASE_FIXTURE(Cluster, "a hang is traced to its own group, though others wait behind it") {
    const Words faulty = kShortQueue + planted("hang send/receive 3 3");
    const std::string log =
        exits(1, {faulty, faulty, faulty, faulty}, {"launcher.timeout=2", "parallel.pipeline=2"});
    check_mentions(log, {"send/receive of ranks 1 and 3", on_this_host(3), "launcher.timeout"});
    CHECK_MESSAGE(log.find("error:") == log.rfind("error:"), log);
  }

  TEST_CASE_FIXTURE(Cluster, "a rank that is slower than the timeout is waited for") {
    for (const auto& [fault, layout] : {std::pair{"slow reduce-scatter 5 1", "parallel.pipeline=1"},
                                        {"slow send/receive 2 0", "parallel.pipeline=2"}}) {
      const Words slow = kShortQueue + planted(fault);
      succeeds({slow, slow}, {"launcher.timeout=2", layout});
      CHECK(Run(space / "run").summary("ranks.0.phases.train.seconds").number() > 3);
    }
  }

  TEST_CASE_FIXTURE(Cluster, "every route is connected before the free memory is measured") {
    succeeds({{}, {}, {}, {}}, {"parallel.pipeline=2"});
    CHECK(reported("late_connections") == Numbers{0, 0, 0, 0});
  }

  TEST_CASE_FIXTURE(Cluster, "a job that does not fit in a GPU's free memory is refused") {
    const Words larger{"train.global_batch_size=8", "train.micro_batch_size=4"};
    const int64_t needed =
        space.train("plan", job + larger + Words{"mode=plan", "launcher.nproc=2"})
            .summary("ranks.0.phases.train.device_footprint_bytes", "plan.json")
            .integer();
    const auto leaving = [](int64_t bytes) {
      const int64_t usable = (int64_t{4} << 30) - (128 << 20);
      return Words{fmt::format("TRAINER_EMULATOR_TAKEN={}", usable - bytes)};
    };
    succeeds({leaving(needed), {}}, larger);
    const Run run(space / "run");
    const std::vector<double> losses = run.metric("loss");
    CHECK(run.summary("recompute").text() == "none");
    const Words pinned = larger + Words{"train.recompute=none"};
    const std::string log = exits(1, {leaving(needed - 1), {}}, pinned);
    check_mentions(log, {"rank 0", "memory.limit", "auto", "free", "overrides fit"});
    CHECK(!fs::exists(space / "run/metrics.jsonl"));
    succeeds({leaving(needed - 1), {}}, pinned + Words{"memory.limit=null"});
    // What is free may raise recomputation, but it never changes the micro-batch, or the results.
    succeeds({leaving(needed - 1), {}}, larger + Words{"train.micro_batch_size=auto"});
    CHECK(run.summary("recompute").text() != "none");
    CHECK(run.summary("micro_batch_size").integer() == 4);
    CHECK(run.metric("loss") == losses);
  }

  TEST_CASE_FIXTURE(Cluster, "ranks that each see only their own GPU do without peer-to-peer") {
    check_mentions(succeeds({sees("5"), sees("2")}), {"NCCL_P2P_DISABLE", "--gpu-bind=none"});
    CHECK(gpus_used() == Numbers{2, 5});
    const Words insisting{"NCCL_P2P_DISABLE=0"};
    check_mentions(exits(1, {sees("5") + insisting, sees("2") + insisting}),
                   {"invalid device ordinal"});
    CHECK(!mentions(succeeds({sees("5,2"), sees("5,2")}), "NCCL_P2P_DISABLE"));
  }

  TEST_CASE_FIXTURE(Cluster, "ranks that are dealt to sockets in turn take distinct GPUs") {
    succeeds({sees("0,1"), sees("2,3"), sees("0,1"), sees("2,3")});
    CHECK(gpus_used() == Numbers{0, 1, 2, 3});
  }

  TEST_CASE_FIXTURE(Cluster, "ranks share a GPU only if NCCL takes them for different hosts") {
    check_mentions(exits(2, {sees("3"), sees("3")}), {"device", "2 ranks", "1 GPU"});
    const std::string log =
        succeeds({sees("3") + Words{"NCCL_HOSTID=a"}, sees("3") + Words{"NCCL_HOSTID=b"}});
    CHECK(gpus_used() == Numbers{3, 3});
    CHECK(!mentions(log, "NCCL_P2P_DISABLE"));
  }

  TEST_CASE_FIXTURE(Cluster, "a rank without a GPU does not fall back to the CPU alone") {
    check_mentions(exits(2, {{}, {"TRAINER_EMULATOR_DEVICES=0"}}, {"device=auto"}),
                   {"no GPU", "rank 1"});
  }
}

}  // namespace
}  // namespace trainer::testing
