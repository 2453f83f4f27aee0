#include "framework/telemetry/mlflow_run.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "framework/telemetry/metrics.h"

namespace trainer::telemetry {
namespace {

using nlohmann::json;
using Texts = std::map<std::string, std::string>;

constexpr const char* kKeyTag = "trainer.key";
constexpr const char* kSentTag = "trainer.sent";
constexpr const char* kSettingsTag = "trainer.settings";
constexpr const char* kChangedPrefix = "changed.";

// MLflow's limits. A batch takes 1,000 entries, so this leaves room for one more record's.
constexpr size_t kBatchMetrics = 800, kBatchTexts = 100, kMaxValueBytes = 6000, kMaxKeyBytes = 240;

/// Counts records: a step's validation follows its loss.
int64_t position_of(int64_t step, bool is_validation) { return 2 * step + (is_validation ? 1 : 0); }

int64_t milliseconds(double seconds) {
  return static_cast<int64_t>(1000 * std::clamp(seconds, 0.0, 1e12));
}

bool is_plain(unsigned char byte) { return std::isalnum(byte) || byte == '_' || byte == '-'; }

/// A recipe may give its terms names that MLflow would refuse, together with their whole batch.
std::string key_for(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return !is_plain(c) && c != '/' && c != '.'; }, '_');
  return name.substr(0, kMaxKeyBytes);
}

/// Cut between characters, so that it comes back as it was sent.
std::string value_for(const std::string& text) {
  const json cut = text.substr(0, kMaxValueBytes);
  return json::parse(cut.dump(-1, ' ', false, json::error_handler_t::ignore));
}

/// An id is shown and stored, so it must look like one.
std::string id_in(const json& object, const char* field) {
  std::string id = object.at(field);
  if (id.empty() || id.size() > 64 || !std::ranges::all_of(id, is_plain))
    throw MlflowError("its answer has no valid id");
  return id;
}

Texts texts_in(const json& data, const char* field) {
  Texts texts;
  for (const json& entry : data.value(field, json::array()))
    texts[entry.at("key")] = entry.value("value", "");
  return texts;
}

json entry(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value}};
}

bool is_deleted(const json& object) { return object.value("lifecycle_stage", "") == "deleted"; }

/// Nothing if the server says that it has no such thing.
std::optional<json> unless_absent(const std::function<json()>& call) {
  try {
    return call();
  } catch (const MlflowError& error) {
    if (error.kind != MlflowError::Kind::Absent) throw;
    return std::nullopt;
  }
}

}  // namespace

MlflowRun::MlflowRun(MlflowClient client, MlflowJob job)
    : client_(std::move(client)),
      job_(std::move(job)),
      link_(MlflowLink::open(job_.metrics_file.parent_path(), job_.run_id)),
      metrics_(job_.metrics_file) {
  if (const MlflowSettings& settings = client_.settings();
      !settings.experiment_name.empty() || !settings.experiment_id.empty()) {
    link_.experiment_name = settings.experiment_name;
    link_.experiment_id = settings.experiment_id;
  }
  if (std::exchange(link_.settings, job_.settings) != job_.settings)
    link_.settings_since = job_.first_step;
  link_.store();
  while (last_ms_ == 0 && read_record()) {
  }
  start_ms_ = last_ms_ > 0 ? last_ms_ : milliseconds(wall_time_now());
}

std::optional<json> MlflowRun::get_run(const std::string& id) const {
  if (id.empty()) return std::nullopt;
  auto run = unless_absent([&] { return client_.get("runs/get", "run_id", id).at("run"); });
  return run && !is_deleted(run->at("info")) ? run : std::nullopt;
}

std::string MlflowRun::find_experiment() const {
  const std::string& name = link_.experiment_name;
  const std::string id = link_.experiment_id.empty() ? "0" : link_.experiment_id;
  const std::optional<json> found = unless_absent([&] {
    return name.empty() ? client_.get("experiments/get", "experiment_id", id)
                        : client_.get("experiments/get-by-name", "experiment_name", name);
  });
  if (!found && !name.empty())
    return id_in(client_.post("experiments/create", {{"name", name}}), "experiment_id");
  if (!found || is_deleted(found->at("experiment"))) {
    throw MlflowError(
        fmt::format("its experiment '{}' is {}; set MLFLOW_EXPERIMENT_NAME to another",
                    name.empty() ? id : name, found ? "deleted" : "missing"));
  }
  return id_in(found->at("experiment"), "experiment_id");
}

json MlflowRun::find_or_create_run() {
  if (const std::optional<json> run = get_run(link_.run_id)) return *run;
  const std::string experiment = find_experiment();
  const json found =
      client_.post("runs/search", {{"experiment_ids", json::array({experiment})},
                                   {"filter", fmt::format("tags.`{}` = '{}'", kKeyTag, link_.key)},
                                   {"max_results", 1}});
  if (!found.value("runs", json::array()).empty()) return found.at("runs").at(0);
  const json tags =
      json::array({entry(kKeyTag, link_.key), entry("mlflow.runName", value_for(job_.name))});
  return client_
      .post("runs/create",
            {{"experiment_id", experiment}, {"start_time", start_ms_}, {"tags", tags}})
      .at("run");
}

/// A job that was killed before its first checkpoint left its run as running, and none resumes it.
void MlflowRun::end_abandoned_run() {
  const std::string id = std::exchange(link_.abandoned_run_id, {});
  if (const auto run = get_run(id); run && run->at("info").value("status", "") == "RUNNING")
    client_.post("runs/update", {{"run_id", id}, {"status", "KILLED"}, {"end_time", start_ms_}});
}

void MlflowRun::connect() {
  end_abandoned_run();
  const json run = find_or_create_run();
  const json& info = run.at("info");
  experiment_id_ = id_in(info, "experiment_id");
  status_ = info.value("status", "");
  end_ms_ = 0;
  if (const std::string id = id_in(info, "run_id"); std::exchange(link_.run_id, id) != id)
    link_.store();
  // Every job must give the first validation the same time, for a repeat to count as one.
  if (const json start = info.value("start_time", json()); start.is_number_integer())
    start_ms_ = start;

  const json data = run.value("data", json::object());
  Texts tags = texts_in(data, "tags");
  sent_ = tags.contains(kSentTag) ? std::strtoll(tags[kSentTag].c_str(), nullptr, 10) : -1;
  // Steps that are repeated with other settings have other results, which the server lacks.
  if (tags[kSettingsTag] != link_.settings)
    sent_ = std::min(sent_, position_of(link_.settings_since, true));
  send_config(data);
  rewind();
}

void MlflowRun::send_config(const json& data) const {
  const Texts old_params = texts_in(data, "params");
  Texts old_tags = texts_in(data, "tags");
  Texts params;
  Texts tags;
  for (const auto& [key, value] : job_.tags) tags[key] = value_for(value);
  for (const auto& [name, text] : job_.params) {
    const std::string key = key_for(name);
    const std::string value = value_for(text);
    // MLflow never changes a param.
    if (!old_params.contains(key)) {
      params[key] = value;
    } else if (old_params.at(key) != value || old_tags.contains(kChangedPrefix + key)) {
      tags[kChangedPrefix + key] = value;
    }
  }
  std::erase_if(tags, [&](const auto& tag) { return old_tags[tag.first] == tag.second; });

  const auto send = [&](const char* field, const Texts& texts, size_t max_bytes) {
    for (auto next = texts.begin(); next != texts.end();) {
      json batch = json::array();
      for (; next != texts.end() && batch.size() < kBatchTexts; ++next)
        batch.push_back(entry(next->first, value_for(next->second.substr(0, max_bytes))));
      client_.post("runs/log-batch", {{"run_id", link_.run_id}, {field, batch}});
    }
  };
  for (const auto& [field, texts] : {std::pair{"params", &params}, {"tags", &tags}}) {
    try {
      send(field, *texts, kMaxValueBytes);
    } catch (const MlflowError& error) {
      if (error.kind != MlflowError::Kind::Invalid) throw;
      constexpr size_t kBytesOfOlderServers = 250;
      send(field, *texts, kBytesOfOlderServers);
    }
  }
}

void MlflowRun::rewind() {
  metrics_.clear();
  metrics_.seekg(0);
  last_ms_ = start_ms_;
}

std::optional<json> MlflowRun::read_record() {
  for (std::string line; std::getline(metrics_, line);) {
    if (metrics_.eof()) {  // the rest of the line is yet to be written
      metrics_.clear();
      metrics_.seekg(-std::ssize(line), std::ios::cur);
      break;
    }
    json record = json::parse(line, nullptr, false);
    if (!record.contains("step") || !record["step"].is_number_integer()) continue;
    if (const json time = record.value("wall_time", json()); time.is_number())
      last_ms_ = milliseconds(time);
    return record;
  }
  metrics_.clear();
  return std::nullopt;
}

bool MlflowRun::send_batch() {
  json points = json::array();
  int64_t reached = sent_;
  while (points.size() < kBatchMetrics) {
    const std::optional<json> record = read_record();
    if (!record) break;
    const int64_t step = record->at("step");
    const int64_t position = position_of(step, record->contains("val_loss"));
    if (position <= reached) continue;
    reached = position;
    for (const auto& [field, value] : record->items()) {
      if (field == "step" || field == "wall_time" || !value.is_number()) continue;
      points.push_back({{"key", key_for(tag_of(field))},
                        {"value", value},
                        {"timestamp", last_ms_},
                        {"step", step}});
    }
  }
  if (points.empty()) return false;
  // The server stores the tags after the points, and drops a point that it has exactly.
  const json tags =
      json::array({entry(kSentTag, std::to_string(reached)), entry(kSettingsTag, link_.settings)});
  client_.post("runs/log-batch", {{"run_id", link_.run_id}, {"metrics", points}, {"tags", tags}});
  sent_ = reached;
  return true;
}

void MlflowRun::set_status(const std::string& status) {
  json update{{"run_id", link_.run_id}, {"status", status}};
  const bool has_ended = status != "RUNNING";
  if (status == status_ && (!has_ended || end_ms_ >= last_ms_)) return;
  // The time of the last line that was read, since a later job may be the one that sends it.
  if (has_ended) update["end_time"] = end_ms_ = std::max(end_ms_, last_ms_);
  client_.post("runs/update", update);
  status_ = status;
}

std::string MlflowRun::page() const {
  return fmt::format("{}/#/experiments/{}/runs/{}", client_.settings().server.url, experiment_id_,
                     link_.run_id);
}

}  // namespace trainer::telemetry
