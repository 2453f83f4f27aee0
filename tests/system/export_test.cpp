#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

config::Node export_to(const Workspace& space, const std::string& folder, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=export", setting("export.dir", folder)});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return config::parse_json(read_file(space / folder / "config.json"), "config.json");
}

double loss_of(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=eval", "launcher.nproc=1"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return config::parse_json(finished.out, "stdout").find("loss")->number();
}

void add_to_config(const Workspace& space, const TinyModel& model, const std::string& entries) {
  const fs::path path = model.folder / "config.json";
  space.write(path, "{" + entries + "," + read_file(path).substr(1));
}

TEST_CASE("an exported run loads as the same model, and keeps the original's other keys") {
  for (const Family family : kFamilies) {
    const Workspace space;
    const TinyModel model(space, family);
    add_to_config(space, model, R"("eos_token_id": [7, 8], "notes": {"a.b": "${c}"})");
    space.train("run",
                model.finetune + Words{"launcher.nproc=2", "train.stop_at_step=3",
                                       "fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2"});
    fs::remove(model.folder / "config.json");
    const Run run = space.train("run", {"conf=run/config.yaml"});

    const config::Node config = export_to(space, "out", {"conf=run/config.yaml", "device=cuda"});
    CHECK(config.find("eos_token_id")->text() == "[7, 8]");
    CHECK(config.child("notes")->child("a.b")->text() == "${c}");
    const Words back = model.finetune + Words{"model.pretrained=out"};
    CHECK(space.train("back", back + Words{"train.steps=1", "optim.lr=0"}).tensors(1, "model/") ==
          run.tensors(6, "model/"));
    const double loss = loss_of(space, model.finetune + Words{"model.pretrained=run"});
    CHECK(loss_of(space, back) == loss);

    for (const std::string type : {"bfloat16", "float16"}) {
      CHECK(export_to(space, type, back + Words{"export.dtype=" + type}).find("dtype")->text() ==
            type);
      const double rounded = loss_of(space, back + Words{"model.pretrained=" + type});
      CHECK(rounded != loss);
      CHECK(rounded == doctest::Approx(loss).epsilon(2e-3));
    }
  }
}

TEST_CASE("generation settings and a chat template reach the export through any number of runs") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const std::map<std::string, std::string> files{
      {"generation_config.json", R"({"top_k": 7})"},
      {"chat_template.jinja", "{{ messages }}\r\n${x} \u00e9"}};
  for (const auto& [name, text] : files) space.write(model.folder / name, text);
  export_to(space, "direct", model.finetune);
  export_to(space, "retokenized", model.finetune + Words{"data.tokenizer=bytes"});
  space.train("first", model.finetune + Words{"train.stop_at_step=1", "launcher.nproc=2"});
  for (const auto& file : files) fs::remove(model.folder / file.first);
  space.train("first", model.finetune);
  space.train("second", model.finetune + Words{"model.pretrained=first"});
  export_to(space, "out", {"conf=second/config.yaml"});
  for (const auto& [name, text] : files) {
    CHECK(read_file(space / "direct" / name) == text);
    CHECK(read_file(space / "out" / name) == text);
    CHECK(!fs::exists(space / "retokenized" / name));
  }
}

TEST_CASE("RoPE is exported in both spellings, and either one alone gives the same model") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const double loss = loss_of(space, model.finetune);
  CHECK(loss_of(space, model.finetune + Words{"model.rope_theta=10000"}) != loss);
  export_to(space, "out", model.finetune);
  const std::string both = read_file(space / "out/config.json");
  for (const Words& hidden :
       {Words{"\n  \"rope_parameters"}, Words{"\n  \"rope_scaling", "\n  \"rope_theta"}}) {
    std::string text = both;
    for (const std::string& key : hidden) text.insert(text.find(key) + key.size(), "_hidden");
    space.write("out/config.json", text);
    CHECK(loss_of(space, model.finetune + Words{"model.pretrained=out"}) == loss);
  }
}

TEST_CASE("a GPT-2 without biases is exported with zeros for them") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  space.train("run", model.from_scratch + Words{"model.bias=false"});
  const config::Node config = export_to(space, "out", {"conf=run/config.yaml"});
  CHECK(!config.find("bias"));
  CHECK(config.find("eos_token_id")->is_null());
  CHECK(loss_of(space, model.finetune + Words{"model.pretrained=out"}) ==
        doctest::Approx(loss_of(space, {"conf=run/config.yaml"})).epsilon(1e-6));
}

TEST_CASE("a Qwen2 has biases on its queries, keys and values") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  Words job = model.from_scratch + Words{"model.recipe=qwen2"};
  std::erase(job, "model.attention_bias=true");
  const auto tensors = space.train("run", job).tensors(6, "model/");
  CHECK(tensors.contains("model/model.layers.1.self_attn.k_proj.bias"));
  CHECK(!tensors.contains("model/model.layers.1.self_attn.o_proj.bias"));
  CHECK(export_to(space, "out", {"conf=run/config.yaml"}).find("architectures.0")->text() ==
        "Qwen2ForCausalLM");
  const Words back = model.finetune + Words{"model.pretrained=out"};
  CHECK(loss_of(space, back) == loss_of(space, {"conf=run/config.yaml"}));
}

TEST_CASE("an export appears whole or not at all, and replaces nothing") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  const Words job = model.finetune + Words{"mode=export"};
  space.refuses(job, {"export.dir"});
  space.write("mine/notes.txt", "mine");
  for (const std::string taken : {"mine", "mine/notes.txt", "gpt2", "mine/notes.txt/below"})
    space.refuses(job + Words{"export.dir=" + taken}, {"export.dir", "choose another"});
  CHECK(read_file(space / "mine/notes.txt") == "mine");

  fs::create_directories(space / "above/out");
  const Words limited = Words{"prlimit", "--fsize=20000", trainer_program()} + job;
  CHECK(Child(limited + Words{"export.dir=above/out"}, space.path()).wait().code == 1);
  CHECK(fs::is_empty(space / "above/out"));
  CHECK(!fs::exists(space / "above/.out.draft"));

  space.write("above/.out.draft/model.safetensors", "left by a killed export");
  space.write("above/.out.draft/tokenizer.json", "of another model");
  export_to(space, "above/out", job);
  CHECK(std::distance(fs::recursive_directory_iterator(space / "above"), {}) == 3);
  CHECK(loss_of(space, job + Words{"model.pretrained=above/out"}) == loss_of(space, job));
}

}  // namespace
}  // namespace trainer::testing
