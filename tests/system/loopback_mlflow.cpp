#include "tests/system/loopback_mlflow.h"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace trainer::testing {
namespace {

using nlohmann::json;

json error(const char* code) { return {{"error_code", code}}; }

json entries(const std::map<std::string, std::string>& texts) {
  json list = json::array();
  for (const auto& [key, value] : texts) list.push_back({{"key", key}, {"value", value}});
  return list;
}

}  // namespace

std::string http_answer(int status, const std::string& body) {
  return fmt::format("HTTP/1.1 {} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}", status,
                     body.size(), body);
}

LoopbackMlflow::LoopbackMlflow()
    : server_([this](const std::string& request) { return answer(request); }) {}

std::vector<LoopbackMlflow::Stored> LoopbackMlflow::runs() const {
  const std::lock_guard lock(mutex_);
  return runs_;
}

void LoopbackMlflow::delete_run(size_t index) {
  const std::lock_guard lock(mutex_);
  runs_.at(index).is_deleted = true;
}

void LoopbackMlflow::lose_answer_to(const std::string& text) {
  const std::lock_guard lock(mutex_);
  lost_.insert(text);
}

void LoopbackMlflow::set_down(bool is_down) {
  const std::lock_guard lock(mutex_);
  is_down_ = is_down;
}

std::string LoopbackMlflow::answer(const std::string& request) {
  const std::lock_guard lock(mutex_);
  if (is_down_) return http_answer(503, "down");
  const std::string prefix = " /api/2.0/mlflow/";
  const size_t start = request.find(prefix) + prefix.size();
  const json result = serve(request.substr(start, request.find(" HTTP/") - start),
                            json::parse(request.substr(request.find("\r\n\r\n")), nullptr, false));
  const auto is_lost = [&](const std::string& text) { return request.find(text) != request.npos; };
  if (std::erase_if(lost_, is_lost) > 0) return {};
  return http_answer(result.contains("error_code") ? 400 : 200, result.dump());
}

json LoopbackMlflow::describe(size_t index) const {
  const Stored& run = runs_.at(index);
  return {{"info",
           {{"run_id", std::to_string(index)},
            {"experiment_id", run.experiment},
            {"status", run.status},
            {"lifecycle_stage", run.is_deleted ? "deleted" : "active"}}},
          {"data", {{"params", entries(run.params)}, {"tags", entries(run.tags)}}}};
}

json LoopbackMlflow::log_batch(Stored& run, const json& body) {
  const json params = body.value("params", json::array());
  const json metrics = body.value("metrics", json::array());
  const json tags = body.value("tags", json::array());
  if (params.size() > 100 || tags.size() > 100 ||
      metrics.size() + params.size() + tags.size() > 1000)
    return error("INVALID_PARAMETER_VALUE");
  for (const json& param : params) {
    const std::string value = param["value"];
    if (run.params.emplace(param["key"], value).first->second != value)
      return error("INVALID_PARAMETER_VALUE");
  }
  for (const json& point : metrics) {
    run.steps[point["key"]].push_back(point["step"]);
    run.values[point["key"]].push_back(point["value"]);
  }
  for (const json& tag : tags) run.tags[tag["key"]] = tag["value"];
  return json::object();
}

json LoopbackMlflow::serve(const std::string& target, const json& body) {
  const std::string query = target.substr(target.find('=') + 1);
  if (target.starts_with("experiments/get")) {
    const size_t id = target.starts_with("experiments/get?")
                          ? std::stoul(query)
                          : std::ranges::find(experiments_, query) - experiments_.begin();
    if (id >= experiments_.size()) return error("RESOURCE_DOES_NOT_EXIST");
    return {{"experiment", {{"experiment_id", std::to_string(id)}}}};
  }
  if (target == "experiments/create") {
    experiments_.push_back(body["name"]);
    return {{"experiment_id", std::to_string(experiments_.size() - 1)}};
  }
  if (target == "runs/search") {
    for (size_t index = 0; index < runs_.size(); ++index) {
      Stored& run = runs_[index];
      if (!run.is_deleted &&
          body["filter"] == fmt::format("tags.`trainer.key` = '{}'", run.tags["trainer.key"]))
        return {{"runs", json::array({describe(index)})}};
    }
    return json::object();
  }
  if (target == "runs/create") {
    runs_.push_back({.experiment = body["experiment_id"]});
    log_batch(runs_.back(), body);
    return {{"run", describe(runs_.size() - 1)}};
  }
  const size_t index = std::stoul(body.is_object() ? body["run_id"].get<std::string>() : query);
  if (index >= runs_.size()) return error("RESOURCE_DOES_NOT_EXIST");
  if (target.starts_with("runs/get?")) return {{"run", describe(index)}};
  if (runs_[index].is_deleted) return error("INVALID_PARAMETER_VALUE");
  if (target == "runs/update") runs_[index].status = body["status"];
  return log_batch(runs_[index], body);
}

}  // namespace trainer::testing
