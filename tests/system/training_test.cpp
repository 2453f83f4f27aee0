#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

constexpr double kLossTolerance = 5e-6;
constexpr double kNormTolerance = 5e-5;

TEST_CASE("losses and gradient norms are those of Transformers") {
  // From Transformers 5.17 and torch.optim.AdamW, in fp32, on the files that TinyModel writes.
  const std::vector<double> expected[2][2] = {
      {{5.0494828, 4.8715529, 4.6920991, 4.3965816, 4.4208159, 4.3088107},
       {2.4817312, 2.3747489, 2.6089873, 2.3760912, 2.3067119, 1.9727365}},
      {{4.7706490, 4.6602497, 4.6100864, 4.4323215, 4.1987095, 4.0613894},
       {2.7982926, 2.6550615, 2.4251914, 2.5855179, 2.3487127, 2.1853938}}};
  const Workspace space;
  for (const Family family : kFamilies) {
    const TinyModel model(space, family);
    const Run run = space.train("run" + model.folder.filename().string(),
                                model.finetune + Words{"launcher.threads=2"});
    CHECK(worst_difference(run.metric("loss"), expected[static_cast<int>(family)][0]) <
          kLossTolerance);
    CHECK(worst_difference(run.metric("grad_norm"), expected[static_cast<int>(family)][1]) <
          kNormTolerance);
  }
}

TEST_CASE("both spellings of RoPE give the same run") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Run old = space.train("old", model.finetune);
  std::string text = read_file(model.folder / "config.json");
  const size_t theta = text.find("\"rope_theta\"");
  text.replace(theta, text.find('{', theta) + 1 - theta,
               R"("rope_scaling": null, "rope_parameters": {"rope_theta": 500,)");
  space.write(model.folder / "config.json", "\xEF\xBB\xBF" + text + "\r\n");
  CHECK(space.train("new", model.finetune).metric("loss") == old.metric("loss"));
}

TEST_CASE("the layout does not change the run") {
  const std::vector<Words> layouts{
      {"train.micro_batch_size=2"},
      {"launcher.nproc=2"},
      {"launcher.nproc=3", "train.micro_batch_size=2"},
      {"launcher.nproc=3", "train.micro_batch_size=1", "fsdp.sharding_strategy=SHARD_GRAD_OP"},
      {"launcher.nproc=2", "train.micro_batch_size=3", "fsdp.sharding_strategy=no_shard"},
      {"launcher.nproc=4", "train.micro_batch_size=1", "fsdp.sharding_strategy=hybrid_shard",
       "fsdp.shard_size=2"}};
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    const Words job = model.finetune + model.dropout +
                      Words{"train.global_batch_size=7", "data.shuffle=true",
                            "data.val_fraction=0.13", "train.eval_every=4"};
    const Run alone = space.train("alone", job);
    CHECK(alone.metric("val_loss").size() == 3);
    for (size_t i = 0; i < layouts.size(); ++i) {
      INFO("layout ", i);
      const Run run = space.train(std::to_string(i), job + layouts[i]);
      CHECK(worst_difference(run.metric("loss"), alone.metric("loss")) < kLossTolerance);
      CHECK(worst_difference(run.metric("val_loss"), alone.metric("val_loss")) < kLossTolerance);
      CHECK(worst_difference(run.metric("grad_norm"), alone.metric("grad_norm")) < kNormTolerance);
    }
  }
}

TEST_CASE("with uneven masks, the loss is still the mean over the step's targets") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  std::string records;
  for (size_t i = 0; i < 42; ++i) {
    records +=
        fmt::format(R"({{"prompt": "{}", "completion": "{}"}})"
                    "\n",
                    std::string(1 + i % 5, 'A'), std::string("0123456789BCDEFGH", 1 + i * i % 17));
  }
  space.write("pairs.jsonl", records);
  // With 7 samples on 2 ranks, one micro-batch of 1 has no target at all.
  const Words job = model.from_scratch + Words{"data.path=pairs.jsonl", "data.tokenizer=bytes",
                                               "model.vocab_size=256", "train.global_batch_size=7"};
  const Run alone = space.train("alone", job);
  for (const int ranks : {1, 2}) {
    const Run run = space.train(std::to_string(ranks), job + Words{setting("launcher.nproc", ranks),
                                                                   "train.micro_batch_size=1"});
    CHECK(worst_difference(run.metric("loss"), alone.metric("loss")) < kLossTolerance);
    CHECK(worst_difference(run.metric("grad_norm"), alone.metric("grad_norm")) < kNormTolerance);
  }
}

TEST_CASE("ranks with empty shards and no samples change nothing") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const Words job = model.from_scratch + Words{"model.n_embd=4", "model.n_positions=2",
                                               "data.seq_len=2", "train.global_batch_size=2"};
  const Run alone = space.train("alone", job);
  space.train("run", job + Words{"launcher.nproc=3", "train.stop_at_step=2"});
  space.train("run", job + Words{"launcher.nproc=4", "train.stop_at_step=4"});
  CHECK(worst_difference(space.train("run", job + Words{"launcher.nproc=2"}).metric("loss"),
                         alone.metric("loss")) < kLossTolerance);
}

TEST_CASE("bf16 and FP8 stay near fp32, on one rank and on three") {
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    const Run exact = space.train("fp32", model.finetune);
    const std::vector<std::pair<Words, double>> variants{
        {precision("bf16"), 2e-3},
        {precision("bf16") + Words{"launcher.nproc=3"}, 2e-3},
        {{"fp8.enabled=true"}, 2e-2},
        {precision("fp8") + Words{"launcher.nproc=3", "train.micro_batch_size=1"}, 2e-2},
        {precision("fp8") + Words{"launcher.nproc=2", "fp8.recipe=current", "fp8.format=e4m3"},
         2e-2}};
    for (size_t i = 0; i < variants.size(); ++i) {
      INFO("variant ", i);
      const Run run = space.train(std::to_string(i), model.finetune + variants[i].first);
      const double difference = worst_difference(run.metric("loss"), exact.metric("loss"));
      CHECK(difference > 2 * kLossTolerance);
      CHECK(difference < variants[i].second);
      CHECK(worst_difference(run.metric("grad_norm"), exact.metric("grad_norm")) <
            10 * variants[i].second);
    }
  }
}

TEST_CASE("recomputation saves memory and changes no bit, FP8 scales included") {
  for (const Family family : kFamilies) {
    for (const Words& variant :
         {precision("fp32"),
          precision("fp8") + Words{"launcher.nproc=2", "train.micro_batch_size=2"}}) {
      const Workspace space;
      const TinyModel model(space, family);
      const Words job =
          model.from_scratch + model.dropout + variant +
          Words{family == Family::Gpt2 ? "model.n_layer=4" : "model.num_hidden_layers=4"};
      const Run kept = space.train("kept", job);
      const Run redone = space.train("redone", job + Words{"train.recompute=full"});
      CHECK(redone.metric("loss") == kept.metric("loss"));
      CHECK(redone.tensors(6) == kept.tensors(6));
      const std::string peak = "ranks.0.phases.train.device_peak_bytes";
      CHECK(redone.summary(peak).integer() < kept.summary(peak).integer());
    }
  }
}

TEST_CASE("evaluation leaves no trace on training") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const Words job =
      model.finetune + model.dropout + precision("fp8") + Words{"data.val_fraction=0.2"};
  CHECK(space.train("often", job + Words{"train.eval_every=1"}).tensors(6) ==
        space.train("once", job).tensors(6));
}

TEST_CASE("metrics count the products of the model") {
  const Workspace space;
  const Run run =
      space.train("run", TinyModel(space, Family::Gpt2).finetune + Words{"train.recompute=full"});
  const double for_each_token = 6 * (2 * 12 * 32 * 32 + 32 * 101) + 6 * 2 * 32 * 24;
  CHECK(run.metric("tflops_per_s")[3] * 1e12 / run.metric("tokens_per_s")[3] ==
        doctest::Approx(for_each_token));
}

TEST_CASE("a bad token that start-up did not see costs none of the steps before it") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  constexpr int64_t kBad = 60 * 6 * 24 + 100;
  const auto path = space.write("long.bin", std::string(2 * kBad, '\0').append("\xFF\xFF"));
  std::filesystem::resize_file(path, 1L << 30);
  space.refuses(model.finetune + Words{"data.path=long.bin", "train.steps=99", "launcher.nproc=2",
                                       "run.dir=run"},
                {"long.bin", "65535"});
  CHECK(std::filesystem::exists(Run(space / "run").checkpoint(60)));
}

TEST_CASE("a loss that is not finite ends the job, and the checkpoints stay good") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words job = model.finetune + Words{"launcher.nproc=2", "checkpoint.every=2"};
  const Run run = space.train("run", job + Words{"train.stop_at_step=2"});
  const auto good = run.tensors(2);
  const Finished failed =
      space.run(job + Words{"run.dir=run", "optim.lr=1000", "optim.weight_decay=1000",
                            "train.steps=30", "checkpoint.every=30"});
  CHECK(failed.code == 1);
  check_mentions(failed.err, {"not applied", "optim.lr"});
  CHECK(failed.err.find("error:") == failed.err.rfind("error:"));
  CHECK(run.tensors(2) == good);
  CHECK(!std::filesystem::exists(run.checkpoint(30)));
}

}  // namespace
}  // namespace trainer::testing
