// What reaches an MLflow server, and what a faulty one cannot do to a run. real_mlflow.py checks
// the same against MLflow itself.

#include <csignal>
#include <future>

#include "tests/system/faults.h"
#include "tests/system/loopback_mlflow.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<double>;

constexpr const char* kSecret = "s3cr3t";

std::string with_password(const std::string& url, const std::string& password = kSecret) {
  return fmt::format("http://me:{}@{}", password, url.substr(url.find("//") + 2));
}

struct Job {
  Job() { space.environment = {"no_proxy=127.0.0.1"}; }

  /// The only run, which must have each of the run's points once.
  LoopbackMlflow::Stored check_mirrors(const Run& run, const std::string& status) const {
    const auto runs = mlflow.runs();
    REQUIRE(runs.size() == 1);
    LoopbackMlflow::Stored stored = runs[0];
    CHECK(stored.status == status);
    CHECK(stored.values["train/loss"] == run.metric("loss"));
    CHECK(stored.values["val/loss"] == run.metric("val_loss"));
    return stored;
  }

  /// Kills a job once the server has step 5.
  void crash(const Words& arguments) const {
    constexpr int kLineOfStep6 = 9;
    Child child =
        start(space, arguments,
              space.environment + Moment{0, "write", "metrics.jsonl", kLineOfStep6}.sleep(600));
    wait_until([&] {
      auto runs = mlflow.runs();
      return !runs.empty() && runs[0].steps["train/loss"].size() == 5;
    });
    child.signal(SIGKILL);
    child.wait();
    CHECK(mlflow.runs()[0].status == "RUNNING");
  }

  /// Searches the names and the bytes of all files too.
  void check_keeps_secret(const Finished& finished) const {
    const auto is_clean = [](const std::string& text) {
      return text.find(kSecret) == text.npos && text.find("bWU6czNjcjN0") == text.npos;  // base64
    };
    CHECK_MESSAGE(is_clean(finished.out + finished.err), finished.out, finished.err);
    for (const fs::path& path : fs::recursive_directory_iterator(space.path())) {
      if (path.filename() == "secret.yaml") continue;
      CHECK_MESSAGE(is_clean(path.string() + (fs::is_regular_file(path) ? read_file(path) : "")),
                    path);
    }
  }

  Workspace space;
  TinyModel model{space, Family::Llama};
  LoopbackMlflow mlflow;
  std::string url = mlflow.server().url();
  Words untracked = model.finetune + Words{"data.val_fraction=0.2", "train.eval_every=2"};
  Words job = untracked + Words{"run.mlflow_uri=" + url};
};

TEST_CASE_FIXTURE(Job, "the config and metrics of a run and of its resume go to one MLflow run") {
  job.emplace_back("train.z_loss=1e-4");
  space.environment.emplace_back("MLFLOW_EXPERIMENT_NAME=trial");
  const Run stopped = space.train("run", job + Words{"train.stop_at_step=3", "launcher.nproc=2"});
  check_mentions(stopped.log, {url + "/#/experiments/1/runs/0"});
  check_mirrors(stopped, "KILLED");

  space.environment.pop_back();
  fs::rename(space / "run", space / "moved");
  REQUIRE(space.run({"conf=moved/config.yaml", "train.steps=100", "launcher.nproc=1"}).code == 0);
  const Run run(space / "moved");
  auto stored = check_mirrors(run, "FINISHED");
  CHECK(stored.experiment == "1");
  for (const std::string name : {"lr", "grad_norm", "tokens_per_s", "epoch", "z_loss"})
    CHECK(stored.values["train/" + name] == run.metric(name));
  CHECK(stored.values["val/z_loss"] == run.metric("val_z_loss"));
  CHECK(stored.steps["val/loss"][2] == 4);
  CHECK(stored.params["train.steps"] == "6");
  CHECK(stored.tags["changed.train.steps"] == "100");
  CHECK(stored.params["model.recipe"] == "llama");
}

TEST_CASE_FIXTURE(Job, "steps that a crash makes a job repeat are sent again only if they differ") {
  job = job + Words{"checkpoint.every=3", "checkpoint.async=false"};
  SUBCASE("the same settings") {
    crash(job);
    check_mirrors(space.train("run", job), "FINISHED");
  }
  SUBCASE("another learning rate") {
    crash(job);
    const Run run = space.train("run", job + Words{"optim.lr=0.5"});
    auto stored = mlflow.runs().at(0);
    CHECK(stored.steps["train/loss"] == Numbers{1, 2, 3, 4, 5, 4, 5, 6});
    CHECK(stored.values["train/loss"][6] == run.metric("loss")[4]);
  }
  SUBCASE("no checkpoint, and so a new run") {
    crash(job + Words{"checkpoint.every=0"});
    const Run run = space.train("run", job);
    auto runs = mlflow.runs();
    REQUIRE(runs.size() == 2);
    CHECK(runs[0].status == "KILLED");
    CHECK(runs[1].values["train/loss"] == run.metric("loss"));
  }
}

TEST_CASE_FIXTURE(Job, "what an outage held back is sent by a later job, even one with no steps") {
  space.environment.emplace_back("MLFLOW_EXPERIMENT_NAME=trial");
  mlflow.set_down(true);
  check_mentions(space.train("run", job + Words{"train.stop_at_step=2"}).log, {"warning", "503"});
  space.environment.pop_back();
  mlflow.set_down(false);
  check_mirrors(space.train("run", job + Words{"train.stop_at_step=4"}), "KILLED");
  mlflow.set_down(true);
  space.train("run", job);
  mlflow.set_down(false);
  const auto stored = check_mirrors(space.train("run", job), "FINISHED");
  CHECK(stored.experiment == "1");
  for (const auto& [key, value] : stored.tags) CHECK_MESSAGE(!key.starts_with("changed."), key);
}

TEST_CASE_FIXTURE(Job, "a request whose answer is lost doubles no run and no point") {
  mlflow.lose_answer_to("runs/create");
  mlflow.lose_answer_to("train/loss");
  check_mirrors(space.train("run", job), "FINISHED");
}

TEST_CASE_FIXTURE(Job, "a copied run, and one that MLflow deleted, get a new run with all points") {
  space.train("run", job + Words{"train.stop_at_step=3"});
  fs::copy(space / "run", space / "copy",
           fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  const Run copy = space.train("copy", job);
  CHECK(mlflow.runs().at(0).status == "KILLED");
  mlflow.delete_run(0);
  space.train("run", job);
  auto runs = mlflow.runs();
  REQUIRE(runs.size() == 3);
  for (const size_t index : {1, 2}) CHECK(runs[index].values["train/loss"] == copy.metric("loss"));
}

TEST_CASE_FIXTURE(Job, "a run that diverges has failed") {
  const Words wild{"run.dir=run", "optim.lr=1000", "optim.weight_decay=1000", "train.steps=30"};
  CHECK(space.run(job + wild).code == 1);
  check_mirrors(Run(space / "run"), "FAILED");
}

TEST_CASE_FIXTURE(Job, "a server that answers nonsense, or echoes credentials, costs a warning") {
  space.environment.push_back(fmt::format("MLFLOW_TRACKING_TOKEN={}", kSecret));
  using Answer = std::function<std::string(const std::string&)>;
  const auto always = [](const std::string& bytes) -> Answer {
    return [bytes](const std::string&) { return bytes; };
  };
  int count = 0;
  for (const Answer& answer :
       {always(""), always("\x1b[2J no HTTP"), always(http_answer(200, "<html>")),
        always(http_answer(200, "{}")), always(http_answer(200, std::string(100'000, '['))),
        always(http_answer(200, std::string(5 << 20, ' '))),
        always(http_answer(200, fmt::format(R"({{"experiment": "{}"}})", kSecret))),
        always(fmt::format("HTTP/1.1 302 -\r\nLocation: {}/\r\nContent-Length: 0\r\n\r\n", url)),
        Answer([](const std::string& request) { return http_answer(401, request); })}) {
    CAPTURE(count);
    const LoopbackServer server(answer);
    const Finished finished =
        space.run(untracked + Words{"run.mlflow_uri=" + server.url(), "train.steps=1",
                                    setting("run.dir", ++count)});
    CHECK(finished.code == 0);
    check_mentions(finished.err, {"warning: MLflow at " + server.url()});
    check_keeps_secret(finished);
  }
  CHECK(mlflow.server().count({}) == 0);
}

TEST_CASE_FIXTURE(Job, "a job ends although its server never answers") {
  std::promise<void> job_ended;
  const LoopbackServer server([ended = job_ended.get_future().share()](const std::string&) {
    ended.wait();
    return std::string();
  });
  const Finished finished = space.run(job + Words{"run.dir=run", "run.mlflow_uri=" + server.url()});
  job_ended.set_value();
  CHECK(finished.code == 0);
  check_mentions(finished.err, {"too slowly"});
  CHECK(Run(space / "run").saved_steps() == std::vector<int64_t>{6});
}

TEST_CASE_FIXTURE(Job, "credentials reach the server, and nothing that a run or a sweep writes") {
  const std::string basic = "Authorization: Basic bWU6czNjcjN0\r\n";
  std::string header = basic;
  job = untracked + Words{"run.log_level=debug", "train.steps=2"};
  SUBCASE("in an argument") { job.push_back("run.mlflow_uri=" + with_password(url)); }
  SUBCASE("in a swept argument") {
    job.push_back(fmt::format("run.mlflow_uri={},{}/", with_password(url), with_password(url)));
  }
  SUBCASE("in a file") {
    space.write("secret.yaml", fmt::format("defaults: [finetune, _self_]\nrun:\n  mlflow_uri: {}\n",
                                           with_password(url, "s3cr%33t")));
    job.emplace_back("conf=secret.yaml");
  }
  SUBCASE("in the environment's address") {
    space.environment.push_back("MLFLOW_TRACKING_URI=" + with_password(url));
  }
  SUBCASE("in variables of their own") {
    space.environment =
        space.environment + Words{"MLFLOW_TRACKING_URI=" + url, "MLFLOW_TRACKING_USERNAME=me",
                                  "MLFLOW_TRACKING_PASSWORD=s3cr3t"};
  }
  SUBCASE("as a token") {
    job.push_back("run.mlflow_uri=" + url);
    space.environment.emplace_back("MLFLOW_TRACKING_TOKEN=s3cr3t\n");
    header = "Authorization: Bearer s3cr3t\r\n";
  }
  const Finished sweep = space.run(job + Words{"-m", "seed=1,2", "run.dir=sweep"});
  CHECK(sweep.code == 0);
  CHECK(fs::exists(space / "sweep/sweep.html"));
  check_keeps_secret(sweep);
  CHECK(mlflow.runs().size() >= 2);
  CHECK(mlflow.server().count({header}) == mlflow.server().count({}));
  for (const LoopbackMlflow::Stored& run : mlflow.runs()) {
    for (const auto* texts : {&run.params, &run.tags}) {
      for (const auto& [key, value] : *texts) CHECK_MESSAGE(value.find("s3cr") == value.npos, key);
    }
  }
}

TEST_CASE_FIXTURE(Job, "credentials reach no plan, no printed config and no error") {
  const std::string address = with_password(url);
  const std::string key = "run.mlflow_uri=";
  const std::string argument = key + address;
  for (const Words& more :
       {Words{"mode=plan", "run.dir=plan"}, Words{"--cfg", "job"}, Words{"--explain", "run"}}) {
    const Finished finished = space.run(untracked + Words{argument} + more);
    CHECK(finished.code == 0);
    check_keeps_secret(finished);
  }
  for (const Words& bad :
       {Words{"run.mlfow_uri=" + address}, Words{address},
        Words{fmt::format("{}[{}]", key, address)}, Words{argument + "\r"},
        Words{key + "postgresql://me:s3cr3t@127.0.0.1/runs"}, Words{key + "me:s3cr3t@127.0.0.1"},
        Words{key + "'" + url + "?token=s3cr3t'"}, Words{key + with_password(url, "a(s3cr3t")},
        Words{key + with_password(url, "s3cr3t/a")}, Words{key + with_password(url, "s3cr3t,a")},
        Words{"-m", key + with_password(url, "s3cr3t,a")},
        Words{"+" + key + with_password(url, kSecret + std::string(300, 'x')), "seed=x"}}) {
    const Finished finished = space.run(untracked + bad);
    CHECK(finished.code == 2);
    check_keeps_secret(finished);
  }
  CHECK(mlflow.server().count({}) == 0);
}

TEST_CASE_FIXTURE(Job,
                  "an address that is not HTTP is refused, unless only the environment has it") {
  space.refuses(untracked + Words{"run.mlflow_uri=file:./mlruns"},
                {"run.mlflow_uri", "mlflow server"});
  space.environment.emplace_back("MLFLOW_TRACKING_URI=postgresql://me:s3cr3t@127.0.0.1/runs");
  const Finished finished = space.run(untracked + Words{"run.dir=run"});
  CHECK(finished.code == 0);
  check_mentions(finished.err, {"warning", "MLFLOW_TRACKING_URI"});
  check_keeps_secret(finished);

  space.environment.push_back("MLFLOW_TRACKING_URI=" + url);
  space.train("off", untracked + Words{"run.mlflow_uri=''"});
  space.environment.emplace_back("MLFLOW_TRACKING_TOKEN=a\r\nX-Other: b");
  check_mentions(space.train("bad", untracked).log, {"warning", "MLFLOW_TRACKING_TOKEN"});
  CHECK(mlflow.server().count({}) == 0);
}

}  // namespace
}  // namespace trainer::testing
