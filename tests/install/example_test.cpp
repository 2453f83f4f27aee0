#include "tests/install/example.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

struct Sandwich : Example {
  Sandwich() : Example("sandwich") {}

  std::string sandwich(const Words& arguments) const { return output(Words{program} + arguments); }
  Run train(const std::string& name, const Words& arguments = {}) const {
    sandwich(Words{"conf=sandwich", "train.steps=6", "optim.warmup_steps=0", "launcher.threads=1",
                   "data.val_fraction=0", "generate.after_training=false", "run.dir=" + name} +
             arguments);
    return Run(path() / name);
  }
};

const Sandwich& example() {
  static const Sandwich built;
  return built;
}

TEST_CASE("an outside program has its own configs and keys, and the shipped ones") {
  check_mentions(example().sandwich({"--help"}), {"sandwich_nano", "quickstart", "llama_nano"});
  check_mentions(example().sandwich({"--help", "model.layers"}), {"Sandwiches"});
  example().sandwich(
      {"conf=quickstart", "train.steps=0", "generate.after_training=false", "run.dir=shipped"});
  check_mentions(read_file(example() / "shipped/config.yaml"), {"recipe: llama", example().prefix});

  const Finished refused = example().run({"build/sandwich", "conf=sandwich", "model.heads=5"});
  CHECK(refused.code == 2);
  check_mentions(refused.err, {"model.heads", "model.width"});
}

TEST_CASE("an outside program that is copied without its configs says so") {
  fs::copy_file(example() / "build/sandwich", example() / "alone");
  const Finished refused = example().run({"./alone", "conf=sandwich"});
  CHECK(refused.code == 2);
  check_mentions(refused.err, {"/configs", "copy it"});
}

TEST_CASE("an outside recipe learns, and FSDP and the loading flags change nothing") {
  const std::vector<double> losses = example().train("one").metric("loss");
  CHECK(losses.back() < losses.front() - 0.3);
  for (const std::string efficient : {"true", "false"}) {
    const Run run = example().train(
        "two-" + efficient, {"launcher.nproc=2", "fsdp.ram_efficient_loading=" + efficient});
    CHECK(run.summary("world_size").number() == 2);
    CHECK(worst_difference(run.metric("loss"), losses) < 1e-5);
  }
}

TEST_CASE("an outside recipe resumes exactly, in FP8 on two ranks, by either route") {
  const Words fp8{"launcher.nproc=2", "fp8.enabled=true"};
  const Run whole = example().train("whole", fp8);
  check_mentions(read_file(whole.folder() / "summary.json"), {"layers.1.before.up"});
  CHECK(whole.summary("fp8.converted").items().size() == 12);

  const Run parts = example().train("parts", fp8 + Words{"train.stop_at_step=2"});
  example().sandwich(
      {"conf=parts/config.yaml", "model.dist_ckpt_load_on_device=true", "train.stop_at_step=4"});
  example().sandwich({"conf=parts/config.yaml", "model.dist_ckpt_load_on_device=false"});
  CHECK(parts.metric("loss") == whole.metric("loss"));
  CHECK(parts.tensors(6) == whole.tensors(6));
}

TEST_CASE("an outside recipe is planned, and its export loads as a pretrained model") {
  const Run run = example().train("source", {"data.tokenizer=bytes"});
  const Run plan = example().train("plan", {"mode=plan", "data.tokenizer=bytes"});
  const std::string peak = "ranks.0.phases.train.device_peak_bytes";
  CHECK(plan.summary(peak, "plan.json").number() == run.summary(peak).number());

  example().sandwich({"conf=source/config.yaml", "mode=export", "export.dir=exported"});
  const Words generate{"mode=generate",          "generate.max_new_tokens=20",
                       "generate.temperature=1", "generate.prompt=The",
                       "data.tokenizer=bytes",   "launcher.threads=1"};
  const std::string text = example().sandwich(Words{"conf=source/config.yaml"} + generate);
  CHECK(!text.empty());
  CHECK(example().sandwich(Words{"conf=finetune", "model.pretrained=exported"} + generate) == text);
}

}  // namespace
}  // namespace trainer::testing
