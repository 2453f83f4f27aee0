#include "framework/modes/tracking.h"

#include <cstdlib>

#include "framework/base/credentials.h"
#include "framework/comm/stop_request.h"

namespace trainer::modes {
namespace {

namespace fs = std::filesystem;

/// With the folders above it, as "14-07-09" or "seed=1" would say little.
std::string name_of_run(const fs::path& folder) {
  std::error_code absent;
  const std::string relative = fs::proximate(folder, absent);
  return relative.empty() || relative.starts_with('.') ? folder.string() : relative;
}

telemetry::MlflowJob describe(const runs::RunFolder& folder, const config::Node& config,
                              int64_t first_step) {
  telemetry::MlflowJob job{.metrics_file = folder.path() / runs::kMetricsName,
                           .run_id = folder.record().id,
                           .name = name_of_run(folder.path()),
                           .tags = {{"mlflow.source.name", "trainer"},
                                    {"trainer.version", TRAINER_VERSION},
                                    {"trainer.arguments", folder.record().arguments}},
                           .first_step = first_step};
  if (const char* user = std::getenv("USER")) job.tags["mlflow.user"] = user;
  std::string deciding;
  for (const auto& [key, value] : config::leaves(config)) {
    job.params[key] = hide_credentials(value.text());
    if (runs::changes_results(key)) deciding += fmt::format("{}={}\n", key, value.text());
  }
  job.settings = runs::text_hash(deciding);
  return job;
}

}  // namespace

std::unique_ptr<telemetry::MlflowLogger> track_in_mlflow(const engine::Runtime& runtime,
                                                         const engine::Origin& origin,
                                                         const engine::Settings& settings,
                                                         const config::Node& config) {
  if (!runtime.world.is_root()) return nullptr;
  std::optional<telemetry::MlflowSettings> server;
  try {
    server = telemetry::MlflowSettings::find(settings.mlflow_uri);
  } catch (const InputError& error) {
    // The variables may be meant for other programs.
    runtime.console.warn("nothing goes to MLflow: {}", error.what());
  }
  if (!server) return nullptr;
  return std::make_unique<telemetry::MlflowLogger>(
      *server, describe(runtime.folder, config, origin.cursor.step),
      [limit = settings.train.time_limit_seconds()] {
        return limit - comm::seconds_since_process_start();
      });
}

void catch_up_mlflow(const engine::Runtime& runtime, const engine::Origin& origin,
                     const engine::Settings& settings) {
  if (!origin.continues_run) return;  // the folder has no metrics of that checkpoint's run
  using State = telemetry::Status::State;
  if (const auto logger = track_in_mlflow(runtime, origin, settings, origin.saved().config)) {
    logger->catch_up(runtime.folder.record().finished ? State::Finished : State::Stopped,
                     comm::stop_requested);
  }
}

}  // namespace trainer::modes
