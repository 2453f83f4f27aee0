#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include <nlohmann/json_fwd.hpp>

#include "framework/telemetry/mlflow_settings.h"

namespace trainer::telemetry {

/// A call that failed. Its message has none of the server's text, which may echo credentials.
struct MlflowError : std::runtime_error {
  enum class Kind : uint8_t { Absent, Invalid, Other };

  explicit MlflowError(const std::string& message, Kind cause = Kind::Other)
      : runtime_error(message), kind(cause) {}

  Kind kind;
};

/// MLflow's REST API. It tries each call once, and follows no redirect.
class MlflowClient {
 public:
  /// What it shares with other threads.
  struct Control {
    std::atomic<bool> is_cancelled = false;  ///< Ends a call within a second.
    std::atomic<int64_t> answers = 0;
  };

  MlflowClient(MlflowSettings settings, Control& control)
      : settings_(std::move(settings)), control_(control) {}

  /// As in `get("runs/get", "run_id", id)`. Both return a JSON object.
  nlohmann::json get(std::string_view endpoint, std::string_view name,
                     std::string_view value) const;
  nlohmann::json post(std::string_view endpoint, const nlohmann::json& body) const;

  const MlflowSettings& settings() const { return settings_; }

 private:
  nlohmann::json call(std::string_view endpoint, const std::string& query, std::string body) const;

  MlflowSettings settings_;
  Control& control_;
};

}  // namespace trainer::telemetry
