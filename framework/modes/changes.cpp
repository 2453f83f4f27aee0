#include "framework/modes/changes.h"

#include <map>
#include <ranges>

#include <fmt/ranges.h>

#include "framework/config/yaml.h"
#include "framework/engine/state.h"

namespace trainer::modes {
namespace {

/// The entry of checkpoint.allow_change that covers a key; empty if it may always change.
std::string guard_of(const std::string& key) {
  if (key == "seed") return "seed";
  if (key == "optim.name") return "optimizer";
  if (key == "model.pretrained") return "pretrained";
  if (key == "data.seq_len" || key == "data.shuffle" || key == "data.document_mask") return "data";
  return key.starts_with("model.") && key != "model.dist_ckpt_load_on_device" ? "model" : "";
}

/// Through text, as a checkpoint's config has been.
config::Node as_stored(const config::Node& config) {
  return config::parse_yaml(config::to_yaml(config), "the config");
}

/// Each key that differs from the checkpoint's, with a line that says how.
std::vector<std::pair<std::string, std::string>> changed_keys(const engine::Resolved& spec) {
  // What a checkpoint's run had for the keys that are newer than it.
  const config::Node defaults = as_stored(engine::to_config({}));
  std::vector<std::pair<std::string, std::string>> changes;
  for (const auto& [key, now] : config::leaves(as_stored(spec.config))) {
    const config::Node* before = spec.resumed_config.find(key);
    if (!before) before = defaults.find(key);
    if (before && *before != now)
      changes.emplace_back(key, fmt::format("{}: {} -> {}", key, before->text(), now.text()));
  }
  return changes;
}

/// Why `data` is not the training data of the checkpoint being resumed, as far as that can be told.
std::string describe_data_change(const engine::Origin& origin, const data::Splits& data) {
  if (data.misreadings.empty() || !origin.resumes_older_rules())
    return "the training data's contents";
  return fmt::format("the training data, which release 0.1 misread and which is now corrected: {}",
                     fmt::join(data.misreadings, "; "));
}

std::vector<std::string> changes_of_results(const engine::Origin& origin,
                                            const engine::Resolved& spec) {
  const engine::Provenance saved = engine::provenance_of(*origin.checkpoint);
  std::vector<std::string> changes;
  for (const auto& [key, change] : changed_keys(spec)) {
    if (runs::changes_results(key)) changes.push_back(change);
  }
  if (!spec.lineage.fingerprint.empty() && origin.pretrained_name) {
    const std::string now = fingerprint_of(*origin.pretrained_name);
    if (!now.empty() && now != spec.lineage.fingerprint)
      changes.push_back("the weights in " + *origin.pretrained_name);
  }
  // Unless they were allowed, these have been refused already.
  for (const std::string& allowed : spec.settings.checkpoint.allow_change) {
    if (allowed == "data" && saved.data_fingerprint != spec.data.fingerprint)
      changes.emplace_back("the training data's contents");
    if (allowed == "tokenizer" && saved.preprocessor != spec.task().preprocessor())
      changes.emplace_back("the tokenizer");
  }
  return changes;
}

}  // namespace

void compare_with_checkpoint(const engine::Runtime& runtime, const engine::Origin& origin,
                             const engine::Resolved& spec) {
  const engine::Provenance saved = engine::provenance_of(*origin.checkpoint);
  std::map<std::string, std::string> guarded;  // what changed, with a first example
  if (saved.data_fingerprint != spec.data.fingerprint)
    guarded["data"] = describe_data_change(origin, spec.data);
  if (saved.preprocessor != spec.task().preprocessor()) {
    const std::string misreading =
        origin.resumes_older_rules() ? spec.task().preprocessor_misreading() : "";
    guarded["tokenizer"] = misreading.empty() ? "the tokenizer" : misreading;
  }
  for (const auto& [key, change] : changed_keys(spec)) {
    if (key == "run.dir") continue;
    runtime.console.info("changed since the checkpoint: {}", change);
    if (const std::string guard = guard_of(key); !guard.empty()) guarded.emplace(guard, change);
  }
  if (const std::string change = transforms::change_since(origin.saved(), spec.settings.transforms);
      !change.empty())
    guarded.emplace("model", change);
  for (const std::string& allowed : spec.settings.checkpoint.allow_change) guarded.erase(allowed);
  if (guarded.empty()) return;
  reject(
      "this job differs from the run in {}:\n  {}\nChoose another run.dir, undo the change, or add "
      "'checkpoint.allow_change=[{}]'",
      origin.checkpoint->description(), fmt::join(std::views::values(guarded), "\n  "),
      fmt::join(std::views::keys(guarded), ","));
}

void refuse_changes_without_steps(const engine::Origin& origin, const engine::Resolved& spec) {
  const std::vector<std::string> changes = changes_of_results(origin, spec);
  if (changes.empty()) return;
  const bool is_finished = origin.cursor.step >= spec.total_steps;
  reject(
      "{} was trained with other settings, and this job has no step left to take:\n  {}\nChoose "
      "another run.dir for a new run, or raise train.{} to go on with these settings",
      origin.checkpoint->description(), fmt::join(changes, "\n  "),
      !is_finished                ? "stop_at_step"
      : spec.settings.train.steps ? "steps"
                                  : "epochs");
}

void log_learning_rate_change(const engine::Runtime& runtime, const engine::Origin& origin,
                              const engine::Resolved& spec) {
  const config::Node saved = engine::provenance_of(*origin.checkpoint).config;
  engine::Settings before;
  config::Schema schema;
  before.optim.declare(schema.section("optim"));
  before.train.declare(schema.section("train"));
  schema.bind_known(saved);
  const int64_t step = origin.cursor.step;
  const int64_t old_total =
      engine::total_steps(before.train, spec.data.train->size(), origin.cursor);
  const int64_t total = spec.total_steps;
  const double next = spec.settings.optim.lr_at(step + 1, total);
  if (total == old_total && next == before.optim.lr_at(step + 1, total)) return;
  runtime.console.info("learning rate: {:.4g} at step {} of {}, and now {:.4g} at step {} of {}",
                       before.optim.lr_at(step, old_total), step, old_total, next, step + 1, total);
}

}  // namespace trainer::modes
