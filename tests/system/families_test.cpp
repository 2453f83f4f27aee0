// Each family against what Transformers made of the same weights.

#include <cmath>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

double loss_of(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=eval"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return config::parse_json(finished.out, "stdout").find("loss")->number();
}

/// A model whose config.json is changed, each time from the original.
struct Edited {
  explicit Edited(const std::string& family) : model(space, family) {}

  const Words& with(const std::string& from, const std::string& to) const {
    REQUIRE(original.find(from) != std::string::npos);
    space.write(model.folder / "config.json",
                std::string(original).replace(original.find(from), from.size(), to));
    return model.finetune;
  }
  const Words& adding(const std::string& entries) const { return with("{", "{" + entries + ", "); }

  Workspace space;
  RecordedModel model;
  std::string original = read_file(model.folder / "config.json");
};

TEST_CASE("every family trains as in Transformers, and its export is the same model") {
  for (const std::string family : kRecordedFamilies) {
    INFO(family);
    const Workspace space;
    const RecordedModel model(space, family);
    model.check_training(space.train("run", model.finetune));
    REQUIRE(space.run({"conf=run/config.yaml", "mode=export", "export.dir=out"}).code == 0);
    CHECK(loss_of(space, model.finetune + Words{"model.pretrained=out"}) ==
          loss_of(space, {"conf=run/config.yaml"}));
  }
}

TEST_CASE("every family trains as in Transformers when ranks divide its layers") {
  for (const std::string family : kRecordedFamilies) {
    const Workspace space;
    const RecordedModel model(space, family);
    std::vector<Words> layouts{{"launcher.nproc=2", "parallel.tensor=2"}};
    if (family == "qwen3" || long_run()) {
      layouts.push_back({"launcher.nproc=4", "parallel.tensor=2", "train.recompute=full"});
      layouts.push_back({"launcher.nproc=4", "parallel.tensor=2", "parallel.sequence=true",
                         "parallel.pipeline=2", "train.micro_batch_size=1"});
    }
    for (size_t i = 0; i < layouts.size(); ++i) {
      INFO(family, ", layout ", i);
      model.check_training(space.train(std::to_string(i), model.finetune + layouts[i]));
    }
  }
}

TEST_CASE("a tied head and embedding are one tensor after sharded steps and a resume") {
  const Workspace space;
  const RecordedModel model(space, "smollm2");
  space.train("run", model.finetune + Words{"launcher.nproc=3", "train.stop_at_step=5"});
  const Run run = space.train("run", model.finetune + Words{"launcher.nproc=2"});
  model.check_training(run);
  const auto tensors = run.tensors(10, "model/");
  CHECK(!tensors.contains("model/lm_head.weight"));
  const std::vector<double> row = model.expected("first_embedding");
  for (size_t i = 0; i < row.size(); ++i)
    CHECK(std::fabs(tensors.at("model/model.embed_tokens.weight")[i] - row[i]) < 1e-5);
}

TEST_CASE("in bf16, every way of loading gives two ranks the loss of one") {
  const Workspace space;
  const RecordedModel model(space, "llama3");
  const Words job = model.finetune + precision("bf16") + Words{"train.micro_batch_size=2"};
  const double alone = loss_of(space, job);
  for (const Words& loading :
       {Words{}, Words{"fsdp.sync_module_states=false"}, Words{"fsdp.ram_efficient_loading=false"},
        Words{"fsdp.sync_module_states=false", "fsdp.ram_efficient_loading=false"}}) {
    CHECK(loss_of(space, job + loading + Words{"launcher.nproc=2"}) ==
          doctest::Approx(alone).epsilon(1e-9));
  }
}

TEST_CASE("a rank's resident memory falls as ranks are added") {
  const Workspace space;
  const Words job = TinyModel(space, Family::Llama).from_scratch +
                    Words{"model.vocab_size=2000000", "train.steps=0"};
  constexpr int64_t kModelBytes = int64_t{2} * 2000000 * 32 * 4;
  int64_t before = 2 * kModelBytes;
  for (const int ranks : {1, 2, 4}) {
    const Run run =
        space.train(std::to_string(ranks), job + Words{setting("launcher.nproc", ranks)});
    int64_t most = 0;
    for (int rank = 0; rank < ranks; ++rank)
      most = std::max(most, run.summary(fmt::format("ranks.{}.peak_rss_bytes", rank)).integer());
    CHECK(most < before - kModelBytes / ranks / 2);
    before = most;
  }
}

TEST_CASE("a window is read as Transformers reads it") {
  const Edited mistral("mistral");
  const double whole = loss_of(mistral.space, mistral.with(": 7", ": null"));
  CHECK(loss_of(mistral.space, mistral.with(": 7", ": 24")) == whole);
  CHECK(loss_of(mistral.space, mistral.with(": 7", ": 23")) != whole);
  const Run run = mistral.space.train("run", mistral.with(R"(, "sliding_window": 7)", ""));
  check_mentions(read_file(run.folder() / "config.yaml"), {"sliding_window: 4096"});

  const Edited qwen("qwen2");
  const double unused = loss_of(qwen.space, qwen.with("true", "false"));
  CHECK(loss_of(qwen.space, qwen.adding(R"("layer_types": null)")) != unused);
  CHECK(loss_of(qwen.space,
                qwen.adding(R"("layer_types": ["full_attention", "full_attention"])")) == unused);
}

TEST_CASE("the keys of a window may not contradict config.json") {
  const Edited qwen("qwen2");
  qwen.space.refuses(qwen.model.finetune + Words{"model.sliding_window=4096"},
                     {"model.sliding_window is 4096"});
  qwen.space.refuses(qwen.with("true", "false") + Words{"model.use_sliding_window=true"},
                     {"use_sliding_window"});
}

TEST_CASE("other spellings of config.json give the same model") {
  const Edited gpt2("gpt2");
  const double four_heads = loss_of(gpt2.space, gpt2.model.finetune);
  CHECK(loss_of(gpt2.space, gpt2.with("n_head", "num_attention_heads")) == four_heads);

  const Edited llama("llama3");
  const double scaled = loss_of(llama.space, llama.model.finetune);
  const std::string modern = R"("rope_parameters": {"rope_type": "llama3", "rope_theta": 500000.0)";
  CHECK(loss_of(llama.space,
                llama.with(modern, R"("rope_theta": 500000, "rope_scaling": {"type": "llama3")")) ==
        scaled);
  const std::string original = R"(, "original_max_position_embeddings": 16})";
  CHECK(loss_of(llama.space,
                llama.with(original, R"(}, "original_max_position_embeddings": 16)")) == scaled);
  const double context = loss_of(llama.space, llama.with(": 16}", ": 32}"));
  CHECK(loss_of(llama.space, llama.with(original, "}")) == context);
}

TEST_CASE("each layer type's RoPE has an old and a new spelling") {
  const Edited gemma("gemma3");
  const std::string old =
      R"("rope_local_base_freq": 100, "rope_scaling": {"rope_type": "linear", "factor": 8.0})";
  const std::string nested = R"("rope_parameters": {"sliding_attention": {"rope_theta": 100},
      "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}})";
  const double scaled = loss_of(gemma.space, gemma.model.finetune);
  CHECK(loss_of(gemma.space, gemma.with(old, nested)) == scaled);
  gemma.space.refuses(gemma.with(old, R"("rope_parameters": {"rope_theta": 9})"),
                      {"rope_parameters", "rope_theta", "full_attention"});
  gemma.space.refuses(
      gemma.with(old, R"("rope_parameters": {"sliding_attention": {"rope_type": "yarn"}})"),
      {"sliding_attention.rope_type", "yarn"});
}

TEST_CASE("YaRN can be turned on, and stretches the pretrained model's context") {
  const Edited qwen("qwen2");
  const double overridden =
      loss_of(qwen.space, qwen.model.finetune + Words{"model.rope_scaling.rope_type=yarn",
                                                      "model.rope_scaling.factor=4",
                                                      "model.max_position_embeddings=128"});
  CHECK(loss_of(qwen.space, qwen.adding(R"("rope_scaling": {"type": "yarn", "factor": 4.0,
      "original_max_position_embeddings": 32, "beta_fast": null})")) == overridden);
  CHECK(loss_of(qwen.space, qwen.adding(R"("rope_scaling": {"type": "yarn", "factor": 4.0,
      "mscale": 0.7, "mscale_all_dim": 0.7})")) ==
        loss_of(qwen.space,
                qwen.adding(
                    R"("rope_scaling": {"type": "yarn", "factor": 4.0, "attention_factor": 1})")));
}

TEST_CASE("another type of RoPE scaling does not take the pretrained model's factor, or 1") {
  const Edited qwen("qwen2");
  const Words yarn{"model.rope_scaling.rope_type=yarn"};
  const double unscaled = loss_of(qwen.space, qwen.model.finetune);
  qwen.space.refuses(qwen.model.finetune + yarn, {"model.rope_scaling.factor"});
  qwen.space.refuses({"conf=llama3_8b", "mode=plan", yarn.front()}, {"model.rope_scaling.factor"});
  const Words linear = qwen.adding(R"("rope_scaling": {"type": "linear", "factor": 4.0})");
  qwen.space.refuses(linear + yarn, {"model.rope_scaling.factor"});
  CHECK(loss_of(qwen.space, linear + Words{"model.rope_scaling.rope_type=linear"}) != unscaled);
  CHECK(loss_of(qwen.space, linear + Words{"model.rope_scaling.rope_type=default"}) == unscaled);
}

TEST_CASE("Phi-3's LongRoPE is read and written as both versions of Transformers have it") {
  const Edited phi("phi3");
  const double loss = loss_of(phi.space, phi.model.finetune);
  CHECK(loss_of(phi.space, phi.model.finetune + Words{"model.max_position_embeddings=24"}) == loss);
  CHECK(loss_of(phi.space, phi.with("longrope", "su")) == loss);
  REQUIRE(phi.space.run(phi.model.finetune + Words{"mode=export", "export.dir=out"}).code == 0);
  const config::Node config = config::parse_json(read_file(phi.space / "out/config.json"), "out");
  CHECK(config.find("rope_scaling")->entries().size() == 3);
  CHECK(config.find("original_max_position_embeddings")->integer() == 16);

  phi.space.refuses(phi.model.finetune +
                        Words{"model.rope_scaling.rope_type=yarn", "model.rope_scaling.factor=2"},
                    {"rope_type", "longrope"});
  phi.space.refuses(phi.with("[3, 5, 9]", "[3, 5]"), {"long_factor has 2", "3 pairs"});
  phi.space.refuses(phi.with("short_factor", "other"), {"rope_scaling.short_factor"});
  phi.space.refuses(phi.with("0.75", "0.4"), {"partial_rotary_factor"});
}

TEST_CASE("a RoPE factor that config.json lacks must come from the config") {
  const Edited llama("llama3");
  const double scaled = loss_of(llama.space, llama.model.finetune);
  const Words job = llama.with(R"("factor": 8.0,)", "");
  llama.space.refuses(job,
                      {"config.json has no rope_scaling.factor", "model.rope_scaling.factor="});
  CHECK(loss_of(llama.space, job + Words{"model.rope_scaling.factor=8"}) == scaled);
}

TEST_CASE("a setting that is not implemented is refused by name") {
  const Edited llama("llama3");
  llama.space.refuses(llama.adding(R"("is_causal": false)"), {"is_causal", "config.json"});
  llama.space.refuses(llama.adding(R"("quantization_config": {"quant_method": "awq"})"),
                      {"quantization_config"});
  llama.space.refuses(llama.adding(R"("partial_rotary_factor": 0.5)"), {"partial_rotary_factor"});
  llama.space.refuses(llama.adding(R"("rope_scaling": {"full_attention": {"rope_theta": 9}})"),
                      {"RoPE", "full_attention"});

  const Edited mistral("mistral");
  mistral.space.refuses(mistral.adding(R"("layer_types": ["full_attention"])"), {"layer_types"});
  mistral.space.refuses(mistral.with(": 7", ": 0"), {"sliding_window"});

  const Edited gemma("gemma3");
  gemma.space.refuses(gemma.with("null", "30.0"), {"final_logit_softcapping"});
  gemma.space.refuses(gemma.adding(R"("attn_logit_softcapping": 50.0)"),
                      {"attn_logit_softcapping"});
  gemma.space.refuses(gemma.adding(R"("use_bidirectional_attention": true)"),
                      {"use_bidirectional_attention"});
  gemma.space.refuses(gemma.adding(R"("hidden_activation": "gelu")"), {"hidden_activation"});

  const Edited mixtral("mixtral");
  const Words jittered = mixtral.with(R"(noise": 0.0)", R"(noise": 0.01)");
  mixtral.space.refuses(jittered, {"model.router_jitter_noise=0"});
  mixtral.space.train("run", jittered + Words{"model.router_jitter_noise=0", "train.steps=1"});

  const Edited smol("smollm3");
  smol.space.refuses(smol.adding(R"("no_rope_layers": [1])"),
                     {"no_rope_layers", "num_hidden_layers"});

  const Edited qwen("qwen3");
  qwen.space.refuses(qwen.with("full_attention", "linear_attention"),
                     {"layer_types.1", "linear_attention"});
  qwen.space.refuses(qwen.with(R"(, "full_attention")", ""), {"layer_types", "num_hidden_layers"});
  qwen.space.refuses(qwen.with(": 13", ": null"), {"layer_types.0", "sliding_window"});
  qwen.space.refuses(qwen.with("qwen3", "llama"), {"q_proj"});
}

}  // namespace
}  // namespace trainer::testing
