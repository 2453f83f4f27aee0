#include "framework/engine/run_folder.h"

#include <array>
#include <ctime>

#include "framework/config/error.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = ".lock";

[[noreturn]] void reject_unwritable(const fs::path& folder, const std::system_error& error) {
  reject("run.dir: cannot write in {}: {}; choose another folder", folder.string(),
         error.code().message());
}

/// The same after a requeue, so that the job continues.
std::string slurm_folder() {
  const char* array = std::getenv("SLURM_ARRAY_JOB_ID");
  const char* task = std::getenv("SLURM_ARRAY_TASK_ID");
  const char* job = std::getenv("SLURM_JOB_ID");
  if (array && task) return fs::absolute(fmt::format("outputs/slurm-{}_{}", array, task));
  return job ? fs::absolute(fmt::format("outputs/slurm-{}", job)).string() : "";
}

/// Creation is exclusive, so jobs that start in the same second get a folder each.
fs::path create_dated_folder() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 64> name{};
  std::strftime(name.data(), name.size(), "outputs/%Y-%m-%d/%H-%M-%S", localtime_r(&now, &local));
  const fs::path first = fs::absolute(name.data());
  fs::create_directories(first.parent_path());
  fs::path folder = first;
  for (int number = 2; !fs::create_directory(folder); ++number)
    folder = fmt::format("{}-{}", first.string(), number);
  return folder;
}

}  // namespace

std::optional<fs::path> moved_run_folder(const config::Node& config) {
  const config::Node* stored = config.find("run.dir");
  if (!stored || !stored->is_string()) return std::nullopt;
  const std::string origin = stored->origin();
  const fs::path file = origin.substr(0, origin.rfind(':'));
  if (file.filename() != "config.yaml") return std::nullopt;
  fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  std::error_code absent;
  const bool is_run =
      fs::exists(folder / "checkpoints", absent) || fs::exists(folder / "metrics.jsonl", absent);
  if (!is_run || fs::equivalent(folder, stored->text(), absent)) return std::nullopt;
  return folder;
}

RunFolder::RunFolder(const std::optional<fs::path>& requested, const parallel::World& world)
    : world_(world),
      path_(world.ask_root([&] { return requested ? requested->string() : slurm_folder(); })) {}

void RunFolder::claim() {
  world_.ask_root([&] {
    if (lock_ || path_.empty() || !fs::exists(path_ / kLockName)) return "";
    try {
      lock_ = std::make_unique<weights::OutputFile>(path_ / kLockName);
    } catch (const std::system_error& error) {
      reject_unwritable(path_, error);
    }
    if (lock_->try_lock()) return "";
    reject("run.dir: another job is training in {}; wait for it, or choose another folder",
           path_.string());
  });
}

void RunFolder::create() {
  path_ = world_.ask_root([&] {
    try {
      const fs::path folder = path_.empty() ? create_dated_folder() : path_;
      fs::create_directories(folder);
      const weights::OutputFile touched(folder / kLockName);
      return folder.string();
    } catch (const std::system_error& error) {
      reject_unwritable(path_.empty() ? "outputs/" : path_, error);
    }
  });
}

void RunFolder::write(const std::string& name, const std::string& text) const {
  world_.agree([&] {
    if (world_.is_root()) weights::replace_file(path_ / name, text);
  });
}

}  // namespace trainer::engine
