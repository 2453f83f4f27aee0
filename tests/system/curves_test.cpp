// Each shipped config, shrunk, against its stored loss curve. tools/refresh-curves rewrites them.

#include <fstream>
#include <iterator>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

// Instruction sets differ by about 1e-7 on these curves.
constexpr double kTolerance = 2e-5;

TEST_CASE("every shipped config follows its stored loss curve") {
  const fs::path source = TRAINER_SOURCE_DIR;
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const ChatModel chat(space, "llama3");
  const Words text{setting("data.path", source / "conf/quickstart.txt")};
  const Words large =
      text + Words{"data.tokenizer=bytes", "model.vocab_size=256", "optim.warmup_steps=4"};
  const Words llama = large + Words{"model.hidden_size=64", "model.intermediate_size=96",
                                    "model.num_hidden_layers=2", "model.head_dim=4"};
  const std::map<std::string, Words> shrunk{
      {"quickstart", {"generate.after_training=false", "data.val_fraction=0.01"}},
      {"shakespeare_char", text + Words{"optim.warmup_steps=4", "data.val_fraction=0.01"}},
      {"finetune",
       {setting("model.pretrained", model.folder),
        setting("data.path", model.folder / "tokens.bin")}},
      {"dpo", {setting("model.pretrained", chat.folder), "data.path=pairs.jsonl", "optim.lr=1e-3"}},
      {"gpt2_124m", large + Words{"model.n_embd=48", "model.n_layer=2"}},
      {"wav2vec2_ctc",
       {setting("model.pretrained", source / "tests/system/speech/base"),
        setting("data.path", source / "tests/system/speech/clips.jsonl")}},
      {"llama3_8b", llama},
      {"llama3_70b", llama}};

  for (const auto& entry : fs::directory_iterator(source / "conf")) {
    if (entry.path().extension() != ".yaml") continue;
    const std::string name = entry.path().stem();
    INFO(name);
    REQUIRE(shrunk.contains(name));
    const Words job{"conf=" + name,    "device=cpu",
                    "train.steps=12",  "train.global_batch_size=4",
                    "data.seq_len=32", "checkpoint.enabled=false"};
    const Run run = space.train("run-" + name, job + shrunk.at(name));
    std::vector<double> curve = run.metric("loss");
    if (!run.metric("val_loss").empty()) curve.push_back(run.metric("val_loss").back());

    const fs::path stored = source / "tests/system/curves" / (name + ".txt");
    if (std::getenv("TRAINER_REFRESH_CURVES")) {
      std::ofstream out(stored);
      for (const double loss : curve) out << fmt::format("{:.7f}\n", loss);
    }
    std::ifstream in(stored);
    CHECK(worst_difference(curve, {std::istream_iterator<double>(in), {}}) < kTolerance);
  }
}

}  // namespace
}  // namespace trainer::testing
