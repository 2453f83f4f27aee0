// How LoRA's frozen weights are stored, in memory and on disk, and runs that start from an adapter.

#include <set>

#include "framework/config/yaml.h"
#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr double kTolerance = 5e-6;
const Words kLora{"lora.rank=3", "lora.alpha=7", "optim.lr=1e-2"};
const Words kUnchanged{"train.steps=1", "optim.lr=0"};

std::string output_of(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job);
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return finished.out;
}

double loss_of(const Workspace& space, const Words& job) {
  return config::parse_json(output_of(space, job + Words{"mode=eval"}), "stdout")
      .find("loss")
      ->number();
}

void export_to(const Workspace& space, const std::string& folder, const Words& job) {
  output_of(space, job + Words{"mode=export", setting("export.dir", folder)});
}

std::string dtype_in(const Run& run, int64_t step, const std::string& tensor) {
  const config::Node manifest =
      config::parse_json(read_file(run.checkpoint(step) / "checkpoint.json"), "manifest");
  const config::Node* found = manifest.child("tensors")->child("model/" + tensor);
  return found ? found->child("dtype")->text() : "absent";
}

std::set<fs::path> frozen_files(const fs::path& folder) {
  std::set<fs::path> names;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.filename().string().starts_with("frozen-")) names.insert(file.filename());
  }
  return names;
}

Run train_as_planned(const Workspace& space, const std::string& name, const Words& job) {
  space.train(name, job + Words{"mode=plan"});
  Run run = space.train(name, job);
  for (const std::string peak : {"load.device", "load.host", "train.device", "train.host"}) {
    const std::string key = "ranks.0.phases." + peak + "_peak_bytes";
    INFO(name, ", ", peak);
    CHECK(run.summary(key, "plan.json").integer() == run.summary(key).integer());
  }
  return run;
}

TEST_CASE("a 16-bit model stays 16-bit, with the results of holding it in fp32") {
  for (const Family family : kFamilies) {
    const bool gpt2 = family == Family::Gpt2;
    const std::string dtype = gpt2 ? "float16" : "bfloat16";
    const std::string layer = gpt2 ? "transformer.h.0.attn.c_attn" : "model.layers.0.mlp.up_proj";
    const Workspace space;
    const TinyModel model(space, family);
    export_to(space, "narrow", model.finetune + Words{"export.dtype=" + dtype});
    const Words job = model.finetune + kLora + Words{"model.pretrained=narrow", "train.steps=3"};
    const std::vector<Words> variants{{},
                                      {"launcher.nproc=2", "parallel.tensor=2"},
                                      precision("bf16") + Words{"launcher.nproc=2"},
                                      precision("fp8") + Words{"fsdp.cpu_offload=true"}};
    for (size_t i = 0; i < variants.size(); ++i) {
      INFO(dtype, ", variant ", i);
      const std::string name = std::to_string(i);
      const Run narrow = train_as_planned(space, name, job + variants[i]);
      const Run wide = space.train("wide" + name, job + variants[i] + Words{"lora.base=fp32"});
      check_identical(narrow, wide, 3);
      CHECK(dtype_in(narrow, 3, layer + ".weight") == dtype);
      CHECK(dtype_in(wide, 3, layer + ".weight") == "float32");
      CHECK(dtype_in(narrow, 3, layer + ".lora_A.weight") == "float32");
    }
    const Words generate{"mode=generate", "data.tokenizer=bytes", "generate.prompt=A",
                         "generate.max_new_tokens=12"};
    CHECK(output_of(space, Words{"conf=0/config.yaml"} + generate) ==
          output_of(space, Words{"conf=wide0/config.yaml"} + generate));
  }
}

TEST_CASE("Llama 3 8B plans at most 25 GiB with LoRA, and 8 GiB with QLoRA") {
  const Workspace space;
  const Words job{"conf=llama3_8b", "mode=plan",         "device=cuda",
                  "lora.rank=16",   "data.seq_len=2048", "train.micro_batch_size=1"};
  const auto gib = [&](const std::string& name, const Words& more) {
    return space.train(name, job + more)
               .summary("ranks.0.phases.train.device_footprint_bytes", "plan.json")
               .number() /
           (1 << 30);
  };
  CHECK(gib("lora", {"train.recompute=none"}) <= 25);
  CHECK(gib("qlora", {"lora.base=nf4", "train.recompute=full"}) <= 8);
}

TEST_CASE("a run writes its frozen weights once, whatever layouts resume it") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job = model.finetune + kLora + Words{"checkpoint.every=1", "checkpoint.keep=2"};
  const Run whole = space.train("whole", job);
  const Run run = space.train("run", job + Words{"launcher.nproc=3", "train.stop_at_step=2"});
  const std::set<fs::path> files = frozen_files(run.checkpoint(1));
  CHECK(files.size() == 3);
  space.train("run", job + Words{"launcher.nproc=2", "parallel.tensor=2", "train.stop_at_step=4"});
  space.train("run", job + Words{"checkpoint.async=false"});
  CHECK(worst_difference(run.metric("loss"), whole.metric("loss")) < kTolerance);
  CHECK(frozen_files(run.checkpoint(6)) == files);
  for (const fs::path& file : files)
    CHECK(fs::equivalent(run.checkpoint(5) / file, run.checkpoint(6) / file));

  fs::copy(run.checkpoint(6), space / "copy");
  fs::remove_all(run.folder());
  fs::remove(model.folder / "model.safetensors");
  output_of(space, job + Words{"mode=verify", "checkpoint.resume=copy"});
  CHECK(loss_of(space, job + Words{"checkpoint.resume=copy"}) ==
        doctest::Approx(loss_of(space, {"conf=whole/config.yaml"})).epsilon(kTolerance));
}

TEST_CASE("QLoRA is LoRA on the dequantized weights, in every layout") {
  // Llama's tensor-parallel ranks divide the 80 inputs of down_proj in the middle of a group.
  const std::vector<Words> layouts{
      {"launcher.nproc=3", "train.micro_batch_size=1", "train.recompute=full"},
      {"launcher.nproc=4", "parallel.tensor=2", "parallel.sequence=true"},
      {"launcher.nproc=2", "parallel.pipeline=2", "fsdp.cpu_offload=true",
       "fsdp.ram_efficient_loading=false"}};
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    const Words job = model.finetune + kLora + Words{"lora.base=nf4", "train.steps=4"};
    const Run alone = train_as_planned(space, "alone", job);
    export_to(space, "base", {"conf=alone/config.yaml", "export.lora=base"});
    const Run plain = space.train("plain", job + Words{"model.pretrained=base", "lora.base=auto"});
    CHECK(worst_difference(alone.metric("loss"), plain.metric("loss")) < kTolerance);
    CHECK(worst_difference(alone.metric("grad_norm"), plain.metric("grad_norm")) < 10 * kTolerance);
    CHECK(loss_of(space, model.finetune + Words{"model.pretrained=base"}) !=
          loss_of(space, model.finetune));
    export_to(space, "merged", {"conf=alone/config.yaml"});
    CHECK(loss_of(space, model.finetune + Words{"model.pretrained=merged"}) ==
          doctest::Approx(loss_of(space, {"conf=alone/config.yaml"})).epsilon(kTolerance));

    for (size_t i = 0; i < layouts.size(); ++i) {
      INFO("layout ", i);
      const std::string name = std::to_string(i);
      const Run run = i == 2 ? space.train(name, job + layouts[i])
                             : train_as_planned(space, name, job + layouts[i]);
      CHECK(worst_difference(run.metric("loss"), alone.metric("loss")) < kTolerance);
      export_to(space, "base" + name, {"conf=" + name + "/config.yaml", "export.lora=base"});
      CHECK(read_file(space / ("base" + name) / "model.safetensors") ==
            read_file(space / "base/model.safetensors"));
    }
    space.train("parts", job + layouts[1] + Words{"train.stop_at_step=2"});
    fs::remove(model.folder / "model.safetensors");
    check_identical(space.train("parts", job + layouts[1]), Run(space / "1"), 4);
  }
}

TEST_CASE("lora.base belongs to a run, and a new run may change it") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const std::string weight = "model.layers.0.mlp.up_proj.weight";
  const Words job = model.finetune + kLora + Words{"lora.base=nf4"};
  space.refuses(job + precision("fp8"), {"lora.base", "fp8.enabled"});
  const Run old = space.train("old", job + Words{"train.stop_at_step=3"});
  CHECK(dtype_in(old, 3, weight + ".nf4") == "int32");
  CHECK(dtype_in(old, 3, "lm_head.weight") == "float32");
  space.refuses(job + Words{"run.dir=old", "lora.base=bf16"}, {"lora.base: nf4 -> bf16"});

  const Words warm = model.finetune + kUnchanged + Words{"model.pretrained=old"};
  const Run kept = space.train("kept", warm);
  CHECK(kept.tensors(1, "model/") == old.tensors(3, "model/"));
  for (const std::string change : {"lora.base=fp32", "lora.rank=0"}) {
    const Run run = space.train(change.substr(5, 4), warm + Words{change});
    CHECK(dtype_in(run, 1, weight) == "float32");
    CHECK(worst_difference(run.metric("loss"), kept.metric("loss")) < kTolerance);
  }
}

TEST_CASE("a PEFT adapter is evaluated, merged and trained further") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Run old = space.train("old", model.finetune + kLora +
                                         Words{"lora.targets=[q_proj,layers.1.mlp.down_proj]",
                                               "lora.modules_to_save=norm"});
  const double loss = loss_of(space, {"conf=old/config.yaml"});
  export_to(space, "adapter", {"conf=old/config.yaml", "export.lora=adapter"});
  const Words job = model.finetune + Words{"model.pretrained=adapter"};
  CHECK(loss_of(space, job) == loss);
  export_to(space, "merged", job);
  CHECK(loss_of(space, job + Words{"model.pretrained=merged"}) ==
        doctest::Approx(loss).epsilon(kTolerance));

  const Run kept = train_as_planned(space, "kept", job + kUnchanged + Words{"launcher.nproc=2"});
  CHECK(kept.tensors(1, "model/") == old.tensors(6, "model/"));
  export_to(space, "again", {"conf=kept/config.yaml", "export.lora=adapter"});
  const std::string config = read_file(space / "adapter/adapter_config.json");
  CHECK(read_file(space / "again/adapter_config.json") == config);
  const Run other = space.train("other", job + kUnchanged + Words{"lora.rank=2"});
  CHECK(worst_difference(other.metric("loss"), kept.metric("loss")) < kTolerance);

  const auto with_key = [&](const std::string& key, const std::string& value) {
    std::string text = config;
    text.replace(text.find('"' + key), 1, fmt::format(R"("{}": {}, "old_)", key, value));
    space.write("adapter/adapter_config.json", text);
  };
  with_key("target_modules", R"(".*q_proj|.*1.mlp.down_proj")");
  CHECK(space.train("pattern", job + kUnchanged).tensors(1, "model/") == old.tensors(6, "model/"));
  with_key("modules_to_save", "null");
  const Run full = space.train("full", job + kUnchanged);
  check_mentions(full.log, {"is merged into the weights", "model.norm.weight"});
  CHECK(worst_difference(full.metric("loss"), kept.metric("loss")) < kTolerance);
  for (const std::string base : {"null", R"("./absent")"}) {
    with_key("base_model_name_or_path", base);
    space.refuses(job, {"adapter_config.json", "base_model_name_or_path"});
  }
}

}  // namespace
}  // namespace trainer::testing
