#include <csignal>

#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// Otherwise mpirun sleeps for two seconds after any exit code but 0.
const Words kNoGrace{"OMPI_MCA_odls_base_sigkill_timeout=0"};

struct Job {
  Workspace space;
  TinyModel model{space, Family::Llama};
  Words job = model.finetune + model.dropout + precision("fp8") +
              Words{"launcher.nproc=2",   "data.shuffle=true",  "data.val_fraction=0.2",
                    "train.eval_every=2", "checkpoint.every=3", "checkpoint.async=false"};
  Run run{space / "run"};

  Finished stop(const Words& fault, const Words& more = {}) const {
    Finished finished = start(space, job + more, fault + kNoGrace).wait();
    REQUIRE_MESSAGE(finished.code == 75, finished.err);
    return finished;
  }

  Finished stop_through_launcher(const Moment& moment, int signal) const {
    Child child = start(space, job, moment.await_signal() + kNoGrace);
    wait_until([&] { return fs::remove(space / "awaiting"); });
    child.signal(signal);
    Finished finished = child.wait();
    REQUIRE_MESSAGE(finished.code == 75, finished.err);
    return finished;
  }

  void check_continues(const Finished& stopped, int64_t to_step = 6) const {
    const Finished finished = Child({"sh", "-c", printed_command(stopped)}, space.path(),
                                    {"OMPI_MCA_rmaps_base_oversubscribe=1"})
                                  .wait();
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    check_identical(run, space.train("whole", job + Words{setting("train.stop_at_step", to_step)}),
                    to_step);
  }
};

TEST_CASE_FIXTURE(Job, "a signal before or during the load stops the job with nothing written") {
  const Moment loading{0, "pread", "safetensors", 256 + 9};  // past the samples of the weights
  const Moment loading_own{1, "pread", "safetensors", 9};
  const Words unsynced{"fsdp.sync_module_states=false"};
  const std::vector<Finished> stops{
      stop(Moment{1, "exec", "trainer"}.raise(SIGUSR1)),
      stop(Moment{1, "MPI_Init_thread", "trainer"}.raise(SIGTERM)),
      stop(loading_own.raise(SIGINT), unsynced),
      stop(loading_own.raise(SIGUSR1), unsynced + Words{"fsdp.ram_efficient_loading=false"}),
      stop_through_launcher(loading, SIGTERM)};
  for (const Finished& stopped : stops) check_mentions(stopped.err, {"nothing to save"});
  CHECK_FALSE(fs::exists(run.folder()));
  check_continues(stops.back());
}

TEST_CASE_FIXTURE(Job, "signals during steps, evaluations, saves and a resume leave no trace") {
  const auto check_stopped_after = [&](const Finished& stopped, int64_t step, size_t evaluations) {
    check_mentions(stopped.err, {fmt::format("stopped after step {};", step)});
    CHECK(fs::exists(run.checkpoint(step)));
    CHECK(run.metric("val_loss").size() == 1 + evaluations);
  };
  const auto line = [](int64_t nth) { return Moment{0, "write", "metrics.jsonl", nth}; };
  check_stopped_after(stop_through_launcher(line(2), SIGINT), 1, 0);
  check_stopped_after(stop(line(1).raise(SIGTERM)), 2, 0);
  check_mentions(
      stop(Moment{1, "pread", "/rank", 20}.raise(SIGTERM), {"model.dist_ckpt_load_on_device=false"})
          .err,
      {"nothing to save"});
  check_stopped_after(stop(Moment{1, "pwrite", "/rank", 20}.raise(SIGUSR1)), 3, 1);
  // The lines are those of step 4, its evaluation, step 5 and step 6, the last.
  const Finished stopped = stop(line(4).raise(SIGUSR1));
  check_stopped_after(stopped, 6, 2);
  check_continues(stopped);
}

TEST_CASE_FIXTURE(Job, "a stop after the validation of step 0 does not log it twice") {
  stop(Moment{0, "write", "metrics.jsonl"}.raise(SIGUSR1));
  CHECK(space.train("run", job + Words{"train.stop_at_step=1"}).metric("step") ==
        std::vector<double>{0, 1});
}

TEST_CASE_FIXTURE(Job, "an evaluation that was made up is not made up again") {
  stop(Moment{0, "write", "metrics.jsonl", 3}.raise(SIGUSR1));
  space.train("run", job + Words{"train.stop_at_step=3"});
  fs::remove_all(run.checkpoint(3));
  space.train("run", job);
  CHECK(run.metric("step") == std::vector<double>{0, 1, 2, 2, 3, 4, 4, 5, 6, 6});
}

TEST_CASE_FIXTURE(Job,
                  "under mpirun the printed command has the launcher and the step to stop at") {
  const Words command = Words{mpirun_program(), "-n", "2", "--oversubscribe", trainer_program()} +
                        job + Words{"launcher.nproc=1", "run.dir=run", "train.stop_at_step=5"};
  const Finished stopped =
      Child(command, space.path(), Moment{1, "pwrite", "/rank", 20}.raise(SIGTERM)).wait();
  REQUIRE_MESSAGE(stopped.code == 75, stopped.err);
  check_continues(stopped, 5);
}

TEST_CASE_FIXTURE(Job,
                  "SIGTERM or SIGHUP to every process of a job leaves the ranks time to save") {
  // With no grace, an mpirun that saw the signal would kill its ranks at once.
  for (const int signal : {SIGTERM, SIGHUP}) {
    Child child = start(space, job + Words{"data.val_fraction=0"},
                        Moment{0, "write", "metrics.jsonl"}.await_signal() + kNoGrace);
    wait_until([&] { return fs::remove(space / "awaiting"); });
    const auto processes = processes_in(space);
    REQUIRE(processes.size() == 4);
    for (const auto& process : processes) kill(process.second, signal);
    const Finished stopped = child.wait();
    CHECK_MESSAGE(stopped.code == 75, stopped.err);
  }
  CHECK(run.saved_steps() == std::vector<int64_t>{1, 2});
}

TEST_CASE_FIXTURE(Job, "under nohup, SIGHUP stops nothing") {
  const Words command = Words{"nohup", trainer_program()} + job + Words{"launcher.nproc=1"};
  const Words hangup = Moment{0, "write", "metrics.jsonl"}.raise(SIGHUP);
  CHECK(Child(command, space.path(), hangup).wait().code == 0);
}

TEST_CASE_FIXTURE(Job, "a time limit asks for a requeue only after progress") {
  job = job + Words{"launcher.nproc=1"};
  const Finished idle = start(space, job + Words{"train.time_limit=0.000001"}).wait();
  CHECK(idle.code == 1);
  check_mentions(idle.err, {"train.time_limit"});
  CHECK(run.saved_steps().empty());

  // The run remembers how long its last save took, and this one leaves time for one step.
  space.train("run", job + Words{"train.stop_at_step=1"});
  std::string record = read_file(run.folder() / "run.json");
  const size_t field = record.find("\"save_seconds\"");
  record.replace(field, record.find(',', field) - field, "\"save_seconds\": 600");
  space.write("run/run.json", record);
  const Finished stopped = stop({}, {"train.time_limit=1000"});
  CHECK(run.saved_steps() == std::vector<int64_t>{1, 2});
  check_continues(stopped);
}

TEST_CASE_FIXTURE(
    Job, "a job without checkpoints asks for no requeue, and promises no way to continue") {
  const Words unsaved = job + Words{"launcher.nproc=1", "checkpoint.enabled=false"};
  const Finished stopped =
      start(space, unsaved, Moment{0, "write", "metrics.jsonl", 2}.raise(SIGTERM)).wait();
  CHECK(stopped.code == 1);
  CHECK(start(space, unsaved, Moment{0, "pread", "safetensors"}.raise(SIGTERM)).wait().code == 1);
  check_mentions(stopped.err, {"step 1, which is lost"});
  CHECK(stopped.err.find("continue") == std::string::npos);
}

}  // namespace
}  // namespace trainer::testing
