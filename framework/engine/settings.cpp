#include "framework/engine/settings.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <ranges>

#include <fmt/ranges.h>

#include "framework/config/scalar.h"
#include "framework/telemetry/mlflow_settings.h"

namespace trainer::engine {
namespace {

constexpr std::array<std::string_view, 6> kChangeable{"model",     "pretrained", "data",
                                                      "tokenizer", "seed",       "optimizer"};

void check_needs_of_mode(const Reading& reading, config::Problems& problems) {
  const Settings& settings = reading.settings;
  const auto in_mode = [&](Mode mode, std::initializer_list<std::string_view> keys) {
    return settings.mode == mode && reading.knows({"mode"}) && reading.knows(keys);
  };
  if (in_mode(Mode::Train, {"train.steps", "train.epochs"}) && !settings.train.steps &&
      !settings.train.epochs) {
    problems.add("train.steps: the run has no length; set train.steps or train.epochs");
  }
  if (in_mode(Mode::Train, {"model.recipe", "model.pretrained"}) && !settings.model.recipe &&
      !settings.model.pretrained) {
    problems.add("model: none is chosen; set model=NAME, model.recipe or model.pretrained");
  }
  if (in_mode(Mode::Plan, {"launcher.nproc", "fsdp.shard_size"}) && settings.plan.world_size &&
      settings.launcher.nproc == 1 &&
      settings.fsdp.sharding_strategy == parallel::Strategy::HybridShard &&
      !settings.fsdp.shard_size) {
    problems.add("fsdp.shard_size: a plan cannot tell how many ranks a node has; set it");
  }
  if (in_mode(Mode::Export, {"export.dir"}) && settings.exporting.dir.value_or("").empty())
    problems.add("export.dir: mode=export needs a folder to make; add export.dir=FOLDER");
  const bool may_download = settings.model.pretrained ||
                            std::ranges::any_of(settings.data.path, data::is_on_hub) ||
                            std::ranges::any_of(settings.data.val_path, data::is_on_hub);
  if (in_mode(Mode::Prepare, {"prepare.output", "model.pretrained"}) &&
      (settings.prepare_output ? settings.prepare_output->empty() : !may_download))
    problems.add("prepare.output: mode=prepare needs a file to make; add prepare.output=FILE.h5");
}

/// A rule that would read a refused key's default is skipped, lest it find a false fault.
void cross_check(const Reading& reading, config::Problems& problems) {
  const Settings& settings = reading.settings;
  check_needs_of_mode(reading, problems);
  problems.check([&] { settings.train.time_limit_seconds(); });
  problems.check([&] { settings.memory.limit_bytes(); });
  problems.check([&] { settings.data.cache_limit_bytes(); });
  problems.check([&] { settings.data.fields.choices(); });
  if (const std::string uri = settings.mlflow_uri.value_or(""); !uri.empty())
    problems.check([&] { telemetry::parse_mlflow_uri(uri, "run.mlflow_uri"); });
  if (reading.knows({"optim.schedule", "optim.min_lr", "optim.lr"}) &&
      settings.optim.schedule != optim::Schedule::Constant &&
      settings.optim.min_lr > settings.optim.lr) {
    problems.add(fmt::format(
        "optim.min_lr: {} is above optim.lr ({}), so the learning rate would rise; lower it",
        settings.optim.min_lr, settings.optim.lr));
  }
  for (const std::string& name : settings.checkpoint.allow_change) {
    if (std::find(kChangeable.begin(), kChangeable.end(), name) != kChangeable.end()) continue;
    problems.add(fmt::format("checkpoint.allow_change: '{}' is unknown; list any of {}", name,
                             fmt::join(kChangeable, ", ")));
  }
}

}  // namespace

void LauncherOptions::declare(config::Section section) {
  section
      .add("nproc", nproc, "Ranks to start on this machine; ignored under mpirun, srun or torchrun")
      .at_least(1)
      .at_most(1024);
  section
      .add("threads", threads,
           "Threads for each rank; auto is OMP_NUM_THREADS, or else its share of the cores and of "
           "its cgroup's CPU quota")
      .automatic()
      .at_least(1)
      .at_most(1024);
  section
      .add("timeout", timeout,
           "Seconds for which a rank may be frozen or out of reach, or a GPU collective may last "
           "once all its ranks have entered it, before the job ends; a busy rank is always waited "
           "for")
      .at_least(1);
}

void ModelOptions::declare(config::Section section) {
  section.add("recipe", recipe, "The model family; a pretrained model names its own");
  section.add("pretrained", pretrained,
              "A Hugging Face folder or hub id, or a run or step folder, to take the architecture, "
              "tokenizer and weights from");
  section.add(
      "dist_ckpt_load_on_device", dist_ckpt_load_on_device,
      "Stream a checkpoint into device memory; false reads and verifies it in host memory first");
}

void TrainOptions::declare(config::Section section) {
  section.add("steps", steps, "Optimizer steps; 0 only builds and loads").at_least(0).at_most(4e9);
  section.add("epochs", epochs, "Passes over the data, if steps is not set").above(0).at_most(1e6);
  section
      .add("stop_at_step", stop_at_step,
           "Save and stop after this step, with the schedule unchanged")
      .at_least(1)
      .transient();
  section.add("time_limit", time_limit,
              "Save and exit 75 before this much time has passed: seconds, or [D-]HH:MM:SS");
  section
      .add("global_batch_size", global_batch_size,
           "Samples in an optimizer step, over all ranks and gradient accumulation steps")
      .at_least(1)
      .at_most(1 << 24);
  section
      .add("micro_batch_size", micro_batch_size,
           "Samples in one forward pass of a rank; the rest takes gradient accumulation. Records "
           "are packed, as many as fit in this many of full length. auto is what a rank's share of "
           "a step needs, up to 8,192 tokens; train.recompute=auto may lower that to fit, or raise "
           "it up to 32,768 on a GPU")
      .automatic()
      .at_least(1)
      .at_most(1 << 24);
  section.choice("precision", precision, {"auto", "fp32", "bf16"},
                 "The compute dtype of activations and matmuls: bf16 is mixed precision; auto is "
                 "bf16 on CUDA and fp32 on the CPU");
  section.choice("recompute", recompute, {"none", "selective", "full", "auto"},
                 "Activation checkpointing (gradient checkpointing): selective recomputes norms "
                 "and activations in the backward pass, and full each block; auto is the fastest "
                 "setting that fits memory.limit");
  section
      .add("recompute_layers", recompute_layers,
           "With train.recompute=full, how many blocks run twice, evenly spaced, while the others "
           "recompute selectively; auto is all")
      .automatic()
      .at_least(0);
  section.add("freeze", freeze,
              "Shell patterns of the names of tensors that are not trained, and get no gradient or "
              "optimizer state");
  section.choice("attention", attention, {"auto", "native", "cudnn"},
                 "The attention kernels of training on a GPU; auto is cuDNN's where they serve and "
                 "pass the self-test");
  section.add("deterministic", deterministic,
              "Repeat bit for bit; false allows faster GPU kernels that do not");
  section
      .add("grad_clip", grad_clip, "Gradient clipping: the largest global gradient norm; 0 is off")
      .at_least(0);
  section
      .add("eval_every", eval_every,
           "Steps between validations; step 0 and the last step have one too")
      .at_least(0);
  objective.declare(section);
}

double TrainOptions::time_limit_seconds() const {
  if (!time_limit) return std::numeric_limits<double>::infinity();
  const char* text = time_limit->c_str();
  const int length = static_cast<int>(time_limit->size());
  double seconds = 0;
  unsigned days = 0;
  unsigned hours = 0;
  unsigned minutes = 0;
  int used = -1;
  const auto whole = [&](int fields, int expected) { return fields == expected && used == length; };
  if (time_limit->find(':') == std::string::npos) {
    if (whole(std::sscanf(text, "%lf%n", &seconds, &used), 1) && seconds > 0) return seconds;
  } else if (time_limit->find('-') == std::string::npos
                 ? whole(std::sscanf(text, "%6u:%2u:%lf%n", &hours, &minutes, &seconds, &used), 3)
                 : whole(std::sscanf(text, "%4u-%2u:%2u:%lf%n", &days, &hours, &minutes, &seconds,
                                     &used),
                         4)) {
    const double total = ((days * 24.0 + hours) * 60 + minutes) * 60 + seconds;
    if (text[0] != '-' && time_limit->find(":-") == std::string::npos && total > 0) return total;
  }
  reject("train.time_limit: '{}' is not a length of time; write seconds, HH:MM:SS or D-HH:MM:SS",
         *time_limit);
}

void MemoryOptions::declare(config::Section section) {
  section
      .add("limit", limit,
           "The device memory that a rank's tensors may take: a size such as 80GiB or 80GB, null "
           "for no limit, or auto for what the GPU has free, or the rank's share of the machine, "
           "less a reserve; in a plan, auto is plan.gpu's memory less a reserve, or no limit")
      .transient();
}

std::optional<int64_t> MemoryOptions::limit_bytes() const {
  if (!limit || is_auto()) return std::nullopt;
  if (const std::optional<int64_t> bytes = config::parse_size(*limit)) return bytes;
  reject(
      "memory.limit: '{}' is not a size from 1B to 1024TiB; write a number and its unit, as in "
      "80GiB, 80GB or 512MiB, or else auto or null",
      *limit);
}

void CheckpointOptions::declare(config::Section section) {
  section.add("enabled", enabled, "Save checkpoints");
  section.add("every", every, "Steps between checkpoints; the last step has one too").at_least(0);
  section.add("every_minutes", every_minutes, "The longest time between checkpoints; 0 is no limit")
      .at_least(0);
  section.add("keep", keep, "How many of the newest checkpoints stay; 0 keeps all").at_least(0);
  section.add("keep_best", keep_best,
              "Also keep the saved step with the lowest validation loss and, where no validation "
              "ranks it, the one with the lowest recent training loss");
  section
      .add("keep_every", keep_every,
           "Steps between milestones, which are saved and never removed; 0 is none")
      .at_least(0);
  section.add("async", async,
              "Write from a host copy while training goes on; false needs no such copy");
  section
      .add("resume", resume,
           "auto (the newest valid checkpoint in run.dir), never, or a step folder")
      .transient();
  section
      .add("allow_change", allow_change,
           fmt::format("What may differ from the checkpoint on a resume: any of {}",
                       fmt::join(kChangeable, ", ")))
      .transient();
}

void PlanOptions::declare(config::Section section) {
  section.add("world_size", world_size, "The ranks to plan for; auto is launcher.nproc")
      .automatic()
      .at_least(1)
      .at_most(1 << 20)
      .transient();
  section
      .add("gpu", gpu,
           "The device to plan for, with its memory and its speeds: h100, h200, a100, l40s, "
           "b200, or a YAML file of the same figures")
      .transient();
  section.add("node_size", node_size, "The GPUs in one node; auto is plan.gpu's, which is 8")
      .automatic()
      .at_least(1)
      .at_most(1 << 20)
      .transient();
  section
      .add("host_memory", host_memory,
           "The host memory of one node, such as 512GiB; auto is plan.gpu's")
      .automatic()
      .transient();
  section
      .add("search", search,
           "Try layouts, micro-batches, recomputation and offloading, and print the fastest that "
           "fit; the last line is the best one's overrides")
      .transient();
}

void Settings::declare(config::Section root) {
  root.choice("mode", mode, {"train", "eval", "generate", "plan", "verify", "export", "prepare"},
              "Train or fine-tune (SFT), evaluate, generate, plan memory and time, verify a "
              "checkpoint, "
              "export to Transformers, or tokenize data")
      .transient();
  root.add("seed", seed, "The seed of the initial weights, dropout and the order of the data");
  root.choice("device", device, {"auto", "cpu", "cuda"}, "auto is cuda if there is a GPU");
  root.section("run").add("dir", run_dir, "The run's folder; by default a new one under outputs/");
  root.section("run")
      .choice("log_level", log_level, {"debug", "info", "warning", "error"},
              "The lowest level of logging that stderr shows; debug adds every rank's host, "
              "device, phases and steps, and gives each rank a log file")
      .transient();
  root.section("run").add("mlflow_uri", mlflow_uri,
                          "An MLflow server that gets the config and metrics of training; null is "
                          "MLFLOW_TRACKING_URI, and '' is none");
  launcher.declare(root.section("launcher"));
  model.declare(root.section("model"));
  fsdp.declare(root.section("fsdp"));
  parallel.declare(root.section("parallel"));
  transforms.declare(root);
  data.declare(root.section("data"));
  train.declare(root.section("train"));
  optim.declare(root.section("optim"));
  memory.declare(root.section("memory"));
  checkpoint.declare(root.section("checkpoint"));
  profile.declare(root.section("profile"));
  generate.declare(root.section("generate"));
  exporting.declare(root.section("export"));
  root.section("prepare")
      .add("output", prepare_output, "The HDF5 file that mode=prepare makes of data.path")
      .transient();
  plan.declare(root.section("plan"));
}

std::unique_ptr<Recipe> make_recipe(const Recipes& recipes, const std::string& name,
                                    const std::string& origin) {
  const auto entry = std::ranges::find(recipes, name, &RecipeEntry::name);
  if (entry != recipes.end()) return entry->make();
  reject("{}: there is no recipe for '{}'; the recipes are {}", origin, name,
         fmt::join(std::views::transform(recipes, &RecipeEntry::name), ", "));
}

config::Node to_config(Settings settings) {
  config::Schema schema;
  settings.declare(schema.root());
  return schema.dump();
}

std::vector<config::KeyInfo> list_keys(const Recipes& recipes, const std::string& recipe) {
  Settings settings;
  config::Schema schema;
  settings.declare(schema.root());
  std::vector<config::KeyInfo> keys = schema.keys();
  for (const RecipeEntry& entry : recipes) {
    if (!recipe.empty() && entry.name != recipe) continue;
    const auto instance = entry.make();
    config::Schema own;
    instance->declare(own.section("model"));
    for (config::KeyInfo& info : own.keys()) {
      if (std::ranges::count(keys, info.key, &config::KeyInfo::key) == 0)
        keys.push_back(std::move(info));
    }
  }
  return keys;
}

config::Node without_unused_data(config::Node config) {
  const config::Node* mode = config.find("mode");
  const config::Node* path = config.find("data.path");
  // Evaluation asks for its data when it opens it, since data.val_path will do.
  if (mode && mode->text() != "train" && path && path->is_missing()) config.erase("data.path");
  return config;
}

bool Reading::knows(std::initializer_list<std::string_view> keys) const {
  return std::ranges::find_first_of(refused, keys, config::is_within) == refused.end();
}

Reading read_what_binds(const config::Node& config, const Recipes& recipes,
                        const std::vector<std::string>& doubtful, config::Problems& problems) {
  Reading reading;
  config::Schema schema;
  reading.settings.declare(schema.root());
  config::Node checked = without_unused_data(config);
  std::unique_ptr<Recipe> recipe;
  if (const config::Node* name = config.find("model.recipe"); name && name->is_string()) {
    problems.check([&] {
      recipe = make_recipe(recipes, name->text(), fmt::format("model.recipe ({})", name->origin()));
    });
  }
  if (recipe) {
    recipe->declare(schema.section("model"));
  } else {
    const auto all = list_keys(recipes);
    for (size_t i = schema.keys().size(); i < all.size(); ++i) checked.erase(all[i].key);
    if (config::Node* model = checked.find("model"); model && model->is_map()) {
      std::erase_if(model->entries(), [](const auto& entry) {
        return entry.second.is_map() && entry.second.entries().empty();
      });
    }
  }
  problems.check([&] { schema.bind(checked); });
  reading.refused = schema.refused();
  reading.refused.insert(reading.refused.end(), doubtful.begin(), doubtful.end());
  if (reading.settings.model.recipe && !recipe) reading.refused.emplace_back("model.recipe");
  cross_check(reading, problems);
  return reading;
}

Settings read_settings(const config::Node& config, const Recipes& recipes,
                       const std::vector<std::string>& doubtful) {
  config::Problems problems;
  Reading reading = read_what_binds(config, recipes, doubtful, problems);
  problems.raise();
  return std::move(reading.settings);
}

}  // namespace trainer::engine
