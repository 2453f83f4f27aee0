#include <algorithm>

#include "framework/config/yaml.h"
#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr double kLossTolerance = 5e-6;
constexpr double kNormTolerance = 5e-5;

const Words kLora{"lora.rank=3", "lora.alpha=7", "optim.lr=1e-2"};

/// Of Llama's, some parts of both fused layers.
Words some_targets(Family family) {
  return {family == Family::Gpt2 ? "lora.targets=[c_attn,h.1.mlp.c_proj]"
                                 : "lora.targets=[q_proj,v_proj,up_proj,o_proj]"};
}

double loss_of(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=eval"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return config::parse_json(finished.out, "stdout").find("loss")->number();
}

Finished export_to(const Workspace& space, const std::string& folder, const Words& job) {
  Finished finished = space.run(job + Words{"mode=export", setting("export.dir", folder)});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return finished;
}

struct Job {
  Workspace space;
  TinyModel model{space, Family::Llama};
  Words lora = model.finetune + kLora + some_targets(Family::Llama);
};

TEST_CASE("losses and gradient norms are those of PEFT") {
  // From PEFT 0.22 and torch.optim.AdamW, in fp32, on TinyModel's files and this seed's lora_A.
  // By family, then for all-linear and for some_targets.
  const std::vector<double> expected[2][2][2] = {
      {{{5.0494828, 4.9437189, 4.7569528, 4.3829222, 4.3264303, 4.2115288},
        {0.5309897, 0.5424051, 0.9767516, 1.0374039, 0.8990732, 0.7937568}},
       {{5.0494828, 4.9761567, 4.8892980, 4.6291733, 4.5879078, 4.4543195},
        {0.4063497, 0.4197045, 0.7422161, 0.8659552, 1.0241282, 0.8939948}}},
      {{{4.7706490, 4.6858912, 4.6302476, 4.3668118, 4.0688014, 3.9325743},
        {0.8385967, 0.9183234, 0.8953800, 1.1512878, 0.9829915, 0.6943230}},
       {{4.7706490, 4.7081814, 4.6773911, 4.4359035, 4.1287622, 3.9966435},
        {0.7923799, 0.8901349, 0.8582187, 1.1622882, 1.0130423, 0.7818598}}}};
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    for (const int some : {0, 1}) {
      const Run run = space.train(std::to_string(some),
                                  model.finetune + kLora + (some ? some_targets(family) : Words{}));
      const auto& curves = expected[static_cast<int>(family)][some];
      CHECK(worst_difference(run.metric("loss"), curves[0]) < kLossTolerance);
      CHECK(worst_difference(run.metric("grad_norm"), curves[1]) < kNormTolerance);
    }
  }
}

TEST_CASE_FIXTURE(Job, "only the adapters change and have moments, and memory is as planned") {
  const Run run = space.train("run", lora);
  auto tensors = run.tensors(6, "model/");
  const auto is_adapter = [](const auto& entry) {
    return entry.first.find(".lora_") != std::string::npos;
  };
  CHECK(std::erase_if(tensors, is_adapter) == 16);
  CHECK(tensors == model.weights);
  const auto moments = run.tensors(6, "optim/");
  CHECK(moments.size() == 32);
  CHECK(std::all_of(moments.begin(), moments.end(), is_adapter));
  check_mentions(run.log, {"rank 3 on 8 layers", "2,208 parameters are trained"});

  const std::vector<Words> variants{
      {"lora.dropout=0.1", "train.recompute=full"},
      precision("fp8") + Words{"launcher.nproc=2", "fsdp.ram_efficient_loading=false"},
      precision("bf16") + Words{"launcher.nproc=2", "model.pretrained=run", "lora.rank=2"}};
  for (size_t i = 0; i < variants.size(); ++i) {
    space.train(std::to_string(i), lora + variants[i] + Words{"mode=plan"});
    const Run planned = space.train(std::to_string(i), lora + variants[i]);
    for (const std::string peak : {"load.device", "load.host", "train.device", "train.host"}) {
      const std::string key = "ranks.0.phases." + peak + "_peak_bytes";
      INFO("variant ", i, ", ", peak);
      CHECK(planned.summary(key, "plan.json").integer() == planned.summary(key).integer());
    }
  }
}

TEST_CASE("the layout changes neither a LoRA run nor its export") {
  const std::vector<Words> layouts{
      {"launcher.nproc=3", "train.micro_batch_size=1", "train.recompute=full"},
      {"launcher.nproc=2", "parallel.tensor=2"},
      {"launcher.nproc=4", "parallel.tensor=2", "parallel.sequence=true", "parallel.pipeline=2",
       "train.micro_batch_size=3"},
      {"launcher.nproc=4", "parallel.tensor=2", "parallel.sequence=true"},
      {"launcher.nproc=4", "parallel.pipeline=2", "fsdp.sharding_strategy=no_shard"}};
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    const Words job = model.finetune + model.dropout + kLora + Words{"lora.dropout=0.2"} +
                      (family == Family::Llama ? some_targets(family) : Words{});
    const Run alone = space.train("alone", job);
    CHECK(space.train("undropped", job + Words{"lora.dropout=0"}).metric("loss") !=
          alone.metric("loss"));
    const double loss = loss_of(space, {"conf=alone/config.yaml"});
    for (size_t i = 0; i < (long_run() ? layouts.size() : 3); ++i) {
      INFO("layout ", i);
      const std::string name = std::to_string(i);
      const Run run = space.train(name, job + layouts[i]);
      CHECK(worst_difference(run.metric("loss"), alone.metric("loss")) < kLossTolerance);
      CHECK(worst_difference(run.metric("grad_norm"), alone.metric("grad_norm")) < kNormTolerance);
      export_to(space, "out" + name, {"conf=" + name + "/config.yaml"});
      CHECK(loss_of(space, model.finetune + Words{"model.pretrained=out" + name}) ==
            doctest::Approx(loss).epsilon(kLossTolerance));
    }
  }
}

TEST_CASE_FIXTURE(Job, "with bf16 and FP8, LoRA stays near fp32 and resumes exactly") {
  const std::vector<double> exact = space.train("fp32", lora).metric("loss");
  for (const std::string name : {"bf16", "fp8"}) {
    const Words job = lora + precision(name) + Words{"launcher.nproc=2"};
    const Run whole = space.train(name, job);
    CHECK(worst_difference(whole.metric("loss"), exact) < (name == "fp8" ? 2e-2 : 3e-3));
    space.train(name + "-parts", job + Words{"train.stop_at_step=2"});
    check_identical(space.train(name + "-parts", job), whole, 6);
  }
}

TEST_CASE_FIXTURE(Job, "a run keeps its adapters, whether or not the command repeats them") {
  const Run whole = space.train("whole", lora);
  space.train("run", lora + Words{"train.stop_at_step=2"});
  space.train("plain", model.finetune + Words{"train.stop_at_step=2"});
  fs::remove(model.folder / "model.safetensors");
  for (const std::string mode : {"mode=train", "mode=eval"}) {
    const Words job = lora + Words{"run.dir=run", mode};
    space.refuses(job + Words{"lora.rank=4"}, {"lora.rank: 3 -> 4"});
    space.refuses(job + Words{"lora.rank=0"}, {"lora.rank: 3 -> 0"});
    space.refuses(job + Words{"lora.alpha=auto"}, {"lora.alpha: 7 -> 3"});
    space.refuses(job + Words{"lora.targets=q_proj"}, {"lora.targets", "-> [q_proj]"});
    space.refuses(job + Words{"run.dir=plain"}, {"lora.rank: 0 -> 3"});
  }
  space.refuses(lora + Words{"run.dir=run", "lora.rank=0", "checkpoint.allow_change=model"},
                {"lora.rank: 3 -> 0", "another run.dir", "model.pretrained="});
  space.train("run",
              lora + Words{"lora.targets=[o_proj,up_proj,v_proj,q_proj]", "train.stop_at_step=4"});
  check_identical(space.train("run", model.finetune + Words{"optim.lr=1e-2"}), whole, 6);

  const Words unsaid = model.finetune + Words{"run.dir=run"};
  CHECK(loss_of(space, unsaid) == loss_of(space, {"conf=run/config.yaml"}));
  export_to(space, "merged", unsaid);
  export_to(space, "base", unsaid + Words{"export.lora=base"});
  const auto text_of = [&](const Words& job) {
    const Finished finished =
        space.run(job + Words{"mode=generate", "data.tokenizer=bytes", "generate.prompt=A",
                              "generate.temperature=0", "generate.max_new_tokens=12"});
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    return finished.out;
  };
  CHECK(text_of(unsaid) == text_of(model.finetune + Words{"model.pretrained=merged"}));
  CHECK(text_of(unsaid) != text_of(model.finetune + Words{"model.pretrained=base"}));
}

TEST_CASE_FIXTURE(Job, "a new run from a LoRA run goes on with its adapters, or merges them") {
  const Run old = space.train("old", lora);
  const Words warm = model.finetune + Words{"model.pretrained=old", "train.steps=1", "optim.lr=0"};
  const Run kept = space.train("kept", warm);
  CHECK(kept.tensors(1, "model/") == old.tensors(6, "model/"));

  const Run full = space.train("full", warm + Words{"lora.rank=0", "launcher.nproc=3"});
  const Run other = space.train("other", warm + Words{"lora.targets=k_proj"});
  for (const Run* run : {&full, &other}) {
    check_mentions(run->log, {"are merged into the weights"});
    CHECK(worst_difference(run->metric("loss"), kept.metric("loss")) < kLossTolerance);
  }
  export_to(space, "out", {"conf=old/config.yaml"});
  CHECK(space.train("back", warm + Words{"model.pretrained=out"}).tensors(1, "model/") ==
        full.tensors(1, "model/"));
  CHECK(other.tensors(1, "optim/exp_avg/").size() == 4);
  check_mentions(export_to(space, "adapter", {"conf=other/config.yaml", "export.lora=adapter"}).err,
                 {"export.lora=base"});
}

TEST_CASE("an adapter is exported under PEFT's names, and the frozen model as it was") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const Run run = space.train("run", model.finetune + kLora);
  export_to(space, "adapter", {"conf=run/config.yaml", "export.lora=adapter"});
  const config::Node config =
      config::parse_json(read_file(space / "adapter/adapter_config.json"), "adapter");
  for (const auto& [key, value] :
       std::map<std::string, std::string>{{"peft_type", "LORA"},
                                          {"task_type", "CAUSAL_LM"},
                                          {"r", "3"},
                                          {"lora_alpha", "7.0"},
                                          {"fan_in_fan_out", "true"},
                                          {"target_modules", "[c_attn, c_fc, c_proj]"},
                                          {"base_model_name_or_path", model.folder}}) {
    CHECK(config.find(key)->text() == value);
  }
  const std::string file = read_file(space / "adapter/adapter_model.safetensors");
  for (const auto& [name, values] : run.tensors(6, "model/")) {
    const bool is_adapter = name.find(".lora_") != std::string::npos;
    const std::string bytes(reinterpret_cast<const char*>(values.data()), 4 * values.size());
    CHECK((file.find("\"base_model.model." + name.substr(6)) != std::string::npos) == is_adapter);
    CHECK((file.find(bytes) != std::string::npos) == is_adapter);
  }

  export_to(space, "base", {"conf=run/config.yaml", "export.lora=base"});
  const Words back = model.finetune + Words{"model.pretrained=base", "train.steps=1", "optim.lr=0"};
  CHECK(space.train("back", back).tensors(1, "model/") == model.weights);
  space.refuses({"conf=back/config.yaml", "mode=export", "export.dir=none", "export.lora=adapter"},
                {"export.lora", "no adapters"});
}

TEST_CASE_FIXTURE(Job, "a target that is no layer, or the head, is refused with the choices") {
  const Words job = lora + Words{"run.dir=run"};
  space.refuses(job + Words{"lora.targets=[q_proj,c_attn,proj]", "launcher.nproc=2"},
                {"lora.targets", "'c_attn' or 'proj'", "mlp.down_proj, mlp.gate_proj"});
  space.refuses(job + Words{"lora.targets=qkv_proj"}, {"'qkv_proj'", "self_attn.k_proj"});
  space.refuses(job + Words{"lora.targets=lm_head"}, {"'lm_head'", "output head"});
  space.refuses(job + Words{"lora.targets=[]"}, {"lora.targets is empty"});
  CHECK(!fs::exists(space / "run"));
  check_mentions(space.train("fresh", model.from_scratch + kLora).log, {"weights that are random"});
}

}  // namespace
}  // namespace trainer::testing
