// What is particular to a family, with the trainer's other features and in other kinds of folder.

#include <cstring>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

using nlohmann::json;

const Words kTensor{"launcher.nproc=2", "parallel.tensor=2", "parallel.sequence=true"};

/// The default ones have between them every kind of layer that Llama lacks.
std::vector<std::string> families() {
  if (!long_run()) return {"gemma3", "phi3", "olmo3"};
  return {"gemma3", "phi3", "olmo2", "olmo3", "smollm3", "mixtral", "olmoe", "yarn", "longrope"};
}

double loss_of(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=eval"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return config::parse_json(finished.out, "stdout").find("loss")->number();
}

/// A safetensors file, whose tensors can be renamed or regrouped.
struct WeightFile {
  explicit WeightFile(const std::filesystem::path& path) : data(read_file(path)) {
    uint64_t size = 0;
    std::memcpy(&size, data.data(), sizeof(size));
    header = json::parse(data.substr(sizeof(size), size));
    header.erase("__metadata__");
    data.erase(0, sizeof(size) + size);
  }

  std::string with(const json& tensors) const {
    const std::string text = tensors.dump();
    const uint64_t size = text.size();
    return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text + data;
  }

  std::string data;
  json header;
};

TEST_CASE("a family follows Transformers with stages, context ranks and recomputation") {
  for (const std::string& family : families()) {
    const Workspace space;
    const RecordedModel model(space, family);
    int runs = 0;
    for (const Words& layout : {kTensor + Words{"train.recompute=selective"},
                                Words{"launcher.nproc=4", "parallel.pipeline=2",
                                      "parallel.context=2", "train.recompute=full"}}) {
      INFO(fmt::format("{} {}", family, fmt::join(layout, " ")));
      model.check_training(space.train(std::to_string(++runs), model.finetune + layout));
    }
  }
}

TEST_CASE("every mixture of experts follows Transformers when ranks divide its experts") {
  for (const std::string family : {"qwen3_moe_mixed", "mixtral", "olmoe"}) {
    const Workspace space;
    const RecordedModel model(space, family);
    for (const int ranks : {2, 4}) {
      INFO(family, " on ", ranks);
      model.check_training(space.train(
          std::to_string(ranks),
          model.finetune + Words{setting("launcher.nproc", ranks), "parallel.expert=2"}));
    }
  }
}

TEST_CASE("with LongRoPE, a record's own length chooses its frequencies in any packing") {
  const Workspace space;
  const ChatModel model(space, "phi3");
  int runs = 0;
  for (const Words& layout : {Words{"train.micro_batch_size=4"}, Words{"train.micro_batch_size=1"},
                              Words{"launcher.nproc=3", "parallel.context=3"}}) {
    INFO(fmt::format("{}", fmt::join(layout, " ")));
    model.check_curves(space.train(std::to_string(++runs), model.chats + layout), "chats");
  }
  // Only the first of these two samples is long, and context ranks pack what one rank pads.
  space.write("val.bin", read_file(model.folder / "tokens.bin").substr(0, size_t{2} * (24 + 11)));
  const Words validation = model.finetune + Words{"data.val_path=val.bin"};
  CHECK(loss_of(space, validation + Words{"launcher.nproc=2", "parallel.context=2"}) ==
        doctest::Approx(loss_of(space, validation)).epsilon(1e-6));
}

TEST_CASE("LoRA, Muon and FP8 train a family alike on one rank and on two, as planned") {
  for (const std::string& family : families()) {
    const Workspace space;
    const RecordedModel model(space, family);
    const Words job = model.finetune + Words{"train.steps=3"};
    const Words lora{"lora.rank=2", "optim.lr=1e-2"};
    const Words fp8 = precision("fp8") + Words{"fp8.exclude=['lm_head','*.experts.*']"};
    for (const auto& [name, feature, tolerance] : {std::tuple{std::string("lora"), lora, 1e-5},
                                                   {"muon", {"optim.name=muon"}, 1e-4},
                                                   {"fp8", fp8, 3e-2}}) {
      INFO(family, " with ", name);
      CHECK(worst_difference(space.train(name + "2", job + feature + kTensor).metric("loss"),
                             space.train(name, job + feature).metric("loss")) < tolerance);
    }
    REQUIRE(space.run({"conf=lora2/config.yaml", "mode=export", "export.dir=out"}).code == 0);
    CHECK(loss_of(space, job + Words{"model.pretrained=out"}) ==
          doctest::Approx(loss_of(space, {"conf=lora/config.yaml"})).epsilon(1e-5));
    if (family == "olmo3" || long_run()) check_within_plan(space, job + kTensor);
  }
}

TEST_CASE("Phi-3's adapters have the names of its fused layers") {
  const Workspace space;
  const RecordedModel model(space, "phi3");
  const Words job = model.finetune + Words{"lora.rank=2", "train.steps=1"};
  space.refuses(job + Words{"lora.targets=q_proj"}, {"q_proj", "qkv_proj", "gate_up_proj"});
  const auto tensors = space.train("run", job + Words{"lora.targets=qkv_proj"}).tensors(1);
  CHECK(tensors.at("model/model.layers.1.self_attn.qkv_proj.lora_B.weight").size() == 64 * 2);
}

TEST_CASE("an adapter of experts is exported as PEFT takes it, and is the same model") {
  const Workspace space;
  const RecordedModel model(space, "mixtral");
  const Words job = model.finetune + Words{"lora.rank=2", "train.steps=2", "optim.lr=1e-2"};
  const Words export_adapter{"mode=export", "export.lora=adapter", "export.dir=peft"};
  space.train("whole", job + Words{"lora.modules_to_save=w2"});
  space.refuses(Words{"conf=whole/config.yaml"} + export_adapter,
                {"lora.modules_to_save", "export.lora=merged"});

  space.train("run", job + Words{"lora.targets=w1", "lora.modules_to_save=gate"});
  REQUIRE(space.run(Words{"conf=run/config.yaml"} + export_adapter).code == 0);
  CHECK(json::parse(read_file(space / "peft/adapter_config.json")).at("target_modules") ==
        json{"w1", "w2", "w3"});
  const json tensors = WeightFile(space / "peft/adapter_model.safetensors").header;
  CHECK(tensors.contains(
      "base_model.model.model.layers.1.block_sparse_moe.experts.3.w3.lora_B.weight"));
  CHECK(tensors.contains("base_model.model.model.layers.1.mlp.gate.weight"));
  CHECK(loss_of(space, model.finetune + Words{"model.pretrained=peft"}) ==
        doctest::Approx(loss_of(space, {"conf=run/config.yaml"})).epsilon(1e-6));
}

TEST_CASE("the text model of a multimodal Gemma 3 trains, and is exported alone") {
  const Workspace space;
  const RecordedModel model(space, "gemma3");
  const double loss = loss_of(space, model.finetune);
  const json text = json::parse(read_file(model.folder / "config.json"));
  space.write(
      model.folder / "config.json",
      json{{"model_type", "gemma3"}, {"text_config", text}, {"vision_config", {{"patch_size", 14}}}}
          .dump());
  WeightFile file(model.folder / "model.safetensors");
  const json vision{
      {"dtype", "F32"}, {"shape", {1}}, {"data_offsets", {file.data.size(), file.data.size() + 4}}};
  file.data.append(4, '\0');
  for (const auto& [prefix, other] :
       {std::pair{"language_model.model.", "vision_tower.weight"},
        {"model.language_model.", "model.multi_modal_projector.weight"}}) {
    json tensors{{other, vision}};
    for (const auto& item : file.header.items())
      tensors[prefix + item.key().substr(std::strlen("model."))] = item.value();
    space.write(model.folder / "model.safetensors", file.with(tensors));
    CHECK(loss_of(space, model.finetune) == loss);
  }

  space.train("grown", model.finetune + Words{"model.vocab_size=104", "train.steps=1"});
  REQUIRE(space.run({"conf=grown/config.yaml", "mode=export", "export.dir=out"}).code == 0);
  const json exported = json::parse(read_file(space / "out/config.json"));
  CHECK(exported.at("model_type") == "gemma3_text");
  CHECK(exported.at("vocab_size") == 104);
  CHECK(!exported.contains("vision_config"));
  CHECK(loss_of(space, model.finetune + Words{"model.pretrained=out"}) ==
        loss_of(space, {"conf=grown/config.yaml"}));

  // An adapter is for the multimodal model, which it names as its base.
  space.train("lora", model.finetune + Words{"lora.rank=2", "train.steps=2"});
  REQUIRE(
      space.run({"conf=lora/config.yaml", "mode=export", "export.lora=adapter", "export.dir=peft"})
          .code == 0);
  CHECK(WeightFile(space / "peft/adapter_model.safetensors")
            .header.contains(
                "base_model.model.model.language_model.layers.0.mlp.up_proj.lora_A.weight"));
  CHECK(loss_of(space, model.finetune + Words{"model.pretrained=peft"}) ==
        loss_of(space, {"conf=lora/config.yaml"}));
}

TEST_CASE("experts may be stacked, as Transformers 5 has them in memory") {
  const Workspace space;
  const RecordedModel model(space, "mixtral");
  const double loss = loss_of(space, model.finetune);
  const WeightFile file(model.folder / "model.safetensors");
  json tensors;
  for (const auto& item : file.header.items()) {
    if (item.key().find("block_sparse_moe") == std::string::npos)
      tensors[item.key()] = item.value();
  }
  // The recorded tensors lie in the order of the stacks.
  for (const std::string block : {"model.layers.0.", "model.layers.1."}) {
    const auto stored = [&](const char* name) {
      return file.header.at(fmt::format("{}block_sparse_moe.{}.weight", block, name));
    };
    const auto stack = [&](const char* first, const char* last, const json& shape) {
      return json{
          {"dtype", "F32"},
          {"shape", shape},
          {"data_offsets", {stored(first)["data_offsets"][0], stored(last)["data_offsets"][1]}}};
    };
    tensors[block + "mlp.gate.weight"] = stored("gate");
    tensors[block + "mlp.experts.gate_up_proj"] =
        stack("experts.0.w1", "experts.3.w3", {4, 96, 32});
    tensors[block + "mlp.experts.down_proj"] = stack("experts.0.w2", "experts.3.w2", {4, 32, 48});
  }
  space.write(model.folder / "model.safetensors", file.with(tensors));
  CHECK(loss_of(space, model.finetune + kTensor) == doctest::Approx(loss).epsilon(1e-6));

  tensors["model.layers.1.mlp.experts.down_proj"]["shape"] = {2, 64, 48};
  space.write(model.folder / "model.safetensors", file.with(tensors));
  space.refuses(model.finetune, {"layers.1", "down_proj", "4 experts"});
}

}  // namespace
}  // namespace trainer::testing
