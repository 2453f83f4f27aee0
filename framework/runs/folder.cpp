#include "framework/runs/folder.h"

#include <ctime>
#include <fstream>
#include <sstream>

#include <fmt/chrono.h>

#include "framework/base/error.h"
#include "framework/base/log.h"
#include "framework/checkpoint/store.h"
#include "framework/config/yaml.h"
#include "framework/io/input_file.h"
#include "framework/telemetry/metrics.h"

namespace trainer::runs {
namespace {

namespace fs = std::filesystem;

/// Runs `work`, whose failure to write is the fault of the folder that was chosen.
void writing_in(const fs::path& folder, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::system_error& error) {
    reject("run.dir: cannot write in {}: {}; choose another folder",
           folder.empty() ? "outputs/" : folder.string(), error.code().message());
  }
}

fs::path dated_folder() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fs::absolute(fmt::format("outputs/{:%Y-%m-%d/%H-%M-%S}", *localtime_r(&now, &local)));
}

/// Creation is exclusive, so jobs that start at the same time get a folder each.
fs::path create_numbered(const fs::path& first) {
  fs::path folder = first;
  for (int number = 2; !fs::create_directory(folder); ++number)
    folder = fmt::format("{}-{}", first.string(), number);
  return folder;
}

/// `chosen`, or if that is empty a new folder named after `first`.
fs::path create_folder(const fs::path& chosen, const fs::path& first) {
  fs::path folder = chosen;
  writing_in(chosen, [&] {
    fs::create_directories(chosen.empty() ? first.parent_path() : chosen);
    if (chosen.empty()) folder = create_numbered(first);
  });
  return folder;
}

std::string contents_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

}  // namespace

RunFolder::RunFolder(const std::optional<fs::path>& run_dir, bool trains,
                     const config::Node& config, const std::vector<std::string>& command,
                     const comm::World& world, Console& console)
    : world_(world), console_(console), is_named_(run_dir.has_value()) {
  on_root([&] {
    origin_ = record_of_command(config, command);
    if (is_named_) {
      path_ = *run_dir;
    } else if (trains) {
      path_ = find_restarted_run(origin_, command);
    }
  });
}

void RunFolder::on_root(const std::function<void()>& work) {
  path_ = world_.ask_root([&] {
    work();
    return path_.string();
  });
  if (world_.root_confirms([&] { return lock_ != nullptr; })) logging::write_in(path_ / kLogsName);
}

void RunFolder::settle_warnings() const {
  logging::settle_warnings(world_.ask_root(logging::recent_warnings));
}

void RunFolder::hold() {
  writing_in(path_, [&] { lock_ = std::make_unique<RunLock>(path_); });
}

void RunFolder::claim() {
  on_root([&] {
    if (lock_) return;
    if (const std::optional<fs::path> file = file_in_the_way(path_)) {
      reject(
          "run.dir: a run would overwrite {}, which does not belong to a run; choose another "
          "folder, or rename that file",
          file->string());
    }
    if (!is_run(path_)) return;
    hold();
    record_ = record_of(path_);
    if (is_named_ || record_.restart == origin_.restart) return;
    record_.restart = origin_.restart;
    if (!record_.settings.empty()) store_record();
  });
}

void RunFolder::create() {
  on_root([&] { path_ = create_folder(path_, {}); });
}

void RunFolder::open(int64_t step, bool continues, config::Node resolved) {
  config_ = std::move(resolved);
  follow();
  on_root([&] {
    if (!lock_) {
      path_ =
          create_folder(path_, scheduler_folder().empty() ? dated_folder() : scheduler_folder());
      hold();
      if (is_run(path_) || file_in_the_way(path_)) {
        reject(
            "run.dir: another job has used {} since this one started; start again, or choose "
            "another folder",
            path_.string());
      }
    }
    begin_job(step, continues);
    store_config();
  });
  config_.set("run.dir", path_.string());
}

void RunFolder::begin_job(int64_t step, bool continues) {
  // A crash leaves steps that were never saved, and are repeated. Any others are history.
  const bool has_record = !record_.settings.empty();
  if (!continues && telemetry::logs_beyond(path_ / kMetricsName, 0)) {
    keep_aside(kMetricsName, false);
    keep_aside(kConfigName, true);
    record_.config_hash = text_hash(contents_of(path_ / kConfigName));
  } else if ((!has_record || record_.saved_step > step) &&
             telemetry::logs_beyond(path_ / kMetricsName, step)) {
    keep_aside(kMetricsName, true);
  }
  if (!has_record) keep_aside(kRecordName, false);

  if (!continues) record_ = {.config_hash = record_.config_hash};
  if (record_.id.empty()) record_.id = checkpoint::new_id();
  if (record_.settings.empty() || !is_named_) {
    record_.settings = origin_.settings;
    record_.experiment = origin_.experiment;
    record_.pretrained = origin_.pretrained;
    record_.arguments = origin_.arguments;
    record_.restart = origin_.restart;
    record_.named_by = origin_.named_by;
  }
  record_.saved_step = std::min(record_.saved_step, step);
  record_.finished = false;
  store_record();  // first, as it makes the folder a run
}

void RunFolder::store_config() {
  config_.set("run.dir", path_.string());
  const std::string text = config::to_yaml(config_);
  const std::string before = contents_of(path_ / kConfigName);
  const bool was_edited = text_hash(before) != record_.config_hash;
  if (was_edited && before != text) keep_aside(kConfigName, true);
  replace_file(path_ / kConfigName, text);
  record_.config_hash = text_hash(text);
  store_record();
}

void RunFolder::keep_aside(const char* name, bool also_in_place) const {
  const fs::path file = path_ / name;
  if (!fs::exists(file)) return;
  fs::path kept = file;
  for (int number = 1; is_present(kept); ++number)
    kept.replace_filename(
        fmt::format("{}.{}{}", file.stem().string(), number, file.extension().string()));
  also_in_place ? fs::copy(file, kept) : fs::rename(file, kept);
  console_.info("the earlier {} is kept as {}", name, config::quote_path(kept));
}

void RunFolder::store_record() const { replace_file(path_ / kRecordName, record_.encode()); }

bool RunFolder::is_lost() const { return lock_ && !lock_->folder(); }

void RunFolder::follow() {
  settle_warnings();
  on_root([&] {
    if (!lock_) return;
    const std::optional<fs::path> now = lock_->folder();
    if (!now) {
      throw std::runtime_error(fmt::format(
          "run.dir: {} was removed, or taken over by another job, while this one trained in it",
          path_.string()));
    }
    std::error_code absent;
    if (fs::equivalent(*now, path_, absent)) return;
    console_.info("this run's folder was moved to {}, and the run goes on there",
                  config::quote_path(*now));
    path_ = *now;
  });
}

bool RunFolder::replace_if_lost() {
  if (!world_.root_confirms([&] { return is_lost(); })) return false;
  on_root([&] {
    const fs::path lost = path_.lexically_normal();
    path_ =
        create_numbered((lost.has_filename() ? lost : lost.parent_path()).string() + "-recovered");
    hold();
    record_.saved_step = 0;
    store_config();
  });
  return true;
}

void RunFolder::write(const std::string& name, const std::string& text) {
  follow();
  on_root([&] { replace_file(path_ / name, text); });
}

void RunFolder::note_save(int64_t step, double seconds) {
  record_.saved_step = step;
  record_.save_seconds = seconds;
  write(kRecordName, record_.encode());
}

void RunFolder::note_finished() {
  record_.finished = true;
  write(kRecordName, record_.encode());
}

}  // namespace trainer::runs
