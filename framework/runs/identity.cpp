#include "framework/runs/identity.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/checkpoint/checksum.h"
#include "framework/checkpoint/reader.h"
#include "framework/checkpoint/store.h"
#include "framework/config/library.h"
#include "framework/config/scalar.h"
#include "framework/config/suggest.h"
#include "framework/config/yaml.h"
#include "framework/io/input_file.h"
#include "framework/runs/command_line.h"

namespace trainer::runs {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunRecord, id, settings, experiment, pretrained,
                                                arguments, named_by, restart, config_hash,
                                                saved_step, save_seconds, finished)

namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kFormat = "trainer-run";

constexpr std::array kWrittenFiles{kConfigName,         kRecordName,   kMetricsName,
                                   "summary.json",      "report.html", "profile.txt",
                                   "profile-trace.json"};

/// What a job script may well set differently after a requeue, or from one leg to the next.
constexpr std::array kKeysOfOneJob{"mode",
                                   "run",
                                   "export",
                                   "generate",
                                   "memory",
                                   "profile",
                                   "launcher.threads",
                                   "launcher.timeout",
                                   "train.stop_at_step",
                                   "train.time_limit",
                                   "data.cache_dir",
                                   "data.cache_limit",
                                   "checkpoint.allow_change"};

/// These change where and how fast a run goes, and at most its rounding. The data and the tokenizer
/// are known by their contents. Every other key, including any that is added, changes the results.
constexpr std::array kKeysOfExecution{"run",
                                      "device",
                                      "launcher",
                                      "fsdp",
                                      "parallel",
                                      "checkpoint",
                                      "generate",
                                      "model.dist_ckpt_load_on_device",
                                      "train.time_limit",
                                      "train.micro_batch_size",
                                      "train.recompute",
                                      "train.recompute_layers",
                                      "train.attention",
                                      "train.deterministic",
                                      "data.path",
                                      "data.tokenizer",
                                      "data.cache_dir",
                                      "data.cache_limit"};

bool is_among(std::string_view key, std::span<const char* const> names) {
  return std::ranges::any_of(names, [&](const char* name) { return config::is_within(key, name); });
}

std::string hash_of_keys(const config::Node& config, bool (*counts)(std::string_view)) {
  std::set<std::string> lines;
  for (const auto& [key, value] : config::leaves(config)) {
    if (counts(key)) lines.insert(key + "=" + config::to_flow_yaml(value) + "\n");
  }
  return text_hash(fmt::format("{}", fmt::join(lines, "")));
}

std::string read_small_file(const fs::path& path) {
  constexpr int64_t kLargest = 4 << 20;
  const InputFile file(path);
  return file.read(0, std::min(file.size(), kLargest));
}

std::optional<RunRecord> read_record(const fs::path& folder) {
  if (!is_present(folder / kRecordName)) return std::nullopt;
  try {
    const json record = json::parse(read_small_file(folder / kRecordName));
    if (record.at("format") == kFormat) return record.get<RunRecord>();
    return std::nullopt;
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

std::vector<checkpoint::Entry> checkpoints_of(const fs::path& folder) {
  std::error_code absent;
  if (!fs::is_directory(folder / kCheckpointsName, absent)) return {};
  return checkpoint::list(folder / kCheckpointsName);
}

/// The config file that set run.dir; empty if an argument did, or nothing.
fs::path file_naming_run_dir(const config::Node& config) {
  const config::Node* value = config.find("run.dir");
  if (!value || !value->is_string()) return {};
  const std::string origin = value->origin();
  const fs::path file = origin.substr(0, origin.rfind(':'));
  std::error_code absent;
  return fs::is_regular_file(file, absent) ? file : fs::path();
}

/// Whether `file` is a copy of the config.yaml of the run in `folder`, edited or not. That spells
/// out every key, as no file written by hand does.
bool is_copy_of_stored_config(const fs::path& file, const fs::path& folder) {
  try {
    config::FileCache files;
    const config::Node stored = files.load(folder / kConfigName).body;
    const config::Node other = files.load(file).body;
    const config::Node* ours = stored.find("run.dir");
    const config::Node* theirs = other.find("run.dir");
    return ours && theirs && *ours == *theirs &&
           2 * config::leaves(other).size() > config::leaves(stored).size();
  } catch (const InputError&) {
    return false;
  }
}

/// A copy whose run.dir was edited is the own config of the run that it then started.
bool was_started_from(const fs::path& file, const fs::path& folder) {
  const RunRecord record = record_of(folder);
  if (!record.settings.empty()) return record.named_by == fs::weakly_canonical(file);
  return record.arguments.find("conf=" + file.string()) != std::string::npos;
}

/// Whether training from `file` would have given another model than the run in `folder`.
bool describes_other_training(const fs::path& file, const fs::path& folder) {
  config::FileCache files;
  const auto counts = [](std::string_view key) {
    return changes_results(key) || key == "data.path";
  };
  return hash_of_keys(files.load(file).body, counts) !=
         hash_of_keys(files.load(folder / kConfigName).body, counts);
}

/// In the order in which they were begun.
std::vector<fs::path> folders_of_scheduled_job() {
  const fs::path first = scheduler_folder();
  const std::string prefix = first.filename().string() + "-";
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const fs::path& folder : fs::directory_iterator(first.parent_path(), absent)) {
    const std::string name = folder.filename();
    const bool is_numbered = name.starts_with(prefix) &&
                             name.find_first_not_of("0123456789", prefix.size()) == name.npos;
    if ((folder == first || is_numbered) && is_run(folder)) folders.push_back(folder);
  }
  std::ranges::sort(folders, {}, [](const fs::path& folder) {
    return std::pair(folder.native().size(), folder);
  });
  return folders;
}

/// For a command without run.dir that reads weights, after its Slurm job has trained that model.
/// People evaluate a base model and generate from it for comparison, but do not export it.
std::string settle_slurm_reader(config::Node& config) {
  const RunRecord command = record_of_command(config, {});
  std::vector<fs::path> runs;
  for (const fs::path& folder : folders_of_scheduled_job()) {
    const RunRecord record = record_of(folder);
    if (record.settings == command.settings) {
      runs = {folder};
      break;
    }
    if (record.settings.empty() || record.pretrained == command.pretrained) runs.push_back(folder);
  }
  if (runs.empty()) return {};
  const std::string last = config::quote_override("run.dir", runs.back().string());
  if (!command.pretrained.empty() && (mode_of(config) == "eval" || mode_of(config) == "generate"))
    return fmt::format("this reads model.pretrained as it is; for what this job trained, add {}",
                       last);
  if (runs.size() > 1) {
    reject(
        "run.dir: this Slurm job has trained {} runs; name one, as in {}, or add "
        "checkpoint.resume=never for none",
        runs.size(), last);
  }
  config.set("run.dir", runs.back().string());
  return fmt::format("this reads the run of this Slurm job, {}", config::quote_path(runs.back()));
}

}  // namespace

std::string RunRecord::encode() const {
  json record = *this;
  record["format"] = kFormat;
  return record.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

bool is_run(const fs::path& folder) {
  if (folder.empty()) return false;
  if (read_record(folder)) return true;
  if (is_present(folder / kLockName) &&
      (is_present(folder / kMetricsName) || is_present(folder / "summary.json")))
    return true;
  // Other programs have folders of checkpoints too, but not with our files in them.
  return std::ranges::any_of(checkpoints_of(folder), [](const checkpoint::Entry& entry) {
    return !fs::is_empty(entry.folder);
  });
}

RunRecord record_of(const fs::path& folder) {
  if (const std::optional<RunRecord> record = read_record(folder)) return *record;
  const std::vector<checkpoint::Entry> entries = checkpoints_of(folder);
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    try {
      const checkpoint::Reader reader(entry->folder, comm::World());
      auto texts = reader.scalars().texts;
      return {.id = reader.run_id(), .arguments = texts["arguments"], .saved_step = entry->step};
    } catch (const InputError&) {
      continue;  // resuming reports it
    }
  }
  return {};
}

std::optional<fs::path> file_in_the_way(const fs::path& folder) {
  if (folder.empty() || is_run(folder)) return std::nullopt;
  for (const char* name : kWrittenFiles) {
    if (is_present(folder / name) && !fs::is_directory(folder / name)) return folder / name;
  }
  return std::nullopt;
}

void check_holds_no_other_plan(const fs::path& folder) {
  const fs::path file = folder / "plan.json";
  std::error_code absent;
  if (!fs::is_regular_file(file, absent) ||
      json::parse(read_small_file(file), nullptr, false).contains("fullest_rank"))
    return;
  reject(
      "run.dir: a plan would overwrite {}, which is not a plan; choose another folder, or rename "
      "that file",
      file.string());
}

std::string text_at(const config::Node& config, std::string_view key) {
  const config::Node* value = config.find(key);
  return value && !value->is_null() ? value->spelling() : "";
}

std::string mode_of(const config::Node& config) {
  const std::string name = config::lower_case(text_at(config, "mode"));
  return name.empty() ? "train" : name;
}

std::string text_hash(std::string_view text) {
  return fmt::format("{:016x}", checkpoint::checksum(text));
}

bool changes_results(std::string_view key) { return !is_among(key, kKeysOfExecution); }

RunRecord record_of_command(const config::Node& config, const std::vector<std::string>& command) {
  const fs::path file = file_naming_run_dir(config);
  const char* restarts = std::getenv("SLURM_RESTART_COUNT");
  return {.settings = hash_of_keys(
              config, [](std::string_view key) { return !is_among(key, kKeysOfOneJob); }),
          .experiment = hash_of_keys(config,
                                     [](std::string_view key) {
                                       return !is_among(key, kKeysOfOneJob) &&
                                              changes_results(key) && key != "data.val_path";
                                     }),
          .pretrained = text_at(config, "model.pretrained"),
          .arguments = recorded_arguments(command),
          .named_by = file.empty() ? file : fs::canonical(file),
          .restart = restarts ? std::strtoll(restarts, nullptr, 10) : 0};
}

std::string settle_run_dir(config::Node& config) {
  const std::string mode = mode_of(config);
  const bool reads = mode != "train" && mode != "plan" && mode != "prepare";
  const std::string resume = text_at(config, "checkpoint.resume");
  if (reads && text_at(config, "run.dir").empty() && std::getenv("SLURM_JOB_ID") &&
      (resume.empty() || resume == "auto"))
    return settle_slurm_reader(config);
  const fs::path file = file_naming_run_dir(config);
  if (file.empty()) return {};
  const fs::path named = config.find("run.dir")->text();
  std::error_code absent;
  if (fs::equivalent(file, named / kConfigName, absent) &&
      fs::equivalent(fs::canonical(file).parent_path(), named, absent))
    return {};
  const fs::path beside = fs::absolute(file).lexically_normal().parent_path();
  if (file.filename() == kConfigName && is_run(beside)) {
    config.set("run.dir", beside.string());
    return fmt::format("this run's folder was {} and is now {}; set run.dir to choose another",
                       config::quote_path(named), config::quote_path(beside));
  }
  if (mode == "prepare" || !is_run(named) || !is_copy_of_stored_config(file, named) ||
      was_started_from(file, named))
    return {};
  if (reads) {
    if (!describes_other_training(file, named)) return {};
    reject(
        "run.dir: {} is an edited copy of another run's config, and still names that run's folder; "
        "add {} to read it, or set run.dir to the folder that this file trained in",
        file.string(), config::quote_override("run.dir", named.string()));
  }
  config.erase("run.dir");
  return fmt::format("{} is a copy of a run's config, so this is a new run; add {} to continue it",
                     file.string(), config::quote_override("run.dir", named.string()));
}

fs::path scheduler_folder() {
  const char* array = std::getenv("SLURM_ARRAY_JOB_ID");
  const char* task = std::getenv("SLURM_ARRAY_TASK_ID");
  const char* job = std::getenv("SLURM_JOB_ID");
  if (array && task) return fs::absolute(fmt::format("outputs/slurm-{}_{}", array, task));
  if (job) return fs::absolute(fmt::format("outputs/slurm-{}", job));
  const char* restarts = std::getenv("TORCHELASTIC_MAX_RESTARTS");
  const char* run_id = std::getenv("TORCHELASTIC_RUN_ID");
  if (!run_id || !restarts || std::string_view(restarts) == "0") return {};
  return fs::absolute("outputs/torchrun-" + text_hash(run_id).substr(0, 8));
}

fs::path find_restarted_run(const RunRecord& ours, const std::vector<std::string>& command) {
  if (scheduler_folder().empty()) return {};
  fs::path same_command, same_experiment;
  for (const fs::path& folder : folders_of_scheduled_job()) {
    const RunRecord record = record_of(folder);
    if (record.settings == ours.settings) return folder;
    // A config file may be edited while the job waits in the queue.
    const bool may_differ = record.settings.empty() || (ours.restart > 0 && !record.finished);
    if (may_differ && is_same_command(record.arguments, command)) same_command = folder;
    // A requeued script may stage its data elsewhere, or get other nodes. Its commands come in
    // their old order, and each takes the first such run that none has taken since the requeue.
    if (same_experiment.empty() && record.restart < ours.restart &&
        (record.settings.empty() || record.experiment == ours.experiment))
      same_experiment = folder;
  }
  return same_command.empty() ? same_experiment : same_command;
}

}  // namespace trainer::runs
