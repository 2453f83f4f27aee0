// A pretrained model's own tokenizer: in training, generation and export.

#include <set>

#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// A byte-level BPE of 101 tokens: printable ASCII, a space, five merges and an end.
void add_tokenizer(const Workspace& space, const TinyModel& model) {
  std::string vocabulary;
  for (char c = '!'; c <= '~'; ++c)
    vocabulary += fmt::format(R"("{}{}": {}, )", c == '"' || c == '\\' ? "\\" : "", c, c - '!');
  space.write(model.folder / "tokenizer.json", R"({
    "added_tokens": [{"id": 100, "content": "<|end|>", "special": true, "normalized": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": ["o n", "on e", "Ġ t", "w o", "Ġt wo"], "vocab": {)" +
                                                   vocabulary + R"(
      "Ġ": 94, "on": 95, "one": 96, "Ġt": 97, "wo": 98, "Ġtwo": 99, "<|end|>": 100}}})");
  space.write(model.folder / "tokenizer_config.json", R"({"eos_token": "<|end|>"})");
}

std::string generated(const Workspace& space, const Words& job) {
  const Finished finished = space.run(job + Words{"mode=generate"});
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return finished.out;
}

TEST_CASE("a pretrained model's tokenizer goes with the run, and into its export") {
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  add_tokenizer(space, model);
  const std::string tokenizer = read_file(model.folder / "tokenizer.json");
  std::string records;
  for (int i = 0; i < 100; ++i) records += "{\"text\": \"one two 3\"}\n";
  space.write("my.jsonl", records);
  space.train("run", model.finetune + Words{"data.path=my.jsonl", "train.steps=60", "optim.lr=1e-2",
                                            "launcher.nproc=2", "train.stop_at_step=1"});
  fs::remove_all(model.folder);
  const Words run{"conf=run/config.yaml", "launcher.nproc=1"};
  space.train("run", run);

  const Words greedy{"generate.prompt=one", "generate.temperature=0"};
  CHECK(generated(space, run + greedy) == " two 3");
  REQUIRE(space.run(run + Words{"mode=export", "export.dir=out"}).code == 0);
  CHECK(read_file(space / "out/tokenizer.json") == tokenizer);
  CHECK(generated(space, greedy + Words{"conf=finetune", "model.pretrained=out"}) == " two 3");
}

TEST_CASE("a pretrained model generates with its whole context, from its likeliest tokens") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  space.refuses(model.finetune + Words{"mode=generate"}, {"data.tokenizer", "tokenizer.json"});
  space.train("on-tokens", model.finetune + Words{"train.steps=1", "optim.lr=0"});
  add_tokenizer(space, model);
  const Words job = model.finetune + Words{"generate.prompt=abcdefgh", "generate.max_new_tokens=70",
                                           "generate.temperature=0"};
  const std::string greedy = generated(space, job + Words{"data.seq_len=64"});
  CHECK(greedy.size() > 8);
  CHECK(generated(space, job + Words{"data.seq_len=2"}) == greedy);
  CHECK(generated(space, job + Words{"run.dir=on-tokens", "data.tokenizer=llama"}) == greedy);

  const Words hot = job + Words{"generate.temperature=50"};
  CHECK(generated(space, hot) != greedy);
  CHECK(generated(space, hot + Words{"generate.top_k=1"}) == greedy);
  CHECK(generated(space, hot + Words{"generate.top_p=0.001"}) == greedy);
  // Of four nearly equal tokens, two have 40% of the probability.
  const Words narrow =
      hot + Words{"generate.top_k=4", "generate.top_p=0.4", "generate.max_new_tokens=1"};
  std::set<std::string> drawn;
  for (int seed = 0; seed < 12; ++seed)
    drawn.insert(generated(space, narrow + Words{setting("seed", seed)}));
  CHECK(drawn.size() == 2);
}

}  // namespace
}  // namespace trainer::testing
