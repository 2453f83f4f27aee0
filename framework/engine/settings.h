#pragma once

#include "framework/base/log.h"
#include "framework/comm/world.h"
#include "framework/config/schema.h"
#include "framework/config/suggest.h"
#include "framework/optim/options.h"
#include "framework/parallel/options.h"
#include "framework/recipe/recipe.h"
#include "framework/recipe/registry.h"
#include "framework/telemetry/profile_options.h"
#include "framework/transforms/options.h"
#include "framework/weights/export_options.h"

namespace trainer::engine {

enum class Mode : uint8_t { Train, Eval, Generate, Plan, Verify, Export, Prepare };
enum class DeviceChoice : uint8_t { Auto, Cpu, Cuda };
enum class AttentionKernels : uint8_t { Auto, Native, Cudnn };
enum class Precision : uint8_t { Auto, Fp32, Bf16 };

struct LauncherOptions {
  int64_t nproc = 1;
  std::optional<int64_t> threads;
  double timeout = comm::kDefaultTimeoutSeconds;

  void declare(config::Section section);
};

/// The keys under `model` that are the engine's. The rest are the recipe's.
struct ModelOptions {
  std::optional<std::string> recipe;
  std::optional<std::string> pretrained;  ///< Once settled, an absolute path or a hub id.
  bool dist_ckpt_load_on_device = true;

  void declare(config::Section section);
};

struct TrainOptions {
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<int64_t> stop_at_step;
  std::optional<std::string> time_limit;
  int64_t global_batch_size = 8;
  std::optional<int64_t> micro_batch_size;
  Precision precision = Precision::Auto;
  transforms::Recompute recompute = transforms::Recompute::Auto;
  std::optional<int64_t> recompute_layers;
  std::vector<std::string> freeze;
  AttentionKernels attention = AttentionKernels::Auto;
  bool deterministic = true;
  double grad_clip = 1.0;
  int64_t eval_every = 0;
  objectives::Options objective;

  void declare(config::Section section);
  transforms::RecomputePolicy recompute_policy() const { return {recompute, recompute_layers}; }
  /// Infinite if there is no limit.
  double time_limit_seconds() const;
};

struct MemoryOptions {
  std::optional<std::string> limit = "auto";

  void declare(config::Section section);
  bool is_auto() const { return limit == "auto"; }
  /// Absent for null and for auto. Rejects any other limit that is not a size.
  std::optional<int64_t> limit_bytes() const;
};

struct CheckpointOptions {
  bool enabled = true;
  int64_t every = 0;
  double every_minutes = 30;
  int64_t keep = 3;
  bool keep_best = true;
  int64_t keep_every = 0;
  bool async = true;
  std::string resume = "auto";
  std::vector<std::string> allow_change;

  void declare(config::Section section);
};

struct PlanOptions {
  std::optional<int64_t> world_size;
  std::optional<std::string> gpu;
  std::optional<int64_t> node_size;
  std::optional<std::string> host_memory;
  bool search = false;

  void declare(config::Section section);
};

struct Settings {
  Mode mode = Mode::Train;
  int64_t seed = 1337;
  DeviceChoice device = DeviceChoice::Auto;
  std::optional<std::filesystem::path> run_dir;
  logging::Level log_level = logging::Level::Info;
  std::optional<std::string> mlflow_uri;
  LauncherOptions launcher;
  ModelOptions model;
  parallel::FsdpOptions fsdp;
  parallel::Options parallel;
  transforms::Options transforms;
  data::Options data;
  TrainOptions train;
  optim::Options optim;
  MemoryOptions memory;
  CheckpointOptions checkpoint;
  telemetry::ProfileOptions profile;
  GenerateOptions generate;
  weights::ExportOptions exporting;
  std::optional<std::filesystem::path> prepare_output;
  PlanOptions plan;

  void declare(config::Section root);
};

/// The stored keys with their values.
config::Node to_config(Settings settings);

/// Every key, with those under `model` of the named recipe, or of all if the name is empty.
std::vector<config::KeyInfo> list_keys(const Recipes& recipes, const std::string& recipe = {});

/// `config`, less a `data.path: ???` that its mode has no use for.
config::Node without_unused_data(config::Node config);

/// As much of a config as could be bound.
struct Reading {
  Settings settings;
  std::vector<std::string> refused;

  /// Whether these keys, or all keys of these sections, hold what the config meant.
  bool knows(std::initializer_list<std::string_view> keys) const;
};

/// As read_settings, but notes the faults in `problems`.
Reading read_what_binds(const config::Node& config, const Recipes& recipes,
                        const std::vector<std::string>& doubtful, config::Problems& problems);

/// Binds and cross-checks a config. Until a pretrained model names the recipe, any recipe's keys
/// pass.
Settings read_settings(const config::Node& config, const Recipes& recipes,
                       const std::vector<std::string>& doubtful = {});

/// `origin` says who asked for this name, for the error.
std::unique_ptr<Recipe> make_recipe(const Recipes& recipes, const std::string& name,
                                    const std::string& origin);

}  // namespace trainer::engine
