#include "framework/engine/metrics.h"

#include <fstream>

#include <nlohmann/json.hpp>

namespace trainer::engine {
namespace {

using Json = nlohmann::ordered_json;

struct Head {
  int64_t bytes = 0;
  Json last_record = Json::object();
};

/// The whole lines of a log, up to and including those of `step`.
Head head_of(const std::filesystem::path& path, int64_t step) {
  std::ifstream log(path);
  Head head;
  int64_t seen = 0;
  for (std::string line; std::getline(log, line) && !log.eof();) {
    seen += std::ssize(line) + 1;
    Json record = Json::parse(line, nullptr, false);
    if (!record.is_object() || !record.contains("step")) continue;
    if (record["step"] > step) break;
    head = {seen, std::move(record)};
  }
  return head;
}

}  // namespace

bool lacks_validation(const std::filesystem::path& path, int64_t step) {
  Json record = head_of(path, step).last_record;
  return record["step"] == step && !record.contains("val_loss");
}

MetricsLog::MetricsLog(const std::filesystem::path& path, int64_t step) : file_(path) {
  file_.truncate(head_of(path, step).bytes);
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
