#pragma once

#include <optional>

#include "framework/config/node.h"
#include "framework/parallel/world.h"
#include "framework/weights/output_file.h"

namespace trainer::engine {

/// The run's folder in which a `run.dir` was written, if that is no longer where it points: a run
/// that was moved or copied continues where it now is.
std::optional<std::filesystem::path> moved_run_folder(const config::Node& config);

/// A run's folder. Rank 0 does the writing; every call is collective.
class RunFolder {
 public:
  /// Writes nothing. Without a request, the path is Slurm's job's or is chosen by `create`.
  RunFolder(const std::optional<std::filesystem::path>& requested, const parallel::World& world);

  /// Empty while it is yet to be chosen.
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path checkpoints() const {
    return path_.empty() ? path_ : path_ / "checkpoints";
  }

  /// Refuses a folder in which another job is training, and holds it from then on.
  void claim();
  /// Makes the folder if it is not there.
  void create();
  void write(const std::string& name, const std::string& text) const;

 private:
  const parallel::World& world_;
  std::filesystem::path path_;
  std::unique_ptr<weights::OutputFile> lock_;
};

}  // namespace trainer::engine
