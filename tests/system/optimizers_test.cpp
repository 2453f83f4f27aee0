// Parameter groups, frozen tensors and Muon, against what PyTorch made of the same weights.

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

const Words kSharded{"launcher.nproc=3"};
const Words kReplicated{"launcher.nproc=2", "fsdp.sharding_strategy=no_shard"};
const Words kHybrid{"launcher.nproc=4", "fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2"};
const Words kTensor{"launcher.nproc=4", "parallel.tensor=2"};
const Words kPipeline{"launcher.nproc=2", "parallel.pipeline=2", "train.micro_batch_size=1"};
const Words kBoth = kPipeline + kTensor + Words{"parallel.sequence=true"};
const Words kOffload{"fsdp.cpu_offload=true"};

/// A case of families/make_optimizers.py.
struct Recorded {
  explicit Recorded(const std::string& name)
      : record(*config::parse_json(
                    read_file(TRAINER_SOURCE_DIR "/tests/system/families/optimizers.json"), name)
                    .child(name)),
        model(space, record.find("family")->text()),
        job(model.finetune),
        is_muon(name.starts_with("muon")) {
    for (const config::Node& word : record.find("overrides")->items()) job.push_back(word.text());
  }

  std::vector<double> expected(const std::string& key) const {
    std::vector<double> values;
    for (const config::Node& value : record.find(key)->items()) values.push_back(value.number());
    return values;
  }

  /// Muon rounds to bf16, so it follows less closely.
  void check(const Run& run) const {
    const std::vector<double> losses = expected("loss");
    CHECK(worst_difference(run.metric("loss"), losses) <
          (is_muon ? 2e-3 / std::ranges::max(losses) : 1e-5));
    CHECK(worst_difference(run.metric("grad_norm"), expected("grad_norm")) <
          (is_muon ? 1e-2 : 1e-4));
    const auto weights = run.tensors(10, "model/");
    for (const config::Node& entry : record.find("moved")->items()) {
      const std::string name = "model/" + entry.items()[0].text();
      const double wanted = entry.items()[1].number();
      double squares = 0;
      for (size_t i = 0; i < weights.at(name).size(); ++i)
        squares += std::pow(weights.at(name)[i] - model.weights.at(name)[i], 2);
      CHECK_MESSAGE(std::fabs(std::sqrt(squares) - wanted) <= wanted * (is_muon ? 2e-2 : 1e-3),
                    name);
    }
  }

  void check_layouts(const std::vector<Words>& layouts) const {
    for (size_t i = 0; i < layouts.size(); ++i) {
      INFO(fmt::format("{}", fmt::join(layouts[i], " ")));
      check(space.train(std::to_string(i), job + layouts[i]));
    }
  }

  /// A figure of the first rank of a stage.
  double planned(const Words& more, const std::string& key, int stage = 0) const {
    return space.train("plan", job + more + Words{"mode=plan"})
        .summary(fmt::format("ranks.{}.{}", stage, key), "plan.json")
        .number();
  }

  Workspace space;
  config::Node record;
  RecordedModel model;
  Words job;
  bool is_muon;
};

void check_plan_is_exact(const Recorded& test, const Words& layout) {
  const Workspace space;
  const Words job = test.job + layout + Words{"train.steps=2"};
  space.train("run", job + Words{"mode=plan"});
  const Run run = space.train("run", job);
  const config::Node stages = run.summary("ranks", "plan.json");
  for (const config::Node& planned : stages.items()) {
    const config::Node actual =
        run.summary(fmt::format("ranks.{}", planned.find("rank")->integer()));
    for (const char* field : {"device_peak_bytes", "host_peak_bytes", "device_footprint_bytes"}) {
      const std::string key = fmt::format("phases.train.{}", field);
      CHECK_MESSAGE(planned.find(key)->integer() == actual.find(key)->integer(), key);
    }
  }
}

TEST_CASE("parameter groups train as in PyTorch, where they cut fused tensors and shards") {
  Recorded("groups").check_layouts({{}, kSharded + kOffload, kBoth});
}

TEST_CASE("a group's rates reach bf16 weights, and come back from the run's config") {
  const Recorded test("groups");
  test.space.train("run", test.job + Words{"optim.precision=bf16", "train.stop_at_step=1"});
  const Run run = test.space.train("run", {"conf=run/config.yaml"});
  const auto first = run.tensors(1, "model/model.layers.0.self_attn.");
  for (const auto& [name, values] : run.tensors(10, "model/model.layers.0.self_attn."))
    CHECK_MESSAGE((values == first.at(name)) == (name.find("k_proj") != name.npos), name);
}

TEST_CASE("a faulty group is refused by its key") {
  const Workspace space;
  const Words job = TinyModel(space, Family::Gpt2).finetune;
  const auto with = [&](const std::string& groups) {
    return job + Words{"optim.groups=" + groups};
  };
  space.refuses(with("[{match:c_fc}]"), {"optim.groups", "'*.c_fc.*'"});
  space.refuses(with("[{match:'*'},{match:'*.q_proj.*'}]"), {"optim.groups", "*.q_proj.*"});
  space.refuses(with("[{lr_scale:2}]"), {"optim.groups.0.match"});
  space.train("run", with("[{lr_scale:2}]") + Words{"optim.groups.0.match='*'", "train.steps=1"});
  space.refuses(with("[{match:'*'},{match:'*',lr_scale:-1}]"), {"optim.groups.1.lr_scale"});
  space.refuses(with("[{match:'*',weight_decy:0}]"), {"optim.groups.0.weight_decay"});
  space.refuses(with("[bias]"), {"optim.groups", "list of maps"});
}

TEST_CASE("frozen tensors stay, have no state, and leave the rest to train as in PyTorch") {
  const Recorded below("frozen below");
  below.check_layouts(
      {{}, kSharded + kOffload + Words{"train.recompute=full"}, kPipeline, kBoth, kReplicated});
  const auto saved = Run(below.space / "2").tensors(10);
  for (const auto& [name, values] : below.model.weights) {
    const bool frozen =
        std::ranges::any_of(std::array{"embed", "layers.0", "o_proj"},
                            [&](auto part) { return name.find(part) != name.npos; });
    CHECK_MESSAGE((saved.at(name) == values) == frozen, name);
    CHECK(saved.contains("optim/exp_avg/" + name.substr(name.find('/') + 1)) == !frozen);
  }
  Recorded("frozen between").check_layouts({{}, kPipeline});
}

TEST_CASE("frozen units keep their dropout, in any precision") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  for (const std::string name : {"fp32", "fp8"}) {
    const Words job = model.finetune + model.dropout + precision(name) + Words{"train.steps=3"};
    const Run still = space.train(
        name + "-still",
        job + Words{"train.grad_clip=0", "optim.groups=[{match:'model.*',lr_scale:0}]"});
    const Run frozen =
        space.train(name, job + Words{"train.grad_clip=0", "train.freeze=['model.*']"});
    CHECK(frozen.metric("loss") == still.metric("loss"));
  }
}

TEST_CASE("there is no backward pass below the lowest trained unit") {
  const Recorded test("frozen below");
  const Words head_only{"train.freeze=['model.*']"};
  const Words deeper{"model.pretrained=null",      "model.recipe=llama",
                     "model.vocab_size=101",       "model.hidden_size=32",
                     "model.intermediate_size=48", "model.num_attention_heads=4",
                     "model.num_key_value_heads=2"};
  const auto at_depth = [&](int layers, const Words& more, const std::string& key) {
    return test.planned(deeper + more + Words{setting("model.num_hidden_layers", layers)}, key);
  };
  const std::string activations = "phases.train.device_split.activations";
  CHECK(at_depth(8, head_only, activations) == at_depth(2, head_only, activations));

  // A block is all-gathered once, and half of it is this rank's to send.
  constexpr double kBlockBytes = 4 * (32 * (2 * 32 + 2 * 16 + 3 * 48) + 2 * 32);
  const Words sharded = head_only + Words{"plan.world_size=2"};
  CHECK(at_depth(3, sharded, "step.sent_bytes") - at_depth(2, sharded, "step.sent_bytes") ==
        kBlockBytes / 2);
  // The second stage sends no gradient back, but only its part of two sums.
  CHECK(test.planned(kPipeline, "step.sent_bytes", 1) == 16);
  CHECK(test.planned(kPipeline, "phases.train.device_split.gradients") == 0);
  check_plan_is_exact(test, kPipeline);
}

TEST_CASE("train.freeze refuses patterns that cannot be what was meant") {
  const Workspace space;
  const Words llama = TinyModel(space, Family::Llama).finetune;
  space.refuses(llama + Words{"train.freeze=['*.mlp.*','*.h.0.*']"}, {"train.freeze", "*.h.0.*"});
  space.refuses(llama + Words{"train.freeze='*'"}, {"train.freeze"});
  space.refuses(llama + Words{"train.freeze='*.k_proj.*'"}, {"q_proj", "v_proj", "lr_scale"});
  space.refuses(llama + Words{"train.freeze='lm_head.*'", "model.vocab_size=120"},
                {"train.freeze", "model.vocab_size"});
  space.refuses(TinyModel(space, Family::Gpt2).finetune + Words{"train.freeze=lm_head.weight"},
                {"train.freeze", "transformer.wte.weight"});
}

TEST_CASE("train.freeze also names adapters") {
  const Workspace space;
  const Words job = TinyModel(space, Family::Llama).finetune +
                    Words{"lora.rank=2", "train.steps=3", "train.grad_clip=0", "launcher.nproc=2"};
  const Run frozen = space.train("frozen", job + Words{"train.freeze='*.lora_A.*'"});
  const Run still =
      space.train("still", job + Words{"optim.groups=[{match:'*.lora_A.*',lr_scale:0}]"});
  CHECK(frozen.metric("loss") == still.metric("loss"));
  CHECK(2 * frozen.tensors(3, "optim/").size() == still.tensors(3, "optim/").size());
}

TEST_CASE("a tensor that thaws on a resume takes AdamW's first step, also after a crash") {
  const Recorded test("frozen below");
  const std::string name = "model/model.layers.0.mlp.down_proj.weight";
  const Run first = test.space.train("first", test.job + Words{"train.stop_at_step=5"});
  const Words thawed = test.job + Words{"train.freeze=['lm_head.*']", "optim.weight_decay=0",
                                        "optim.betas=[0.9,0.999]", "train.stop_at_step=6"};
  const Run branch =
      test.space.train("branch", thawed + Words{setting("checkpoint.resume", first.checkpoint(5))});
  const auto after = branch.tensors(6);
  std::vector<double> steps(after.at(name).size());
  for (size_t i = 0; i < steps.size(); ++i)
    steps[i] = std::fabs(after.at(name)[i] - test.model.weights.at(name)[i]);
  std::ranges::sort(steps);
  CHECK(steps[steps.size() / 2] / 1e-2 == doctest::Approx(1).epsilon(1e-3));
  CHECK(after.at("model/lm_head.weight") == first.tensors(5).at("model/lm_head.weight"));

  const Run again =
      test.space.train("again", thawed + Words{setting("checkpoint.resume", branch.checkpoint(5))});
  CHECK((again.tensors(6) == after));
}

TEST_CASE("Muon trains as in PyTorch, on every layout") {
  Recorded("muon gpt2").check_layouts({{}, kSharded + kOffload, kTensor, kPipeline});
  Recorded("muon llama").check_layouts({kReplicated, kHybrid, kBoth});
  Recorded("muon groups")
      .check_layouts({kSharded, kTensor + Words{"fsdp.sharding_strategy=no_shard"}});
}

TEST_CASE("Muon orthogonalizes each matrix on one rank, even where all have it") {
  const Recorded test("muon gpt2");
  const Words profiled{"train.steps=2", "profile.enabled=true", "profile.steps=1"};
  const Run run = test.space.train("run", test.job + kReplicated + profiled);
  const config::Node trace =
      config::parse_json(read_file(run.folder() / "profile-trace.json"), "the trace");
  std::vector<int> bf16_matmuls(2);
  for (const config::Node& event : trace.find("traceEvents")->items()) {
    const std::string name = event.find("name")->text();
    if (name.starts_with("Matmul") && name.ends_with("bfloat16"))
      ++bf16_matmuls.at(event.find("pid")->integer());
  }
  // Half of the 12 matrices, with 5 iterations of 3 matmuls.
  CHECK(bf16_matmuls == std::vector{90, 90});
}

TEST_CASE("Muon resumes bit for bit, and on another layout") {
  const Recorded test("muon gpt2");
  const Words two{"launcher.nproc=2", "parallel.tensor=2"};
  const Run whole = test.space.train("whole", test.job + two + Words{"checkpoint.every=5"});
  const Words from_half{setting("checkpoint.resume", whole.checkpoint(5))};
  CHECK((test.space.train("same", test.job + two + from_half).tensors(10) == whole.tensors(10)));

  test.space.train("other", test.job + two + Words{"train.stop_at_step=5"});
  test.check(test.space.train("other", test.job + kSharded));
}

TEST_CASE("Muon's plan is exact, with one moment for each matrix") {
  const Recorded test("muon llama");
  constexpr double kMatrices = 2 * 32 * (2 * 32 + 2 * 16 + 3 * 48);
  const std::string moments = "phases.train.device_split.moments";
  CHECK(test.planned({"optim.name=adamw"}, moments) - test.planned({}, moments) == 4 * kMatrices);
  check_plan_is_exact(test,
                      kSharded + kOffload + precision("bf16") + Words{"optim.grad_precision=bf16"});
}

TEST_CASE("another optimizer on a resume must be allowed, and Muon refuses what it cannot train") {
  const Recorded test("muon llama");
  const Words adamw = test.job + Words{"optim.name=adamw"};
  const Words allowed{"checkpoint.allow_change=[optimizer]"};
  test.space.train("run", adamw + Words{"train.stop_at_step=3"});
  test.space.refuses(test.job + Words{"run.dir=run"}, {"optim.name", "allow_change=[optimizer]"});
  const Run muon = test.space.train("run", test.job + allowed + Words{"train.stop_at_step=6"});
  CHECK(muon.tensors(6, "optim/momentum_buffer/").size() == 14);
  const Run back = test.space.train("run", adamw + allowed);
  CHECK(back.tensors(10, "optim/").size() == 2 * test.model.weights.size());
  CHECK(back.metric("loss").at(9) < back.metric("loss").at(2));

  test.space.refuses(test.job + Words{"optim.precision=bf16"}, {"optim.name", "optim.precision"});
  test.space.refuses(test.job + Words{"lora.rank=2"}, {"optim.name", "lora.rank"});
  test.space.refuses(test.job + Words{"train.freeze='*.layers.*'"}, {"optim.name", "train.freeze"});
}

}  // namespace
}  // namespace trainer::testing
