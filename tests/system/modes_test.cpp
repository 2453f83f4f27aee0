#include <algorithm>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

TEST_CASE("a 70B model is planned in a small process") {
  const Workspace space;
  const Finished finished = space.run({"conf=llama3_70b", "mode=plan", "plan.world_size=64",
                                       "device=cuda", "fp8.enabled=true", "run.dir=plan"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  check_mentions(finished.out, {"70,553,706,496 parameters", "0-63", "1,102,401,664"});
  CHECK(finished.peak_rss_bytes < 100 << 20);
  for (const std::string phase : {"build", "convert", "shard"}) {
    CHECK(Run(space / "plan")
              .summary("ranks.0.phases." + phase + ".device_peak_bytes", "plan.json")
              .integer() == 0);
  }
  const std::string pretrained = setting("model.pretrained", TinyModel(space, Family::Gpt2).folder);
  check_mentions(space.run({"conf=finetune", "mode=plan", pretrained}).out, {"29,728 parameters"});
  check_mentions(space.run({"conf=llama3_8b", "mode=plan"}).out, {"8,030,261,248 parameters"});
  check_mentions(space.run({"conf=gpt2_124m", "mode=plan", "plan.world_size=1000"}).out,
                 {"124,439,808 parameters", "986-999"});
}

TEST_CASE("a plan's peaks are the run's, to the byte") {
  const std::vector<Words> variants{
      precision("fp32") + Words{"launcher.threads=2"},
      precision("fp32") + Words{"train.recompute=full", "checkpoint.async=false"},
      precision("bf16") + Words{"launcher.nproc=2", "train.micro_batch_size=1"},
      precision("fp8") + Words{"launcher.nproc=3", "fsdp.ram_efficient_loading=false"},
      precision("fp8") +
          Words{"launcher.nproc=2", "fsdp.sharding_strategy=shard_grad_op", "fp8.recipe=current"}};
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    for (size_t i = 0; i < variants.size(); ++i) {
      const Words job = model.finetune + model.dropout + variants[i];
      space.train(std::to_string(i), job + Words{"mode=plan"});
      const Run run = space.train(std::to_string(i), job);
      for (const std::string phase : {"load", "train"}) {
        INFO("variant ", i, ", ", phase);
        for (const std::string pool : {"device", "host"}) {
          const std::string key = fmt::format("ranks.0.phases.{}.{}_peak_bytes", phase, pool);
          CHECK(run.summary(key, "plan.json").integer() == run.summary(key).integer());
        }
      }
    }
  }
}

TEST_CASE("eval and generate read a run, and change none of it") {
  const Workspace space;
  std::string text;
  for (int i = 0; i < 200; ++i) text += "zażółć gęślą\n";
  space.write("text.txt", text);
  const Run run =
      space.train("run", {"conf=quickstart", "device=cpu", "launcher.threads=1",
                          "data.path=text.txt", "data.seq_len=16", "model.num_hidden_layers=1",
                          "train.steps=60", "generate.after_training=false"});
  const std::string config = read_file(run.folder() / "config.yaml");

  const Finished evaluated = space.run({"conf=run/config.yaml", "mode=eval"});
  const config::Node result = config::parse_json(evaluated.out, "stdout");
  CHECK(result.find("loss")->number() == run.metric("val_loss").back());
  CHECK(result.find("tokens")->integer() == 129);
  check_mentions(evaluated.err, {"step-00000060"});

  space.refuses({"conf=quickstart", "run.dir=run", "mode=eval"},
                {"model.num_hidden_layers", "step-00000060"});
  space.refuses({"conf=run/config.yaml", "mode=eval", "model.num_attention_heads=1"},
                {"model.num_attention_heads"});
  space.refuses({"conf=run/config.yaml", "mode=eval", "data.tokenizer=bytes"}, {"tokenizer"});

  std::filesystem::remove(space / "text.txt");
  const Words generate{"conf=run/config.yaml", "mode=generate", "generate.prompt=zaż",
                       "generate.temperature=0", "generate.max_new_tokens=23"};
  CHECK(space.run(generate).out == "ółć gęślą\nzażółć gęślą\n");
  CHECK(space.run(generate + Words{"launcher.nproc=2"}).out == "ółć gęślą\nzażółć gęślą\n");
  space.refuses(generate + Words{"generate.prompt=Q"}, {"generate.prompt", "Q"});
  CHECK(read_file(run.folder() / "config.yaml") == config);
  space.refuses({"conf=quickstart", "mode=eval"}, {"no weights", "model.pretrained"});
}

TEST_CASE("jobs get folders of their own, and a requeued one finds its old folder") {
  Workspace space;
  const TinyModel model(space, Family::Gpt2);
  Child first(Words{trainer_program()} + model.finetune, space.path());
  Child second(Words{trainer_program()} + model.finetune, space.path());
  for (const Finished& finished : {first.wait(), second.wait()}) {
    CHECK(finished.code == 0);
    check_mentions(finished.err, {"step 1/6", "step 6/6", "tokens/s", "left"});
    CHECK(finished.err.find_first_of("\r\x1b") == std::string::npos);
  }
  space.environment = {"SLURM_JOB_ID=12", "SLURM_ARRAY_JOB_ID=10", "SLURM_ARRAY_TASK_ID=2",
                       "TRAINER_TERMINAL=100"};
  check_mentions(space.run(model.finetune).err, {"outputs/slurm-10_2", "[=====", "\r"});
  check_mentions(space.run(model.finetune).err, {"finished"});
}

TEST_CASE("an mpirun that cannot start says why") {
  Workspace space;
  space.environment = {"OMPI_MCA_plm=no_such_component"};
  const Finished finished = space.run({"conf=quickstart", "launcher.nproc=2"});
  CHECK(finished.code == 1);
  check_mentions(finished.err, {"no_such_component"});
}

TEST_CASE("a rank's peak resident size is its own, not its parent's") {
  const std::string ballast(200 << 20, 'x');
  const Workspace space;
  const Run run = space.train("run", TinyModel(space, Family::Gpt2).finetune);
  const int64_t peak = run.summary("ranks.0.peak_rss_bytes").integer();
  CHECK(peak > 1 << 20);
  CHECK(peak < std::count(ballast.begin(), ballast.end(), 'x') / 2);
}

TEST_CASE("a run outlives the reader of its log") {
  const Workspace space;
  const Words job = TinyModel(space, Family::Gpt2).finetune + Words{"run.dir=run"};
  Child(Words{"sh", "-c", R"("$@" 2>&1 | true)", "sh", trainer_program()} + job, space.path())
      .wait();
  CHECK(std::filesystem::exists(Run(space / "run").checkpoint(6)));
}

TEST_CASE("docs/keys.md is what `trainer --keys` prints") {
  CHECK(Workspace().run({"--keys"}).out ==
        read_file(std::filesystem::path(TRAINER_SOURCE_DIR) / "docs/keys.md"));
}

TEST_CASE("a job that cannot work is refused before anything is written") {
  Workspace space;
  space.environment = {"CUDA_VISIBLE_DEVICES="};
  const Words job{"conf=quickstart"};
  space.write("mine.yaml", "defaults: [quickstart, _self_]\noptim:\n  weight_decai: 0\n");
  space.refuses({"conf=mine.yaml"}, {"optim.weight_decai", "mine.yaml:3", "optim.weight_decay"});
  space.refuses(job + Words{"train.step=3"}, {"train.step=3", "train.steps"});
  space.refuses(job + Words{"train.steps=many", "launcher.nproc=2"}, {"train.steps", "many"});
  space.refuses({"conf=finetune"}, {"model.pretrained", "data.path"});
  space.refuses(job + Words{"device=cuda"}, {"device=cuda", "no GPU"});
  space.refuses(job + Words{"train.steps=null"}, {"train.steps", "train.epochs"});
  for (const std::string limit : {"soon", "1:30", "-5", "1:-2:3", "0", "1-2", "nan"}) {
    space.refuses(job + Words{"train.time_limit=" + limit}, {"train.time_limit"});
  }
  space.refuses(job + Words{"train.micro_batch_size=9223372036854775807"},
                {"train.micro_batch_size"});
  space.refuses(
      job + Words{"mode=plan", "plan.world_size=8", "fsdp.sharding_strategy=hybrid_shard"},
      {"fsdp.shard_size"});
  space.refuses(job + Words{"optim.min_lr=1"}, {"optim.min_lr"});
  space.refuses(job + Words{"optim.lr=1e39", "optim.eps=1e-50"}, {"optim.lr", "optim.eps"});
  space.refuses(job + Words{"model.rope_scaling.factor=4"}, {"rope_type"});
  space.refuses(job + Words{"model.num_key_value_heads=2"}, {"model.num_key_value_heads"});
  space.refuses(job + Words{"fp8.enabled=true", "model.hidden_size=24"},
                {"fp8.enabled", "multiples of 16"});
  space.refuses(
      job + Words{"launcher.nproc=3", "fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2"},
      {"fsdp.shard_size"});
  space.refuses(job + Words{"run.dir=mine.yaml/run"}, {"mine.yaml/run", "Not a directory"});
  CHECK(!std::filesystem::exists(space / "outputs"));
}

}  // namespace
}  // namespace trainer::testing
