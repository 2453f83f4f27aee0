// Runs that release 0.1 saved at step 2, each with `conf=NAME.yaml` in misread/. These files are
// never rewritten.

#include "framework/config/yaml.h"
#include "tests/system/harness.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

const Words kAllow{"checkpoint.allow_change=[data]"};

struct Released : Workspace {
  Released() {
    fs::copy(fs::path(TRAINER_SOURCE_DIR) / "tests/system/misread", path(),
             fs::copy_options::recursive);
  }

  static Words job(const std::string& name) {
    return {"conf=" + name + ".yaml", "run.dir=run",
            "checkpoint.resume=" + name + "/step-00000002"};
  }
};

TEST_CASE_FIXTURE(Released, "a run on data that was read rightly continues as it would have") {
  // The release's own losses. Its tokenizer now has a token more, which the text lacks.
  CHECK(worst_difference(train("run", job("sound")).metric("loss"), {3.5643900, 3.5101609}) < 1e-5);
}

TEST_CASE_FIXTURE(Released, "a run keeps its automatic length, and gets no document mask") {
  // The release's own losses.
  for (const auto& [name, losses] : {std::pair{"long", std::vector{5.1667604, 4.9715653}},
                                     {"documents", {5.1058798, 4.9836863}}}) {
    INFO(name);
    const Words own = job(name) + Words{setting("run.dir", std::string("run-") + name)};
    train(std::string("run-") + name, own + Words{"train.stop_at_step=3"});
    // The second job resumes a checkpoint of this release.
    const Run run = train(std::string("run-") + name, own + Words{"checkpoint.resume=auto"});
    CHECK(worst_difference(run.metric("loss"), losses) < 1e-5);
    check_mentions(read_file(run.folder() / "config.yaml"),
                   {"document_mask: false", "seq_len: 1024"});
  }
}

TEST_CASE_FIXTURE(Released, "a run on misread data names each fault, and continues when allowed") {
  refuses(job("mixed"), {"data.val_path", "val.txt", "JSON Lines", "records.txt", "second EOS",
                         "chats.jsonl", "<think>", "allow_change=[data]"});
  CHECK(train("run", job("mixed") + kAllow + Words{"train.stop_at_step=3"}).metric("loss").size() ==
        1);
  CHECK(train("run", {"conf=run/config.yaml"}).metric("loss").size() == 2);

  write("texts/more.txt", "more\n");
  const Finished changed = run({"conf=run/config.yaml", "train.steps=5"});
  CHECK(changed.code == 2);
  CHECK(changed.err.find("second EOS") == std::string::npos);
}

TEST_CASE_FIXTURE(Released, "a run on answers labelled false continues once they are removed") {
  refuses(job("labelled") + kAllow, {"\"label\"", "line 2", "allow_change=[data]"});
  const std::string records = read_file(path() / "labelled.jsonl");
  write("labelled.jsonl", records.substr(0, records.find('\n')));
  CHECK(train("run", job("labelled") + kAllow).metric("loss").size() == 2);
}

TEST_CASE_FIXTURE(Released, "a run whose tokenizer has tokens that it did not read says so") {
  const std::string listed = read_file(path() / "tokenizer/added_tokens.json");
  write("tokenizer/added_tokens.json",
        R"({"<unread>": 38, )" + listed.substr(listed.find('{') + 1));
  refuses(job("sound"), {"added_tokens.json", "allow_change=["});
}

TEST_CASE_FIXTURE(Released, "each of them exports") {
  for (const std::string name : {"sound", "mixed", "labelled"}) {
    train("run", job(name) + Words{"mode=export", "export.dir=out-" + name});
    const std::string config = read_file(path() / ("out-" + name) / "config.json");
    CHECK(config::parse_json(config, name).child("eos_token_id")->text() == "[36, 35]");
  }
}

}  // namespace
}  // namespace trainer::testing
