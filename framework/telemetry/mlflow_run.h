#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "framework/telemetry/mlflow_client.h"
#include "framework/telemetry/mlflow_link.h"

namespace trainer::telemetry {

/// What MLflow is told of a job, beside its metrics. None of it may hold credentials.
struct MlflowJob {
  std::filesystem::path metrics_file;
  std::string run_id, name;
  std::map<std::string, std::string> params, tags;
  std::string settings;  ///< A hash of the params that decide the results.
  int64_t first_step;    ///< The job's steps come after it.
};

/// Copies metrics.jsonl to a run on an MLflow server. The file is the queue, and a tag that goes
/// with each batch says how much of it the server has, so any job can go on where another ended.
/// Calls wait for the server, and throw if it fails.
class MlflowRun {
 public:
  MlflowRun(MlflowClient client, MlflowJob job);

  /// Finds or creates the run, and sends the config. It comes first, and again after any failure.
  void connect();
  /// Sends some of the lines that the server lacks. False if there were none.
  bool send_batch();
  /// One of MLflow's: RUNNING, FINISHED, KILLED or FAILED.
  void set_status(const std::string& status);

  /// The run's page in MLflow's user interface, once connected.
  std::string page() const;

 private:
  std::optional<nlohmann::json> get_run(const std::string& id) const;
  std::string find_experiment() const;
  nlohmann::json find_or_create_run();
  void end_abandoned_run();
  void send_config(const nlohmann::json& data) const;
  /// The next whole line that is a record.
  std::optional<nlohmann::json> read_record();
  void rewind();

  MlflowClient client_;
  MlflowJob job_;
  MlflowLink link_;
  std::ifstream metrics_;
  std::string experiment_id_, status_;  // as the server has them
  int64_t end_ms_ = 0;
  int64_t sent_ = -1;                   // the position of the last record that the server has
  int64_t start_ms_ = 0, last_ms_ = 0;  // the run's start, and the last record that was read
};

}  // namespace trainer::telemetry
