// Ranks that find each other through variables, on the loopback.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <list>
#include <thread>

#include "framework/comm/rendezvous.h"
#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// What the ranks of a job left.
struct Ended {
  std::vector<int> codes;
  std::string err;

  void check(int code, std::initializer_list<std::string> parts = {}) const {
    REQUIRE_MESSAGE(codes == std::vector(codes.size(), code), err);
    check_mentions(err, parts);
  }
  bool says_once(const std::string& part) const {
    return err.find(part) != std::string::npos && err.find(part) == err.rfind(part);
  }
};

Ended wait_for(std::list<Child>& children) {
  Ended ended;
  for (Child& child : children) {
    const Finished finished = child.wait();
    ended.codes.push_back(finished.code);
    ended.err += finished.err + finished.out;
  }
  children.clear();
  return ended;
}

struct Job {
  Workspace space;
  TinyModel model{space, Family::Llama};
  Words job = model.finetune + Words{"checkpoint.every=2", "launcher.threads=1"};
  Run run{space / "run"};
  comm::Socket reserved = comm::Socket::reserve_port();
  Words master{"MASTER_ADDR=127.0.0.1", setting("MASTER_PORT", reserved.port())};
  std::list<Child> ranks;

  Words place(int rank, int size) const {
    return master + Words{setting("RANK", rank), setting("WORLD_SIZE", size)};
  }
  Child& add(const Words& variables, const Words& more = {"run.dir=run"}) {
    return ranks.emplace_back(Words{trainer_program()} + job + more, space.path(), variables);
  }
  /// `fault` befalls the rank `victim`.
  Ended run_ranks(int size, int victim = -1, const Words& fault = {}) {
    for (int rank = 0; rank < size; ++rank)
      add(place(rank, size) + (rank == victim ? fault : Words{}));
    return wait_for(ranks);
  }
  void check_same_as_nproc(int size) const {
    check_identical(run, space.train("mpi", job + Words{setting("launcher.nproc", size)}), 6);
  }
  void wait_for_rank_0() const {
    wait_until([&] {
      try {
        return comm::Socket::connect("127.0.0.1", reserved.port(), comm::seconds_from_now(5))
            .is_open();
      } catch (const comm::ConnectionError&) {
        return false;
      }
    });
  }
};

TEST_CASE_FIXTURE(Job, "every collective works over Gloo") {
  constexpr int kRanks = 6;
  for (int rank = 0; rank < kRanks; ++rank)
    ranks.emplace_back(Words{TRAINER_TEST_WORLD}, space.path(), place(rank, kRanks));
  wait_for(ranks).check(0);
}

TEST_CASE_FIXTURE(Job, "a job that is stopped, loses a rank and resumes equals launcher.nproc") {
  job = job + model.dropout + Words{"launcher.timeout=1e6", "checkpoint.async=false"};
  run_ranks(3, 2, Moment{0, "fsync", "/rank"}.raise(SIGTERM)).check(75, {"stopped after step"});

  const Ended lost = run_ranks(3, 1, Moment{0, "fsync", "/rank"}.raise(SIGKILL));
  const std::vector codes{1, 128 + SIGKILL, 1};
  CHECK_MESSAGE(lost.codes == codes, lost.err);
  check_mentions(lost.err, {"error: rank 1 (process ", "has died"});
  CHECK_MESSAGE(lost.says_once("error: "), lost.err);

  run_ranks(3).check(0, {"resuming from"});
  const auto is_shard = [](const fs::path& file) {
    return file.filename().string().starts_with("rank");
  };
  CHECK(std::ranges::count_if(fs::directory_iterator(run.checkpoint(6)), is_shard) == 3);
  check_same_as_nproc(3);
}

TEST_CASE_FIXTURE(Job, "a frozen rank is named, and the others end") {
  job.emplace_back("launcher.timeout=2");
  const Child frozen(Words{trainer_program()} + job + Words{"run.dir=run"}, space.path(),
                     place(0, 3) + Moment{0, "write", "metrics.jsonl", 3}.raise(SIGSTOP));
  for (const int rank : {1, 2}) add(place(rank, 3));
  const Ended ended = wait_for(ranks);
  ended.check(1, {"error: rank 0 (process ", "launcher.timeout"});
  CHECK_MESSAGE(ended.says_once("error: "), ended.err);
}

TEST_CASE_FIXTURE(Job, "Kubeflow's RANK counts pods, and each pod starts its own ranks") {
  job = job + Words{"parallel.tensor=2", "parallel.pipeline=2"};
  for (const int pod : {0, 1}) add(place(pod, 4) + Words{"PET_NNODES=2", "PET_NPROC_PER_NODE=2"});
  wait_for(ranks).check(0);
  check_same_as_nproc(4);
}

TEST_CASE_FIXTURE(Job, "TRAINER_TRANSPORT=gloo has launcher.nproc do without mpirun") {
  job.emplace_back("launcher.nproc=2");
  Child child = start(
      space, job,
      Moment{0, "write", "metrics.jsonl", 2}.await_signal() + Words{"TRAINER_TRANSPORT=gloo"});
  wait_until([&] { return fs::exists(space / "awaiting"); });
  CHECK(processes_in(space).size() == 3);
  child.signal(SIGTERM);
  const Finished stopped = child.wait();
  CHECK_MESSAGE(stopped.code == 75, stopped.err);
  CHECK(!run.saved_steps().empty());
  CHECK(processes_in(space).empty());
  space.environment = {"TRAINER_TRANSPORT=nccl"};
  space.refuses(job, {"TRAINER_TRANSPORT=nccl", "gloo"});
}

TEST_CASE_FIXTURE(Job, "a rank of another job is turned away, and the job goes on") {
  add(place(0, 2));
  wait_for_rank_0();  // which also shows that a stray connection does no harm
  space.environment = place(1, 2);
  space.refuses(job + Words{"run.dir=other"}, {"another job", "MASTER_PORT"});
  space.environment.emplace_back("TRAINER_JOB_ID=other");
  space.refuses(job + Words{"run.dir=run"}, {"another job"});
  space.environment = place(0, 2);
  space.refuses(job, {std::to_string(reserved.port()), "in use", "MASTER_PORT"});
  add(place(1, 2));
  wait_for(ranks).check(0);

  add(place(0, 2) + Words{"TRAINER_JOB_ID=one"}, {"run.dir=run"});
  add(place(1, 2) + Words{"TRAINER_JOB_ID=one"}, {"run.dir=run", "run.log_level=error"});
  wait_for(ranks).check(0);
}

TEST_CASE_FIXTURE(Job, "ranks whose variables disagree all exit 2") {
  for (const int rank : {0, 1, 1}) add(place(rank, 3));
  wait_for(ranks).check(2, {"two processes have RANK=1"});
  add(place(0, 2));
  add(place(1, 3));
  wait_for(ranks).check(2, {"WORLD_SIZE=2", "WORLD_SIZE=3"});

  for (const int rank : {0, 1}) add(place(rank, 2), {"optim.lrr=1"});
  const Ended ended = wait_for(ranks);
  ended.check(2);
  CHECK_MESSAGE(ended.says_once("unknown key"), ended.err);
}

TEST_CASE_FIXTURE(Job, "a variable that cannot be right is named") {
  const std::vector<std::pair<Words, std::string>> cases{
      {place(2, 2), "RANK=2 must be less than WORLD_SIZE=2"},
      {place(1, 1), "WORLD_SIZE=1"},
      {place(0, 2) + Words{"WORLD_SIZE=two"}, "WORLD_SIZE=two"},
      {place(-1, 2), "RANK=-1"},
      {place(0, 2) + Words{"MASTER_PORT=65536"}, "MASTER_PORT=65536"},
      {place(0, 2) + Words{"MASTER_ADDR="}, "MASTER_ADDR is not set"},
      {place(0, 2) + Words{"PET_NNODES=1:4"}, "PET_NNODES=1:4"},
      {place(2, 4) + Words{"PET_NNODES=2"}, "RANK=2 must be less than PET_NNODES=2"},
      {{"PET_NNODES=2", "RANK=", "MASTER_ADDR="}, "PET_NODE_RANK"}};
  for (const auto& [variables, part] : cases) {
    space.environment = variables;
    space.refuses(job, {part});
  }
}

TEST_CASE_FIXTURE(Job, "a signal stops a rank that waits for the others") {
  const Child& root = add(place(0, 2));
  wait_for_rank_0();
  root.signal(SIGTERM);
  wait_for(ranks).check(75);
  CHECK_FALSE(fs::exists(run.folder()));
}

/// The part of torchrun's store that the ranks use, for one key. It starts with a stale value.
class Store {
 public:
  explicit Store(int port, int stale_port)
      : listener_(comm::Socket::listen("127.0.0.1", port)), value_(std::to_string(stale_port)) {}

  int reads() const { return reads_; }

 private:
  void serve(const comm::Socket& client) {
    constexpr char kSet = 1, kCheck = 5;
    const comm::Deadline deadline = comm::seconds_from_now(30);
    if (client.read(5, deadline) != std::string("\0\xCE\xF7\x85\x3C", 5)) return;
    for (;;) {
      const char query = client.read(1, deadline)[0];
      if (query == kCheck) client.read(8, deadline);
      client.read_text(100, deadline);
      if (query == kSet) {
        value_ = client.read_text(100, deadline);
      } else if (query == kCheck) {
        client.write(std::string(1, '\0'), deadline);
      } else {
        client.write_text(value_, deadline);
        ++reads_;
      }
    }
  }

  void accept_clients(const std::stop_token& token) {
    while (!token.stop_requested()) {
      comm::wait_for_input(std::array{listener_.descriptor()});
      try {
        if (const auto client = listener_.accept()) serve(*client);
      } catch (const comm::ConnectionError&) {
        continue;  // the client is done
      }
    }
  }

  comm::Socket listener_;
  std::string value_;
  std::atomic<int> reads_ = 0;
  std::jthread thread_{[this](const std::stop_token& token) { accept_clients(token); }};
};

TEST_CASE_FIXTURE(Job, "torchrun's store holds the port, and a restart finds the run's folder") {
  const comm::Socket closed = comm::Socket::reserve_port();
  const Store store(reserved.port(), closed.port());
  const Words agent{"TORCHELASTIC_RUN_ID=../none", "TORCHELASTIC_USE_AGENT_STORE=True",
                    "TORCHELASTIC_MAX_RESTARTS=1", "LOCAL_WORLD_SIZE=2", "PMIX_RANK=0"};
  add(place(1, 2) + agent + Moment{0, "fsync", "/rank"}.raise(SIGTERM), {});
  wait_until([&] { return store.reads() > 0; });
  add(place(0, 2) + agent, {});
  wait_for(ranks).check(75, {"torchrun --standalone --nproc-per-node 2 --no-python"});
  for (const int rank : {0, 1}) add(place(rank, 2) + agent, {});
  wait_for(ranks).check(0, {"resuming from " + (space / "outputs/torchrun-").string()});
}

comm::Invitation invitation(int rank, int size, const std::vector<int>& ports) {
  return {.rank = rank, .size = size, .host = "127.0.0.1", .ports = ports, .job = "a job"};
}

/// What each rank throws, or nothing.
std::vector<std::string> meet(const std::vector<comm::Invitation>& invitations, double seconds) {
  std::vector<std::future<std::string>> ranks;
  ranks.reserve(invitations.size());
  for (const comm::Invitation& own : invitations) {
    ranks.push_back(std::async(std::launch::async, [&]() -> std::string {
      try {
        const comm::Rendezvous rendezvous(own, seconds);
        return "";
      } catch (const std::runtime_error& error) {
        return error.what();
      }
    }));
  }
  std::vector<std::string> errors;
  errors.reserve(ranks.size());
  for (auto& rank : ranks) errors.push_back(rank.get());
  return errors;
}

TEST_CASE("the ranks that came are told which did not") {
  const comm::Socket reserved = comm::Socket::reserve_port();
  const std::vector ports{reserved.port()};
  for (const std::string& error : meet({invitation(0, 4, ports), invitation(2, 4, ports)}, 3))
    check_mentions(error, {"(1, 3)", "WORLD_SIZE", "launcher.timeout"});
  check_mentions(meet({invitation(1, 2, ports)}, 0.1)[0],
                 {"rank 0 at 127.0.0.1", "refused", "MASTER_ADDR"});
}

TEST_CASE("a step of srun passes over a port that another program has") {
  const comm::Socket taken = comm::Socket::listen("127.0.0.1", 0);
  const comm::Socket reserved = comm::Socket::reserve_port();
  const std::vector ports{taken.port(), reserved.port()};
  CHECK(meet({invitation(0, 2, ports), invitation(1, 2, ports)}, 60) ==
        std::vector<std::string>{"", ""});
}

TEST_CASE("only an OMP_NUM_THREADS that torchrun added is ignored") {
  // `timeout` stands in for torchrun, and `env` for what it adds.
  const TempDir folder;
  const auto is_ignored = [&](const Words& given, const Words& added) {
    const Words probe{fs::read_symlink("/proc/self/exe").string(), "--no-skip", "-tc=probe*"};
    const Words command = Words{"env", "-u", "OMP_NUM_THREADS"} + given +
                          Words{"timeout", "60", "env", "WORLD_SIZE=2"} + added + probe;
    return Child(command, folder.path()).wait().code == 0;
  };
  CHECK(is_ignored({}, {"TORCHELASTIC_RUN_ID=1", "OMP_NUM_THREADS=1"}));
  CHECK_FALSE(is_ignored({"OMP_NUM_THREADS=1"}, {"TORCHELASTIC_RUN_ID=1"}));
  CHECK_FALSE(is_ignored({}, {"OMP_NUM_THREADS=1"}));
}

TEST_CASE("probe for the case above" * doctest::skip()) { CHECK(comm::torchrun_limited_threads()); }

TEST_CASE("the first host of a Slurm list") {
  CHECK(comm::first_host("node7") == "node7");
  CHECK(comm::first_host("gpu-a,gpu-b") == "gpu-a");
  CHECK(comm::first_host("gpu-[007-010,12],spare") == "gpu-007");
  CHECK(comm::first_host("r[2,4]-n[08-09].ib,x[1-2]") == "r2-n08.ib");
}

}  // namespace
}  // namespace trainer::testing
