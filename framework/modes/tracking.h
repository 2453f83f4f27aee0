#pragma once

// Connects a training job to MLflow, if run.mlflow_uri or the environment names a server.

#include <memory>

#include "framework/engine/origin.h"
#include "framework/engine/settings.h"
#include "framework/telemetry/mlflow_logger.h"

namespace trainer::modes {

/// For a job whose folder is open. Null without a server, and on all ranks but 0. Its destructor
/// waits a few seconds for what is still unsent.
std::unique_ptr<telemetry::MlflowLogger> track_in_mlflow(const engine::Runtime& runtime,
                                                         const engine::Origin& origin,
                                                         const engine::Settings& settings,
                                                         const config::Node& config);

/// For a resumed run with no step left: sends what the server lacks of it.
void catch_up_mlflow(const engine::Runtime& runtime, const engine::Origin& origin,
                     const engine::Settings& settings);

}  // namespace trainer::modes
