#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "framework/telemetry/callback.h"
#include "framework/telemetry/mlflow_run.h"

namespace trainer::telemetry {

/// Keeps an MLflow run up to date from a thread of its own. It is for rank 0 alone. Training never
/// waits for it, and whatever the server does is at most a warning.
class MlflowLogger final : public Callback {
 public:
  static constexpr double kMaxWaitSeconds = 10;

  /// `seconds_left` tells how long the job may still take, which can shorten the wait at its end.
  MlflowLogger(MlflowSettings settings, MlflowJob job, std::function<double()> seconds_left);
  MlflowLogger(const MlflowLogger&) = delete;
  MlflowLogger& operator=(const MlflowLogger&) = delete;
  /// Waits for the rest to be sent, for kMaxWaitSeconds at most. A job that told of no end failed.
  ~MlflowLogger() override;

  void on_step_begin(int64_t /*step*/) override { start(); }
  void on_status(const Status& status) override;

  /// For a run that has ended before this job: sends what the server lacks, for as long as the
  /// server keeps taking it and `is_stopped` is false.
  void catch_up(Status::State state, const std::function<bool()>& is_stopped);

 private:
  class Sender;

  /// Not before the first call, since a resume first drops the lines that it will repeat.
  void start();

  std::shared_ptr<Sender> sender_;  // shared with a thread that may have to be left behind
  std::function<double()> seconds_left_;
  std::thread thread_;
};

}  // namespace trainer::telemetry
