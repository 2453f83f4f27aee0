#pragma once

#include <memory>

#include "framework/base/console.h"
#include "framework/comm/world.h"
#include "framework/runs/identity.h"
#include "framework/runs/lock.h"

namespace trainer::runs {

/// A job's hold on its run's folder. Rank 0 does the writing; every call but the getters is
/// collective.
class RunFolder {
 public:
  /// Writes nothing. Without run.dir, a training job's path is that of the same command earlier in
  /// its Slurm job, or else is chosen by `open`.
  RunFolder(const std::optional<std::filesystem::path>& run_dir, bool trains,
            const config::Node& config, const std::vector<std::string>& command,
            const comm::World& world, Console& console);

  /// Empty while it is yet to be chosen.
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path checkpoints() const {
    return path_.empty() ? path_ : path_ / kCheckpointsName;
  }
  /// What config.yaml holds, once open.
  const config::Node& config() const { return config_; }
  /// On rank 0, once claimed.
  const RunRecord& record() const { return record_; }

  /// On rank 0, once claimed: whether this command has the settings that began the run.
  bool has_first_settings() const { return record_.settings == origin_.settings; }
  /// On rank 0: whether `follow` would throw.
  bool is_lost() const;

  /// Refuses a folder in which another job is training, or whose files are not a run's. A run's
  /// folder is held from then on.
  void claim();
  /// Makes the folder ready for the steps after `step`, and stores `resolved` in it. Unless the job
  /// `continues` the run that is there, it is a new run, and the old one's metrics are renamed.
  void open(int64_t step, bool continues, config::Node resolved);
  /// Makes the folder if it is not there, without making it a run.
  void create();

  /// Finds the folder again if it was moved. Throws if it is gone, or is now another job's.
  void follow();
  /// If `follow` would throw, takes a new folder beside the lost one and returns true.
  bool replace_if_lost();

  void write(const std::string& name, const std::string& text);
  void note_save(int64_t step, double seconds);
  void note_finished();
  /// Has each rank log the warnings that rank 0 did not give for it.
  void settle_warnings() const;

 private:
  // These run on rank 0.
  void hold();
  void begin_job(int64_t step, bool continues);
  void store_config();
  void keep_aside(const char* name, bool also_in_place) const;
  void store_record() const;

  /// Runs `work` on rank 0, and gives every rank the path that it leaves. The log follows it.
  void on_root(const std::function<void()>& work);

  const comm::World& world_;
  Console& console_;
  RunRecord origin_;  // this command's record
  bool is_named_;
  std::filesystem::path path_;
  RunRecord record_;
  config::Node config_;
  std::unique_ptr<RunLock> lock_;
};

}  // namespace trainer::runs
