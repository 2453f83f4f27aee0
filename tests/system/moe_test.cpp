// Mixtures of experts: the auxiliary loss, expert parallelism, and the transforms and optimizers.

#include <span>

#include <fmt/ranges.h>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

const Words kTwo{"launcher.nproc=2", "parallel.expert=2"};
const Words kFour{"launcher.nproc=4", "parallel.expert=4"};
const Words kSharded{"launcher.nproc=4", "parallel.expert=2"};
const Words kTensor = kSharded + Words{"parallel.tensor=2", "parallel.sequence=true"};
const Words kPipeline = kSharded + Words{"parallel.pipeline=2", "train.micro_batch_size=1"};
const Words kNoAuxLoss{"model.router_aux_loss_coef=0"};

struct Moe : Workspace {
  Run train_with(const Words& job) {
    INFO(fmt::format("{}", fmt::join(job, " ")));
    return train(std::to_string(++runs), job);
  }

  ChatModel model{*this, "qwen3_moe"};
  int runs = 0;
};

void check_alike(const Run& actual, const Run& expected,
                 std::initializer_list<const char*> metrics) {
  for (const char* metric : metrics)
    CHECK_MESSAGE(worst_difference(actual.metric(metric), expected.metric(metric)) < 2e-5, metric);
}

TEST_CASE_FIXTURE(Moe,
                  "the auxiliary loss is that of each record alone, in any packing and layout") {
  for (const Words& layout :
       {Words{}, Words{"train.micro_batch_size=1", "train.recompute=full"}, kTensor, kPipeline,
        kSharded + Words{"parallel.context=2", "train.recompute=selective"}}) {
    INFO(fmt::format("{}", fmt::join(layout, " ")));
    model.check_curves(train_with(model.chats + layout), "chats");
  }
}

TEST_CASE_FIXTURE(Moe, "the experts' load is logged, and padding counts for nothing") {
  const Words step{"train.steps=1", "train.micro_batch_size=3"};
  for (const Words& layout : {Words{}, kTensor, kPipeline})
    model.check_curves(train_with(model.finetune + step + layout), "load");

  // The last validation sample is short.
  const Words validated = model.finetune + step + Words{"data.val_fraction=0.11"};
  check_alike(train_with(validated),
              train_with(validated + Words{"launcher.nproc=2", "parallel.context=2"}),
              {"val_loss", "val_aux_loss"});
}

TEST_CASE_FIXTURE(Moe, "a run that changes its layout at each step follows Transformers") {
  const std::vector<Words> ring{
      kTwo,
      kFour + Words{"fsdp.cpu_offload=true"},
      Words{"launcher.nproc=3"},
      kSharded,
      kTensor,
      kSharded + Words{"fsdp.sharding_strategy=no_shard"},
      kPipeline,
      kFour + Words{"fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2"},
      kSharded +
          Words{"fsdp.sharding_strategy=shard_grad_op", "model.dist_ckpt_load_on_device=false"},
      Words{}};
  for (int64_t step = 1; step <= std::ssize(ring); ++step)
    train("ring", model.finetune + ring[step - 1] + Words{setting("train.stop_at_step", step)});
  model.check_training(Run(path() / "ring"));
  CHECK(run(model.generate + kTensor).out == run(model.generate).out);
}

TEST_CASE_FIXTURE(Moe, "no token is dropped, and the plan holds, when all go to one expert") {
  // With weights of 0, a router's logits are equal, and it picks the first expert.
  const auto replace = [&](const char* file, const std::string& from, const std::string& to) {
    std::string text = read_file(model.folder / file);
    write(model.folder / file, text.replace(text.find(from), from.size(), to));
  };
  replace("config.json", R"("num_experts_per_tok": 2)", R"("num_experts_per_tok": 1)");
  for (const int layer : {0, 1}) {
    const auto& weights =
        model.weights.at(fmt::format("model/model.layers.{}.mlp.gate.weight", layer));
    const std::string router(reinterpret_cast<const char*>(weights.data()),
                             std::span(weights).size_bytes());
    replace("model.safetensors", router, std::string(router.size(), 0));
  }
  const Words job = model.from_scratch + Words{"train.steps=3"};
  const Words skewed =
      model.finetune + Words{"train.steps=3", "train.freeze=['*.mlp.gate.weight']"};
  const Run alone = train_with(skewed);
  CHECK(alone.metric("expert_load_max") == std::vector<double>(3, 4));
  const Run divided = train_with(skewed + kFour);
  check_alike(divided, alone, {"loss", "grad_norm", "aux_loss"});

  for (const Words& planned :
       {skewed, job, skewed + kFour, job + kFour, job + kSharded + precision("bf16")}) {
    const std::string name = std::to_string(++runs);
    train(name, planned + Words{"mode=plan"});
    const Run run = train(name, planned);
    for (const std::string field :
         {"device_peak_bytes", "device_footprint_bytes", "host_peak_bytes"}) {
      const std::string key = "ranks.0.phases.train." + field;
      CHECK_MESSAGE(run.summary(key).integer() == run.summary(key, "plan.json").integer(), key,
                    " of run ", runs);
    }
  }
  check_within_plan(*this, model.chats + kFour + Words{"train.steps=3", "lora.rank=2"});
}

TEST_CASE_FIXTURE(Moe, "Muon orthogonalizes each expert's matrices alone") {
  const Words job = model.finetune + kNoAuxLoss + Words{"optim.name=muon"};
  for (const Words& layout :
       {Words{}, kSharded, kTensor, kSharded + Words{"fsdp.sharding_strategy=no_shard"}})
    model.check_curves(train_with(job + layout), "muon", 2e-4);
}

TEST_CASE_FIXTURE(Moe, "LoRA adapts every expert, on quantized weights too") {
  const Words job = model.finetune + kNoAuxLoss + Words{"lora.rank=2", "lora.alpha=6"};
  for (const Words& layout : {Words{}, kTensor + Words{"train.recompute=selective"}})
    model.check_curves(train_with(job + layout), "lora");
  const Words quantized = job + Words{"lora.base=nf4", "train.steps=3"};
  const Run alone = train_with(quantized);
  CHECK(alone.tensors(3, "model/model.layers.0.mlp.gate.").size() == 1);
  check_alike(train_with(quantized + kSharded), alone, {"loss", "grad_norm"});

  refuses(job + Words{"lora.dropout=0.1"}, {"lora.dropout", "experts.0.gate_proj", "lora.targets"});
  refuses(job + Words{"lora.targets=[experts.1.up_proj]"}, {"lora.targets", "every expert"});
}

TEST_CASE_FIXTURE(Moe, "the routers can be frozen, but not a part of the experts") {
  refuses(model.finetune + Words{"train.freeze=[gate]"}, {"'*.gate.*'"});
  refuses(model.finetune + Words{"train.freeze=['*gate*']"}, {"experts.0.gate_proj", "and 1 more"});
  const std::string router = "model/model.layers.1.mlp.gate.weight";
  CHECK(train_with(model.finetune + Words{"train.freeze=['*.gate.*']"}).tensors(10).at(router) ==
        model.weights.at(router));
}

TEST_CASE_FIXTURE(Moe, "FP8 is refused on experts, and runs in the other layers once told to") {
  const Words job = model.finetune + precision("fp8");
  const std::string remedy = "fp8.exclude=['lm_head','*.experts.*']";
  refuses(job, {"fp8.enabled", "experts.gate_up_proj", remedy});
  const Run run = train_with(job + kTwo + Words{remedy});
  CHECK(worst_difference(run.metric("loss"), model.expected("loss")) < 3e-2);
}

TEST_CASE_FIXTURE(Moe, "a number of expert-parallel ranks that cannot be is refused") {
  refuses(model.finetune + Words{"launcher.nproc=6", "parallel.expert=3"},
          {"parallel.expert=3", "4 experts", "1, 2"});
  refuses(model.finetune + Words{"parallel.expert=2"},
          {"parallel.expert=2", "1 data-parallel rank"});
  refuses(model.finetune + kTensor + Words{"parallel.context=2", "launcher.nproc=1"},
          {"parallel.tensor=1 parallel.pipeline=1 parallel.context=1 parallel.expert=1"});
  refuses(RecordedModel(*this, "llama3").finetune + kTwo, {"parallel.expert=2", "no experts"});
}

TEST_CASE_FIXTURE(Moe, "Qwen3-30B-A3B is planned within 62 GiB on 16 GPUs") {
  const Run plan =
      train("plan", {"conf=llama3_8b", "model=qwen3_30b_a3b", "mode=plan", "device=cuda",
                     "plan.world_size=16", "parallel.expert=16", "data.seq_len=4096",
                     "train.global_batch_size=32", "train.micro_batch_size=1",
                     "train.recompute=none", "checkpoint.enabled=false"});
  CHECK(plan.summary("ranks.0.phases.train.device_footprint_bytes", "plan.json").number() <
        62.0 * (1 << 30));
}

}  // namespace
}  // namespace trainer::testing
