#include "framework/telemetry/metrics.h"

#include <fstream>
#include <limits>
#include <sstream>

#include <nlohmann/json.hpp>

namespace trainer::telemetry {
namespace {

using Json = nlohmann::ordered_json;

/// Visits the whole lines of a log up to and including those of `step`, and returns their length.
int64_t read_head(const std::filesystem::path& path, int64_t step,
                  const std::function<void(const Json&)>& visit) {
  std::ifstream log(path);
  int64_t kept = 0;
  int64_t seen = 0;
  for (std::string line; std::getline(log, line) && !log.eof();) {
    seen += std::ssize(line) + 1;
    const Json record = Json::parse(line, nullptr, false);
    if (!record.contains("step") || !record["step"].is_number_integer()) continue;
    if (record["step"] > step) break;
    kept = seen;
    visit(record);
  }
  return kept;
}

/// A step's validation follows its loss.
std::pair<int64_t, bool> place_of(const Json& record) {
  return {record["step"].get<int64_t>(), record.contains("val_loss")};
}

}  // namespace

std::string tag_of(const std::string& field) {
  return field.starts_with("val_") ? "val/" + field.substr(4) : "train/" + field;
}

History read_history(const std::filesystem::path& path) {
  History history;
  read_head(path, std::numeric_limits<int64_t>::max(), [&](const Json& record) {
    for (const auto& [field, value] : record.items()) {
      if (value.is_number()) history.add(record["step"], field, value);
    }
  });
  return history;
}

bool logs_beyond(const std::filesystem::path& path, int64_t step) {
  return std::filesystem::exists(path) &&
         std::cmp_less(read_head(path, step, [](const Json&) {}), std::filesystem::file_size(path));
}

bool lacks_validation(const std::filesystem::path& path, int64_t step) {
  bool lacks = false;
  read_head(path, step, [&](const Json& record) {
    lacks = record["step"] == step && !record.contains("val_loss");
  });
  return lacks;
}

MetricsLog::MetricsLog(const std::filesystem::path& path, int64_t step, const std::string& unlogged,
                       checkpoint::Retention& retention)
    : retention_(retention), file_(path), events_(path.parent_path()) {
  std::pair<int64_t, bool> last{};
  file_.truncate(read_head(path, step, [&](const Json& record) {
    derive_from(record);
    last = place_of(record);
  }));
  events_.flush();
  std::istringstream lines(unlogged);
  for (std::string line; std::getline(lines, line);) {
    if (const Json record = Json::parse(line); place_of(record) > last) append(record);
  }
}

void MetricsLog::add(const StepMetrics& metrics) {
  Json record{{"step", metrics.step},
              {"loss", metrics.loss},
              {"grad_norm", metrics.grad_norm},
              {"lr", metrics.lr},
              {"step_time_s", metrics.step_time_s},
              {"tokens_per_s", metrics.tokens_per_s},
              {"samples", metrics.samples},
              {"tflops_per_s", metrics.tflops_per_s},
              {"wall_time", wall_time_now()},
              {"tokens", metrics.tokens},
              {"target_tokens", metrics.target_tokens},
              {"epoch", metrics.epoch}};
  if (metrics.mfu > 0) record["utilization"] = metrics.mfu;
  for (const Score& term : metrics.loss_terms) record[term.name] = term.value;
  append(record);
}

void MetricsLog::add_validation(int64_t step, double loss, int64_t tokens,
                                std::span<const Score> scores) {
  Json record{{"step", step}, {"val_loss", loss}, {"val_tokens", tokens}};
  for (const Score& score : scores) record["val_" + score.name] = score.value;
  append(record);
}

void MetricsLog::append(const Json& record) {
  unlogged_ += record.dump() + "\n";
  derive_from(record);
  attempt([&] {
    file_.append(unlogged_);
    unlogged_.clear();
    events_.flush();
  });
}

void MetricsLog::sync() {
  attempt([&] { file_.sync(); });
}

void MetricsLog::attempt(const std::function<void()>& write) {
  try {
    if (!failure_) write();
  } catch (const std::system_error&) {
    failure_ = std::current_exception();
  }
}

void MetricsLog::derive_from(const Json& record) {
  const int64_t step = record["step"];
  std::vector<EventFile::Scalar> scalars;
  for (const auto& [field, json] : record.items()) {
    if (field == "step" || !json.is_number()) continue;
    const double value = json;
    if (field == "wall_time") {
      wall_time_ = value;
      continue;
    }
    scalars.push_back({tag_of(field), static_cast<float>(value)});
    history_.add(step, field, value);
    if (field == "loss") retention_.note_loss(step, value);
    if (field == "val_loss") retention_.note_validation(step, value);
  }
  events_.add(step, wall_time_, scalars);
}

}  // namespace trainer::telemetry
