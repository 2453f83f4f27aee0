// The engine's phases in this process, with a callback, a transform and an optimizer of the test's.

#include "framework/config/yaml.h"
#include "framework/engine/load.h"
#include "framework/engine/state.h"
#include "framework/engine/trainer.h"
#include "kernels/cpu/backend.h"
#include "recipes/recipes.h"
#include "tests/support/support.h"

namespace trainer::engine {
namespace {

using Calls = std::vector<std::string>;

struct Job {
  static config::Node config_in(const testing::TempDir& folder) {
    config::Node config = config::parse_yaml(R"(
model: {recipe: gpt2, n_embd: 8, n_layer: 1, n_head: 1, n_positions: 8}
data: {tokenizer: bytes, val_fraction: 0.25}
train: {steps: 3, eval_every: 2, global_batch_size: 2}
checkpoint: {every: 2})",
                                             "the test");
    config.set("data.path", folder.write("text.txt", std::string(200, 'a')).string());
    config.set("run.dir", (folder / "run").string());
    return config;
  }

  Outcome train(ShardedModel& model, std::span<telemetry::Callback* const> callbacks = {}) {
    load(runtime, origin, spec, model);
    folder.open(0, false, spec.config);
    return run_training(runtime, origin, spec, model, describe_run(runtime, spec, spec.lineage),
                        callbacks);
  }

  testing::TempDir space;
  config::Node config = config_in(space);
  Recipes recipes = recipes::shipped();
  std::vector<std::string> command{"trainer"};
  Settings settings = read_settings(config, recipes);
  comm::World world;
  Console console{false};
  Device device{kernels::cpu::make_backend(1)};
  std::optional<parallel::Mesh> mesh;
  runs::RunFolder folder{settings.run_dir, true, config, command, world, console};
  std::vector<std::filesystem::path> corrupt;
  Runtime runtime{config, recipes, command, world, console, device, {}, mesh, folder, corrupt};
  Origin origin = find_origin(runtime, settings, {.trains = true});
  Resolved spec = resolve(runtime, settings, origin, DataUse::Train);
  telemetry::PhaseLog phases{device};
};

TEST_CASE_FIXTURE(Job, "a model is resolved and built without any storage") {
  CHECK_FALSE(origin.resuming);
  CHECK(spec.total_steps == 3);
  CHECK(spec.config.find("model.vocab_size")->integer() == 256);
  ShardedModel model = build(runtime, spec, phases);
  CHECK(device.device_pool().live_bytes() == 0);
  load(runtime, origin, spec, model);
  CHECK(device.device_pool().live_bytes() == 4 * count_parameters(*model.module));
}

TEST_CASE_FIXTURE(Job, "a callback is told of each step, validation and save, and of the end") {
  struct Recorder final : telemetry::Callback {
    void on_step_begin(int64_t step) override { calls.push_back(fmt::format("begin {}", step)); }
    void on_step_end(const telemetry::StepMetrics& metrics) override {
      calls.push_back(fmt::format("end {}", metrics.step));
    }
    void on_validation(int64_t step, const telemetry::Evaluation& /*result*/) override {
      calls.push_back(fmt::format("validation {}", step));
    }
    void on_status(const telemetry::Status& status) override {
      const bool finished = status.state == telemetry::Status::State::Finished;
      calls.push_back(fmt::format("{} {}", finished ? "finished" : "running", status.step));
    }
    Calls calls;
  } recorder;
  ShardedModel model = build(runtime, spec, phases);
  const Outcome outcome = train(model, std::array<telemetry::Callback*, 1>{&recorder});
  CHECK(recorder.calls == Calls{"validation 0", "begin 1", "end 1", "begin 2", "end 2",
                                "validation 2", "running 2", "begin 3", "end 3", "validation 3",
                                "finished 3"});
  CHECK(outcome.cursor.samples == 6);
  CHECK(outcome.saves.size() == 2);
}

TEST_CASE_FIXTURE(Job, "the state of any transform and any optimizer is saved") {
  struct Counter {
    explicit Counter(Device& device) : count(device.host(DType::F32, {1})) {
      *count.data<float>() = 0;
    }
    Piece piece(const std::string& name) const {
      return {name, {1}, DType::F32, Box::full({1}), [this] { return count; }};
    }
    Tensor count;
  };
  struct CountsSteps final : transforms::Transform, Counter {
    using Counter::Counter;
    void apply(nn::Model& /*model*/, Device& /*device*/, Console& /*console*/) override {}
    void before_update(kernels::Collective& /*everyone*/) override { ++*count.data<float>(); }
    void publish(int /*replicas*/, int /*replica*/, std::vector<Piece>& pieces) override {
      pieces.push_back(piece("test/steps"));
    }
  };
  struct SumsSteps final : optim::Optimizer, Counter {
    using Counter::Counter;
    void allocate() override {}
    void add_grad_squares(const Tensor& /*sum*/) override {}
    void update(int64_t step, double /*lr*/, const Tensor& /*squares*/) override {
      *count.data<float>() += static_cast<float>(step);
    }
    void publish(std::vector<Piece>& pieces) override { pieces.push_back(piece("optim/sum")); }
  };
  ShardedModel model = build(runtime, spec, phases);
  model.transforms.push_back(std::make_unique<CountsSteps>(device));
  model.optimizer = std::make_unique<SumsSteps>(device);
  train(model);

  const Origin next = find_origin(runtime, settings, {.needs_weights = true});
  REQUIRE(next.cursor.step == 3);
  for (const auto& [name, expected] : {std::pair{"test/steps", 3.0F}, {"optim/sum", 6.0F}}) {
    float saved = 0;
    next.checkpoint->read(name, Box::full({1}), DType::F32,
                          std::as_writable_bytes(std::span(&saved, 1)));
    CHECK(saved == expected);
  }
}

}  // namespace
}  // namespace trainer::engine
