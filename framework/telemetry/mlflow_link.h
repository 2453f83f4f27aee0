#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace trainer::telemetry {

/// mlflow.json: which MLflow run a run's folder continues. It holds no credentials.
struct MlflowLink {
  std::string trainer_run_id, folder;
  /// The tag by which the MLflow run is found if the answer that gave its id was lost.
  std::string key;
  std::string experiment_name, experiment_id;  ///< As they were last asked for.
  std::string run_id;                          ///< MLflow's. Empty until the server has given one.
  std::string abandoned_run_id;  ///< That of the run which this one replaced in the folder.
  std::string settings;          ///< A hash of the keys that decide the results,
  int64_t settings_since = 0;    ///< and the step after which they have had these values.

  /// That of the run in `folder`, which may be new, moved, or a copy of one that goes on by itself.
  static MlflowLink open(const std::filesystem::path& folder, const std::string& trainer_run_id);
  /// A failure is only logged, since the tag still leads to the run.
  void store() const;
};

}  // namespace trainer::telemetry
