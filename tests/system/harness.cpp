#include "tests/system/harness.h"

#include <cmath>
#include <csignal>
#include <sstream>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "framework/checkpoint/reader.h"
#include "framework/checkpoint/store.h"
#include "framework/config/yaml.h"

namespace trainer::testing {

namespace fs = std::filesystem;

Words Words::operator+(const Words& more) const {
  Words all = *this;
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

std::string setting(const std::string& key, const fs::path& value) {
  return key + "=" + config::quote_value(value.string());
}
std::string setting(const std::string& key, int64_t value) {
  return key + "=" + std::to_string(value);
}

std::string trainer_program() {
  const char* moved = std::getenv("TRAINER_PROGRAM");  // as in a bundle of tools/gpu-check
  return moved ? moved : TRAINER_PROGRAM;
}

std::string mpirun_program() { return TRAINER_MPIRUN; }

Child::Child(const Words& command, const fs::path& folder, const Words& environment) {
  // Through env, to set variables, and to forget a scheduler that the tests themselves run under.
  // No test may reach the real hub, or the user's cache, tokens and MLflow server.
  const Words no_hub{"HF_HUB_OFFLINE=1",      "HF_HOME=" + (output_ / "hf").string(),
                     "HF_HUB_CACHE=",         "HF_TOKEN=",
                     "HF_TOKEN_PATH=",        "HF_ENDPOINT=",
                     "TRANSFORMERS_OFFLINE=", "HF_HUB_DISABLE_IMPLICIT_TOKEN="};
  const Words no_mlflow{
      "MLFLOW_TRACKING_URI=",      "MLFLOW_TRACKING_TOKEN=",  "MLFLOW_TRACKING_USERNAME=",
      "MLFLOW_TRACKING_PASSWORD=", "MLFLOW_EXPERIMENT_NAME=", "MLFLOW_EXPERIMENT_ID="};
  const Words own_cache{"XDG_CACHE_HOME=" + (output_ / "cache").string()};
  Words words = Words{"env",
                      "-u",
                      "SLURM_JOB_ID",
                      "-u",
                      "SLURM_ARRAY_JOB_ID",
                      "-u",
                      "SLURM_RESTART_COUNT",
                      "-u",
                      "WORLD_SIZE"} +
                no_hub + no_mlflow + own_cache + environment + command;
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  const std::string out = output_ / "out";
  const std::string err = output_ / "err";
  pid_ = fork();
  if (pid_ == 0) {
    const bool ready = dup2(creat(out.c_str(), 0600), STDOUT_FILENO) >= 0 &&
                       dup2(creat(err.c_str(), 0600), STDERR_FILENO) >= 0 &&
                       chdir(folder.c_str()) == 0;
    if (ready) execvp(argv[0], argv.data());
    _exit(127);
  }
  REQUIRE(pid_ > 0);
}

Child::~Child() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::signal(int number) const { REQUIRE(kill(pid_, number) == 0); }

void Child::wait_until_frozen() const {
  siginfo_t change{};
  REQUIRE(waitid(P_PID, pid_, &change, WSTOPPED | WEXITED | WNOWAIT) == 0);
  REQUIRE_MESSAGE(change.si_code == CLD_STOPPED, read_file(output_ / "err"));
}

Finished Child::wait() {
  int status = 0;
  rusage usage{};
  REQUIRE(wait4(pid_, &status, 0, &usage) == pid_);
  pid_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          read_file(output_ / "out"), read_file(output_ / "err"), usage.ru_maxrss * 1024};
}

fs::path Run::checkpoint(int64_t step) const {
  return folder_ / "checkpoints" / fmt::format("step-{:08}", step);
}

std::vector<int64_t> Run::saved_steps() const {
  std::vector<int64_t> steps;
  for (const auto& entry : checkpoint::list(folder_ / "checkpoints")) steps.push_back(entry.step);
  return steps;
}

std::vector<double> Run::metric(const std::string& key) const {
  std::vector<double> values;
  std::istringstream lines(read_file(folder_ / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const config::Node record = config::parse_json(line, "metrics.jsonl");
    if (const config::Node* value = record.child(key)) values.push_back(value->number());
  }
  return values;
}

config::Node Run::summary(const std::string& key, const std::string& file) const {
  const config::Node all = config::parse_json(read_file(folder_ / file), file);
  REQUIRE_MESSAGE(all.find(key), file, " has no ", key);
  return *all.find(key);
}

std::map<std::string, std::vector<float>> Run::tensors(int64_t step,
                                                       const std::string& prefix) const {
  const comm::World alone;
  checkpoint::Reader reader(checkpoint(step), alone);
  std::map<std::string, std::vector<float>> all;
  for (const std::string& name : reader.names()) {
    if (!name.starts_with(prefix)) continue;
    const Box box = Box::full(*reader.shape_of(name));
    if (reader.dtype_of(name) == DType::I32) {  // in halves, which floats hold exactly
      std::vector<uint16_t> halves(2 * box.count());
      reader.read(name, box, DType::I32, std::as_writable_bytes(std::span(halves)));
      all[name].assign(halves.begin(), halves.end());
      continue;
    }
    all[name].resize(box.count());
    reader.read(name, box, DType::F32, std::as_writable_bytes(std::span(all[name])));
  }
  REQUIRE(!all.empty());
  return all;
}

Finished Workspace::run(const Words& arguments) const {
  return Child(Words{trainer_program()} + arguments, path(), environment).wait();
}

Run Workspace::train(const std::string& name, const Words& arguments) const {
  Run result(path() / name);
  const Finished finished = run(arguments + Words{setting("run.dir", name)});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  result.log = finished.err;
  return result;
}

void Workspace::refuses(const Words& arguments, std::initializer_list<std::string> parts) const {
  const Finished finished = run(arguments);
  CHECK_MESSAGE(finished.code == 2, finished.err);
  check_mentions(finished.err, parts);
}

double worst_difference(const std::vector<double>& actual, const std::vector<double>& expected) {
  if (actual.empty() || actual.size() != expected.size()) return INFINITY;
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i)
    worst = worse(worst, std::fabs(actual[i] / expected[i] - 1));
  return worst;
}

}  // namespace trainer::testing
