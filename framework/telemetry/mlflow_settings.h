#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "framework/http/http.h"

namespace trainer::telemetry {

struct MlflowUri {
  std::string url;  ///< Without credentials or a last slash, so it may be shown and stored.
  std::string user, password;
};

/// Throws an InputError that names `source`, and shows nothing of the text.
MlflowUri parse_mlflow_uri(std::string_view text, std::string_view source);

/// What run.mlflow_uri and MLflow's environment variables say.
struct MlflowSettings {
  MlflowUri server;
  std::string token, workspace;
  std::string experiment_name, experiment_id;  ///< The name wins. Both may be empty.
  http::Tls tls;

  /// Nothing if no server is named. Throws an InputError if a variable cannot be used.
  static std::optional<MlflowSettings> find(const std::optional<std::string>& configured_uri);
};

}  // namespace trainer::telemetry
