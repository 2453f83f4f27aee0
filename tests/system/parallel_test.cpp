// Tensor, sequence and pipeline parallelism, against one rank.

#include <cmath>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

struct Mesh {
  int tensor = 1, stages = 1, data = 1;
  bool sequence = false;
  std::string strategy = "full_shard";
  int context = 1, interleave = 1;

  Words words() const {
    return {setting("launcher.nproc", tensor * stages * data * context),
            setting("parallel.context", context),
            setting("parallel.interleave", interleave),
            setting("parallel.tensor", tensor),
            setting("parallel.pipeline", stages),
            fmt::format("parallel.sequence={}", sequence),
            "fsdp.sharding_strategy=" + strategy,
            "fsdp.shard_size=2"};
  }
  std::string name() const {
    return fmt::format("{}-{}-{}-{}-{}-{}-{}", tensor, stages, data, sequence, strategy, context,
                       interleave);
  }
};

const Mesh kAllThree{2, 2, 2, true};

const Mesh kInterleaved{.stages = 2, .data = 2, .interleave = 2};

/// Every layout of up to 4 ranks that has tensor-parallel ranks or stages, two of 8, and some with
/// interleaved stages or context-parallel ranks. Five of those cut through groups of query heads.
std::vector<Mesh> all_meshes() {
  std::vector<Mesh> all{kAllThree,
                        {1, 2, 4, false, "hybrid_shard"},
                        kInterleaved,
                        {.context = 5},
                        {.tensor = 2, .sequence = true, .context = 2},
                        {.stages = 2, .strategy = "no_shard", .context = 2, .interleave = 2}};
  for (int tensor = 1; tensor <= 4; ++tensor) {
    for (int stages = tensor == 1 ? 2 : 1; tensor * stages <= 4; ++stages) {
      for (const bool sequence : {false, true}) {
        if (sequence && tensor == 1) continue;
        all.push_back({tensor, stages, 1, sequence});
        if (tensor * stages > 2) continue;
        for (const char* strategy : {"full_shard", "shard_grad_op", "no_shard"})
          all.push_back({tensor, stages, 2, sequence, strategy});
      }
    }
  }
  return all;
}

/// All of them in a long run; otherwise each family takes some that differ in kind.
std::vector<Mesh> some_meshes(Family family) {
  if (long_run()) return all_meshes();
  if (family == Family::Gpt2) return {{3, 1, 1, true}, {1, 3}, {2, 1, 2}, kInterleaved};
  return {{4}, {2, 2, 1, true}, {1, 2, 2}};
}

/// Nothing divides evenly but the heads: not the 5 layers, the vocabulary, the feed-forward width,
/// the batch or its rows. A tensor-parallel rank's features are not multiples of 16. GPT-2 is tied.
struct Lab {
  explicit Lab(Family family) {
    std::string text;
    for (int i = 0; i < 300; ++i) text += fmt::format("{} is {:b}\n", i, i);
    space.write("text.txt", text);
    job = {"conf=finetune",
           "device=cpu",
           "launcher.threads=1",
           "data.path=text.txt",
           "data.tokenizer=bytes",
           "data.seq_len=11",
           "data.val_fraction=0.02",
           "train.steps=3",
           "train.global_batch_size=7",
           "optim.lr=1e-3",
           "optim.schedule=constant",
           "optim.eps=1e-4",
           "model.pretrained=null",
           "model.vocab_size=257",
           "model.initializer_range=0.1"};
    job = job + (family == Family::Gpt2
                     ? Words{"model.recipe=gpt2", "model.n_embd=48", "model.n_head=12",
                             "model.n_layer=5", "model.n_inner=80", "model.n_positions=16"}
                     : Words{"model.recipe=llama", "model.hidden_size=32",
                             "model.intermediate_size=80", "model.num_hidden_layers=5",
                             "model.num_attention_heads=24", "model.num_key_value_heads=12",
                             "model.head_dim=4", "model.attention_bias=true",
                             "model.attention_dropout=0.1", "model.pad_token_id=115"});
  }

  Run train(const std::string& name, const Words& more = {}) const {
    return space.train(name, job + more);
  }
  std::string output(const Words& more) const {
    const Finished finished = space.run(job + more);
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    return finished.out;
  }

  Workspace space;
  Words job;
};

using Tensors = std::map<std::string, std::vector<float>>;

/// The largest difference in any tensor, as a share of `scale` plus that tensor's largest
/// magnitude.
double worst_gap(const Tensors& actual, const Tensors& expected, double scale) {
  REQUIRE(actual.size() == expected.size());
  double worst = 0;
  for (const auto& [name, values] : expected) {
    REQUIRE(actual.at(name).size() == values.size());
    double largest = 0;
    double gap = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      largest = std::max<double>(largest, std::abs(values[i]));
      gap = worse(gap, std::abs(actual.at(name)[i] - values[i]));
    }
    worst = worse(worst, gap / (scale + largest));
  }
  return worst;
}

void check_follows(const Run& actual, const Run& expected, int64_t step) {
  CHECK(worst_difference(actual.metric("loss"), expected.metric("loss")) < 5e-6);
  CHECK(worst_difference(actual.metric("val_loss"), expected.metric("val_loss")) < 5e-6);
  CHECK(worst_difference(actual.metric("grad_norm"), expected.metric("grad_norm")) < 5e-5);
  CHECK(worst_gap(actual.tensors(step), expected.tensors(step), 1e-3) < 1e-3);
}

TEST_CASE("a run that moves round a ring of layouts, a step in each, is the single rank's") {
  for (const Family family : kFamilies) {
    std::vector<Mesh> ring = all_meshes();
    ring.emplace_back();
    const Lab lab(family);
    const Words job{setting("train.steps", std::ssize(ring)), "train.eval_every=2"};
    for (int64_t step = 1; step <= std::ssize(ring); ++step) {
      INFO(ring[step - 1].name());
      lab.train("ring", job + ring[step - 1].words() +
                            Words{setting("train.stop_at_step", step),
                                  fmt::format("checkpoint.async={}", step % 2 == 0),
                                  fmt::format("model.dist_ckpt_load_on_device={}", step % 3 > 0),
                                  step % 4 == 1 ? "train.recompute=full" : "train.recompute=none",
                                  step % 5 < 2 ? "train.micro_batch_size=3"
                                               : "train.micro_batch_size=auto"});
    }
    check_follows(Run(lab.space / "ring"), lab.train("single", job), std::ssize(ring));
  }
}

TEST_CASE("every layout draws the same weights, loads them by every route, and generates alike") {
  const std::array<Words, 3> routes{Words{}, Words{"fsdp.sync_module_states=false"},
                                    Words{"fsdp.ram_efficient_loading=false"}};
  const Words still{"train.steps=1", "optim.lr=0"};
  const Words generate{"run.dir=single", "mode=generate", "generate.prompt=12",
                       "generate.temperature=0", "generate.max_new_tokens=14"};
  for (const Family family : kFamilies) {
    const Lab lab(family);
    const Tensors weights = lab.train("single", still).tensors(1, "model/");
    lab.output({"run.dir=single", "mode=export", "export.dir=exported"});
    const std::string text = lab.output(generate);
    CHECK(text.size() >= 14);
    size_t turn = 0;
    for (const Mesh& mesh : some_meshes(family)) {
      INFO(mesh.name());
      CHECK(lab.train(mesh.name(), still + mesh.words()).tensors(1, "model/") == weights);
      const Words pretrained = routes[turn++ % 3] + Words{"model.pretrained=exported", "seed=1"};
      CHECK(lab.train("loaded-" + mesh.name(), still + mesh.words() + pretrained)
                .tensors(1, "model/") == weights);
      CHECK(lab.output(generate + mesh.words()) == text);
    }
  }
}

TEST_CASE("FP8 state passes whole from layout to layout") {
  const Words job = precision("fp8") + Words{"fp8.amax_history_len=32"};
  for (const Family family : kFamilies) {
    const Lab lab(family);
    const std::vector<Mesh> ring = some_meshes(family);
    const Words steps{setting("train.steps", std::ssize(ring) + 1), "checkpoint.keep=0"};
    Tensors before =
        lab.train("ring", job + steps + Words{"train.stop_at_step=1"}).tensors(1, "fp8/");
    REQUIRE(before.size() == 2 * 4 * 5);
    for (int64_t step = 2; step <= std::ssize(ring) + 1; ++step) {
      INFO(ring[step - 2].name());
      const Tensors after = lab.train("ring", job + steps + ring[step - 2].words() +
                                                  Words{setting("train.stop_at_step", step)})
                                .tensors(step, "fp8/");
      for (const auto& [name, values] : after) {
        for (size_t i = 0; name.ends_with("history") && i < values.size(); ++i)
          REQUIRE((i % 32 == 0 ? values[i] > 0 : values[i] == before.at(name)[i - 1]));
      }
      before = after;
    }
    const Run run(lab.space / "ring");
    const Run single = lab.train("single", job + steps);
    CHECK(worst_difference(run.metric("loss"), single.metric("loss")) < 1e-2);
    CHECK(worst_difference(run.metric("grad_norm"), single.metric("grad_norm")) < 1e-1);
  }
}

TEST_CASE("padding a tensor-parallel rank's FP8 features changes no product") {
  // A step that leaves the weights alone gives each tensor the scale that it has on one rank.
  const Words job{"fp8.enabled=true", "optim.lr=0", "train.steps=2"};
  for (const Family family : kFamilies) {
    const Lab lab(family);
    const Run single = lab.train("single", job);
    lab.train("split", job + Words{"train.stop_at_step=1"});
    const Run split = lab.train("split", job + Mesh{4}.words());
    CHECK(worst_difference(split.metric("loss"), single.metric("loss")) < 5e-4);
    CHECK(worst_difference(split.metric("grad_norm"), single.metric("grad_norm")) < 1e-2);
  }
}

TEST_CASE("row and block scales do not depend on sharding, and leave no state to save") {
  for (const std::string recipe : {"rowwise", "blockwise"}) {
    const Lab lab(recipe == "rowwise" ? Family::Gpt2 : Family::Llama);
    const Words job{"fp8.enabled=true", "fp8.recipe=" + recipe, "train.micro_batch_size=1",
                    "train.steps=2"};
    const Run single = lab.train("single", job);
    for (const auto& tensor : single.tensors(2)) CHECK_FALSE(tensor.first.starts_with("fp8/"));
    lab.train("moved", job + Words{"launcher.nproc=2", "train.stop_at_step=1"});
    const Run moved = lab.train("moved", job + Words{"train.recompute=selective"});
    CHECK(worst_difference(moved.metric("loss"), single.metric("loss")) < 1e-5);
    CHECK(worst_difference(moved.metric("grad_norm"), single.metric("grad_norm")) < 1e-4);
  }
}

TEST_CASE("a checkpoint of any layout resumes on any other" * doctest::skip(!long_run())) {
  for (const Family family : kFamilies) {
    const Lab lab(family);
    const Run single = lab.train("single");
    const std::vector<double> losses = single.metric("loss");
    for (const Mesh& from : all_meshes()) {
      const Run first = lab.train(from.name(), from.words() + Words{"checkpoint.every=1"});
      check_follows(first, single, 3);
      for (const Mesh& to : all_meshes()) {
        INFO(from.name(), " to ", to.name());
        const Run second = lab.train(
            "second", to.words() + Words{setting("checkpoint.resume", first.checkpoint(1))});
        CHECK(worst_difference(second.metric("loss"), {losses[1], losses[2]}) < 5e-6);
        std::filesystem::remove_all(second.folder());
      }
    }
  }
}

TEST_CASE("a rank holds its share of the weights, and reads no more") {
  const Lab lab(Family::Llama);
  const Words job{"model.num_hidden_layers=4", "model.hidden_size=64", "train.steps=1"};
  const int64_t bytes = 4 * lab.train("single", job).summary("parameters").integer();
  lab.output(job + Words{"run.dir=single", "mode=export", "export.dir=exported"});
  const Run run = lab.train("run", job + kAllThree.words() +
                                       Words{"train.steps=0", "model.pretrained=exported",
                                             "fsdp.sync_module_states=false"});
  for (int rank = 0; rank < 8; ++rank) {
    for (const char* key : {"phases.load.device_peak_bytes", "weight_bytes_read"}) {
      const int64_t held = run.summary(fmt::format("ranks.{}.{}", rank, key)).integer();
      CHECK(held > bytes / 8 * 9 / 10);
      CHECK(held < bytes / 8 * 11 / 10);
    }
  }
}

TEST_CASE("stages take the layers that they are given") {
  const Lab lab(Family::Llama);
  const Run run = lab.train("run", Mesh{1, 3}.words() + Words{"parallel.stage_layers=[1,3,1]"});
  check_follows(run, lab.train("single"), 3);
  const auto held = [&](int rank) {
    return run.summary(fmt::format("ranks.{}.parameters", rank)).integer();
  };
  CHECK(held(1) == 3 * (held(0) - 257 * 32));

  for (const char* counts : {"[2,2]", "[5,0]", "[1,1,3]"}) {
    lab.space.refuses(lab.job + Words{"mode=plan", "plan.world_size=2", "parallel.pipeline=2",
                                      fmt::format("parallel.stage_layers={}", counts)},
                      {"parallel.stage_layers", counts, "5 layers", "[3,2]"});
  }
}

TEST_CASE(
    "a batch may have fewer samples than there are stages, or fewer rows than tensor-parallel "
    "ranks") {
  const Lab lab(Family::Gpt2);
  const Words job{"train.global_batch_size=1", "data.seq_len=2", "data.val_fraction=0.002"};
  const Run single = lab.train("single", job);
  for (const Mesh& mesh : {Mesh{1, 4}, Mesh{1, 2, 2}, Mesh{4, 1, 1, true}}) {
    INFO(mesh.name());
    check_follows(lab.train(mesh.name(), job + mesh.words()), single, 3);
  }
}

TEST_CASE("a pipeline that diverges ends on every stage, and keeps its checkpoint") {
  const Lab lab(Family::Gpt2);
  const Finished finished =
      lab.space.run(lab.job + Mesh{1, 3}.words() +
                    Words{"run.dir=run", "optim.lr=1000", "optim.weight_decay=1000",
                          "train.steps=30", "checkpoint.every=1"});
  CHECK(finished.code == 1);
  check_mentions(finished.err, {"so it was not applied"});
  const Run run(lab.space / "run");
  CHECK(std::filesystem::exists(run.checkpoint(std::ssize(run.metric("loss")))));
}

TEST_CASE("a bad token ends a pipeline on every stage, and costs none of the steps before it") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  constexpr int64_t kBad = 3 * 120 * 24 + 100;  // beyond what start-up looks at
  const auto path = space.write("long.bin", std::string(2 * kBad, '\0').append("\xFF\xFF"));
  std::filesystem::resize_file(path, 1L << 30);
  space.refuses(model.finetune + Mesh{1, 2, 2}.words() +
                    Words{"data.path=long.bin", "train.global_batch_size=120", "run.dir=run"},
                {"long.bin", "65535"});
  CHECK(std::filesystem::exists(Run(space / "run").checkpoint(3)));
}

TEST_CASE("a profile shows every stage, and changes no result") {
  const Lab lab(Family::Gpt2);
  const Words job = Mesh{2, 2}.words();
  const Run run = lab.train("a run", job + Words{"profile.enabled=true"});
  CHECK(run.tensors(3) == lab.train("plain", job).tensors(3));
  check_mentions(read_file(run.folder() / "profile.txt"), {"rank 0,", "rank 3,", "\nexchange "});
  check_mentions(run.log, {"wrote " + config::quote_path(run.folder() / "profile.txt")});
}

TEST_CASE("a layout that cannot work is refused, with those that can") {
  const Lab lab(Family::Llama);
  const Words plan = lab.job + Words{"mode=plan", "plan.world_size=8"};
  const std::string choices =
      "\n  parallel.tensor=2 parallel.pipeline=4\n  parallel.tensor=4 parallel.pipeline=1\n"
      "  parallel.tensor=4 parallel.pipeline=2\n";
  lab.space.refuses(plan + Words{"parallel.tensor=8"}, {"12 key and value heads", choices});
  lab.space.refuses(plan + Words{"parallel.pipeline=8"}, {"5 layers", choices});
  lab.space.refuses(plan + Words{"parallel.tensor=3"}, {"multiple of 3 ranks", choices});
  lab.space.refuses(lab.job + Words{"launcher.nproc=3", "parallel.pipeline=2", "run.dir=run"},
                    {"multiple of 2 ranks", "parallel.tensor=3 parallel.pipeline=1"});
  CHECK(!std::filesystem::exists(lab.space / "run"));
}

}  // namespace
}  // namespace trainer::testing
