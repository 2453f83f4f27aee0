// Datasets and tokenizers from the hub.

#include "tests/system/loopback_hub.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

const std::string kDataset = "hf://datasets/owner/tiny";
const Words kJob{"conf=quickstart", "data.tokenizer=bytes", "data.seq_len=16", "train.steps=2"};

/// Two training shards and a validation file, among files that are no part of either.
fs::path write_dataset(const Workspace& space) {
  for (const std::string name :
       {"train-00000-of-00002", "train-00001-of-00002", "validation", "test"}) {
    std::string records;
    for (int at = 0; at < 20; ++at) records += fmt::format("{{\"text\": \"{} {}\"}}\n", name, at);
    space.write("set/data/" + name + ".jsonl", records);
  }
  space.write("set/README.md", "A dataset.");
  return space / "set";
}

TEST_CASE("a dataset's splits are listed page by page, fetched once, and then serve offline") {
  Workspace space;
  LoopbackHub hub(space, write_dataset(space));
  space.write("hf/token", "hf_secret");
  const Words job = kJob + Words{"data.path=" + kDataset, "data.val_path=" + kDataset};
  space.train("plan", job + Words{"mode=plan"});
  CHECK(hub.front().count({}) == 0);

  const Run run = space.train("run", job + Words{"launcher.nproc=2"});
  const Run local =
      space.train("local", kJob + Words{"launcher.nproc=2", "data.path=set/data/train*",
                                        "data.val_path=set/data/validation.jsonl"});
  CHECK(worst_difference(run.metric("loss"), local.metric("loss")) == 0);
  CHECK(worst_difference(run.metric("val_loss"), local.metric("val_loss")) == 0);
  CHECK(hub.front().count({"/tree/"}) == 3);
  CHECK(hub.front().count({"test.jsonl"}) + hub.front().count({"README"}) == 0);
  CHECK(hub.front().count({"Bearer hf_secret\r\n"}) == hub.front().count({}));
  CHECK(exists(space / "hf/hub/datasets--owner--tiny/snapshots" / LoopbackHub::kCommit /
               "data/validation.jsonl"));
  const std::string config = read_file(run.folder() / "config.yaml");
  check_mentions(config, {kDataset});
  CHECK(config.find("snapshots") == std::string::npos);

  hub.set({.refusal = "503 Service Unavailable"});
  space.train("run", job + Words{"train.steps=3"});
  space.environment.emplace_back("HF_HUB_OFFLINE=1");
  const int asked = hub.front().count({});
  space.train("mixed",
              kJob + Words{"data.path=[" + kDataset + ",set/README.md]", "data.weights=[1,0]"});
  space.refuses(kJob + Words{"data.path=" + kDataset + "/data/test*"},
                {"test.jsonl", "mode=prepare"});
  fs::remove_all(space / "hf");
  CHECK(space.run({"conf=run/config.yaml", "mode=generate", "generate.prompt=a"}).code == 0);
  CHECK(hub.front().count({}) == asked);
}

TEST_CASE("mode=prepare fetches a dataset, and a list that breaks off is never taken for all") {
  Workspace space;
  LoopbackHub hub(space, write_dataset(space));
  const Words job{"mode=prepare", "data.tokenizer=bytes", "data.path=" + kDataset + "@v1"};
  hub.set({.refusal = "404 Not Found", .refused = "cursor=4"});
  space.refuses(job, {"data.path", kDataset, "404"});
  hub.set({});
  space.refuses(job + Words{"data.path=hf://datasets/owner/other"}, {"owner/other", "HF_TOKEN"});
  space.refuses(job + Words{"data.path=" + kDataset + "@gone"}, {"gone"});
  CHECK(space.run(job).code == 0);

  space.environment.emplace_back("HF_HUB_OFFLINE=1");
  CHECK(space.run(job + Words{"prepare.output=hub.h5"}).code == 0);
  CHECK(space.run(job + Words{"prepare.output=local.h5", "data.path=set/data/train*"}).code == 0);
  CHECK(file_size(space / "hub.h5") == file_size(space / "local.h5"));
}

TEST_CASE(
    "data.tokenizer takes a hub id, with the files beside it, unless a folder has that name") {
  Workspace space;
  space.write("tok/tokenizer.json",
              read_file(fs::path(TRAINER_SOURCE_DIR) / "tests/tokenizer/tokenizers/gpt2.json"));
  const std::map<std::string, std::string> beside{
      {"chat_template.jinja", "{{ messages }}"},
      {"additional_chat_templates/tools.jinja", "{{ tools }}"}};
  for (const auto& [name, text] : beside) space.write("tok/" + name, text);
  space.write("tok/generation_config.json", R"({"eos_token_id": 2, "top_k": 17})");
  const LoopbackHub hub(space, space / "tok");

  const Run run = space.train("run", kJob + Words{"data.tokenizer=owner/tiny", "launcher.nproc=2"});
  check_mentions(read_file(run.folder() / "config.yaml"), {"tokenizer: owner/tiny\n"});
  const int asked = hub.front().count({});
  CHECK(space.run({"conf=run/config.yaml", "mode=export", "export.dir=out"}).code == 0);
  for (const auto& [name, text] : beside) CHECK(read_file(space / "out" / name) == text);
  check_mentions(read_file(space / "out/generation_config.json"), {"17"});

  const Run local = space.train("local", kJob + Words{"data.tokenizer=tok", "launcher.nproc=2"});
  CHECK(hub.front().count({}) == asked);
  CHECK(worst_difference(run.metric("loss"), local.metric("loss")) == 0);
  check_mentions(read_file(local.folder() / "config.yaml"), {"/tok"});
  space.refuses(kJob + Words{"data.tokenizer=owner/other"}, {"data.tokenizer", "owner/other"});
}

}  // namespace
}  // namespace trainer::testing
