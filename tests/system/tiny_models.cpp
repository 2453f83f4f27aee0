#include "tests/system/tiny_models.h"

#include <random>

#include "framework/config/yaml.h"
#include "framework/tensor/shape.h"

namespace trainer::testing {
namespace {

using Tensors = std::vector<std::pair<std::string, Shape>>;

constexpr int64_t kVocabulary = 101;

constexpr const char* kGpt2Config =
    R"({"model_type": "gpt2", "vocab_size": 101, "n_embd": 32, "n_layer": 2,
  "n_head": 2, "n_positions": 32, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0})";

constexpr const char* kLlamaConfig =
    R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 32,
  "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
  "head_dim": 16, "max_position_embeddings": 64, "attention_bias": true,
  "pad_token_id": 3, "rope_theta": 500.0,
  "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
                   "original_max_position_embeddings": 32}})";

Tensors gpt2_tensors() {
  Tensors all{{"wte.weight", {kVocabulary, 32}}, {"wpe.weight", {32, 32}}};
  const auto layer = [&](const std::string& name, const Shape& shape) {
    all.emplace_back(name + ".weight", shape);
    all.emplace_back(name + ".bias", Shape{shape.back()});
  };
  for (const std::string block : {"h.0.", "h.1."}) {
    layer(block + "ln_1", {32});
    layer(block + "attn.c_attn", {32, 96});
    layer(block + "attn.c_proj", {32, 32});
    layer(block + "ln_2", {32});
    layer(block + "mlp.c_fc", {32, 128});
    layer(block + "mlp.c_proj", {128, 32});
    all.emplace_back(block + "attn.bias", Shape{1, 1, 32, 32});
  }
  layer("ln_f", {32});
  return all;
}

Tensors llama_tensors() {
  Tensors all{{"model.embed_tokens.weight", {kVocabulary, 32}},
              {"model.norm.weight", {32}},
              {"lm_head.weight", {kVocabulary, 32}}};
  for (const std::string block : {"model.layers.0.", "model.layers.1."}) {
    for (const auto& [name, shape] : Tensors{{"self_attn.q_proj", {64, 32}},
                                             {"self_attn.k_proj", {32, 32}},
                                             {"self_attn.v_proj", {32, 32}},
                                             {"self_attn.o_proj", {32, 64}},
                                             {"mlp.gate_proj", {80, 32}},
                                             {"mlp.up_proj", {80, 32}},
                                             {"mlp.down_proj", {32, 80}},
                                             {"input_layernorm", {32}},
                                             {"post_attention_layernorm", {32}}}) {
      all.emplace_back(block + name + ".weight", shape);
      if (name.starts_with("self_attn")) all.emplace_back(block + name + ".bias", Shape{shape[0]});
    }
  }
  return all;
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace

TinyModel::TinyModel(const Workspace& space, Family family)
    : TinyModel(space,
                family == Family::Gpt2
                    ? Description{"gpt2", kGpt2Config, gpt2_tensors(), 1, "model/transformer."}
                    : Description{"llama", kLlamaConfig, llama_tensors(), 2, "model/"}) {}

TinyModel::TinyModel(const Workspace& space, const Description& description)
    : folder(space / description.name) {
  const bool gpt2 = description.name == "gpt2";
  std::mt19937 random(description.seed);
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string payload;
  for (const auto& [name, shape] : description.tensors) {
    const float mean = shape.size() == 1 && name.ends_with("weight") ? 1 : 0;
    std::vector<float> values(count_of(shape));
    for (float& value : values) value = mean + static_cast<float>(random() % 2049) / 4096 - 0.25F;
    header +=
        fmt::format(R"(, "{}": {{"dtype": "F32", "shape": {}, "data_offsets": [{}, {}]}})", name,
                    to_string(shape), payload.size(), payload.size() + 4 * values.size());
    payload += bytes_of(values);
    if (shape.size() <= 2) weights[description.prefix + name] = values;
  }
  header += "}";
  space.write(folder / "model.safetensors",
              bytes_of(std::vector<uint64_t>{header.size()}) + header + payload);
  space.write(folder / "config.json", description.config);
  std::vector<uint16_t> tokens(40 * 24 + 1);
  for (uint16_t& token : tokens)
    token = static_cast<uint16_t>(random() % 12 == 0 ? random() % kVocabulary : random() % 9);
  space.write(folder / "tokens.bin", bytes_of(tokens));

  const Words job{"conf=finetune",      "device=cpu",
                  "launcher.threads=1", setting("data.path", folder / "tokens.bin"),
                  "data.seq_len=24",    "data.shuffle=false",
                  "train.steps=6",      "train.global_batch_size=6",
                  "optim.lr=1e-3",      "optim.schedule=constant"};
  finetune = job + Words{setting("model.pretrained", folder)};
  from_scratch = job + Words{"model.pretrained=null"};
  for (const auto& [key, value] :
       config::leaves(config::parse_json(description.config, "config"))) {
    from_scratch.push_back(
        fmt::format("model.{}={}", key == "model_type" ? "recipe" : key, value.text()));
  }
  dropout = gpt2 ? Words{"model.embd_pdrop=0.1", "model.attn_pdrop=0.1", "model.resid_pdrop=0.1"}
                 : Words{"model.attention_dropout=0.1"};
}

RecordedModel::RecordedModel(const Workspace& space, const std::string& family)
    : RecordedModel(space, family,
                    config::parse_json(read_file(fmt::format("{}/tests/system/families/{}.json",
                                                             TRAINER_SOURCE_DIR, family)),
                                       family)) {}

RecordedModel::RecordedModel(const Workspace& space, const std::string& family, config::Node record)
    : TinyModel(space, describe(family, record)), record_(std::move(record)) {
  finetune = finetune + Words{"train.steps=10", "train.global_batch_size=4"};
  for (const double id : expected("continuation")) continuation += static_cast<char>(id);
  generate = finetune + Words{"mode=generate", "data.tokenizer=bytes", "generate.temperature=0",
                              "generate.prompt=" + record_.find("prompt")->text(),
                              setting("generate.max_new_tokens", std::ssize(continuation))};
}

TinyModel::Description RecordedModel::describe(const std::string& family,
                                               const config::Node& record) {
  Tensors tensors;
  for (const config::Node& tensor : record.find("tensors")->items()) {
    Shape& shape = tensors.emplace_back(tensor.items()[0].text(), Shape{}).second;
    for (const config::Node& extent : tensor.items()[1].items()) shape.push_back(extent.integer());
  }
  return {family, record.find("config")->text(), tensors,
          static_cast<unsigned>(record.find("seed")->integer()), "model/"};
}

std::vector<double> RecordedModel::expected(const std::string& key) const {
  std::vector<double> values;
  for (const config::Node& value : record_.find(key)->items()) values.push_back(value.number());
  return values;
}

void RecordedModel::check_training(const Run& run) const {
  CHECK(worst_difference(run.metric("loss"), expected("loss")) < 5e-6);
  CHECK(worst_difference(run.metric("grad_norm"), expected("grad_norm")) < 5e-5);
  if (record_.find("aux_loss"))
    CHECK(worst_difference(run.metric("aux_loss"), expected("aux_loss")) < 5e-6);
}

Words precision(const std::string& name) {
  return {name == "fp32" ? "train.precision=fp32" : "train.precision=bf16",
          name == "fp8" ? "fp8.enabled=true" : "fp8.enabled=false"};
}

}  // namespace trainer::testing
