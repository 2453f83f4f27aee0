#include "framework/engine/metrics.h"

#include <fstream>

#include <nlohmann/json.hpp>

namespace trainer::engine {

using Json = nlohmann::ordered_json;

MetricsLog::MetricsLog(const std::filesystem::path& path, int64_t step) : file_(path) {
  std::ifstream old(path);
  int64_t kept = 0;
  int64_t seen = 0;
  for (std::string line; std::getline(old, line) && !old.eof();) {
    seen += std::ssize(line) + 1;
    const Json record = Json::parse(line, nullptr, false);
    if (!record.is_object() || !record.contains("step")) continue;
    if (record["step"] > step) break;
    kept = seen;
  }
  file_.truncate(kept);
}

void MetricsLog::add(const StepMetrics& metrics) {
  Json record{{"step", metrics.step},
              {"loss", metrics.loss},
              {"grad_norm", metrics.grad_norm},
              {"lr", metrics.lr},
              {"step_time_s", metrics.step_time_s},
              {"tokens_per_s", metrics.tokens_per_s},
              {"samples", metrics.samples},
              {"tflops_per_s", metrics.tflops_per_s}};
  if (metrics.utilization > 0) record["utilization"] = metrics.utilization;
  file_.append(record.dump() + "\n");
}

void MetricsLog::add_validation(int64_t step, double loss, int64_t tokens) {
  file_.append(Json{{"step", step}, {"val_loss", loss}, {"val_tokens", tokens}}.dump() + "\n");
}

}  // namespace trainer::engine
