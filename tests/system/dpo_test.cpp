#include <fmt/ranges.h>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

struct Dpo : Workspace {
  ChatModel model{*this, "gpt2"};
};

TEST_CASE_FIXTURE(Dpo, "DPO follows PyTorch in every layout, and turns dropout off") {
  model.check_curves(train("one", model.pairs + model.dropout), "pairs", 1e-4);
  int number = 0;
  for (const Words& layout : packed_layouts()) {
    INFO(fmt::format("{}", fmt::join(layout, " ")));
    model.check_curves(train(std::to_string(++number), model.pairs + layout), "pairs", 1e-4);
  }
}

TEST_CASE_FIXTURE(Dpo, "the reference is computed once, and a run is evaluated against it") {
  const Words job = model.pairs + Words{"data.val_fraction=0.2"};
  const Run full = train("full", job);
  CHECK(full.metric("val_loss")[0] == doctest::Approx(std::log(2)));
  check_mentions(train("run", job + Words{"train.stop_at_step=4"}).log, {"reference"});
  const Run resumed = train("run", job);
  CHECK(resumed.log.find("reference log") == std::string::npos);
  CHECK(resumed.tensors(10) == full.tensors(10));

  const Finished evaluated = run({"conf=run/config.yaml", "mode=eval"});
  const config::Node result = config::parse_json(evaluated.out, "the result");
  CHECK(result.find("loss")->number() == doctest::Approx(full.metric("val_loss").back()));
  CHECK(result.find("reward_margin")->number() ==
        doctest::Approx(full.metric("val_reward_margin").back()));
  write("new.jsonl", R"({"prompt": "ab", "chosen": "c", "rejected": "d"})");
  refuses({"conf=run/config.yaml", "mode=eval", "data.val_path=new.jsonl"},
          {"1 samples", "data.val_path"});
  refuses(job + Words{"mode=eval"}, {"own reference"});
}

TEST_CASE_FIXTURE(Dpo, "a job that runs out of time for the reference keeps what it has computed") {
  const Words job = model.pairs + Words{"train.micro_batch_size=1", "run.dir=run"};
  CHECK(run(job + Words{"train.time_limit=0.001"}).code == 75);
  const Finished second = run(job + Words{"train.time_limit=0.001"});
  check_mentions(second.err, {"of 32 samples"});
  for (int job_number = 3; job_number <= 5; ++job_number)
    CHECK(run(job + Words{"train.time_limit=0.001"}).code == 75);
  const Run run = train("run", job);
  CHECK(run.log.find("reference log") == std::string::npos);
  model.check_curves(run, "pairs", 1e-4);
}

TEST_CASE_FIXTURE(Dpo, "pairs are read as they ship, and other data is refused") {
  const auto first_record = [&](const std::string& record) {
    write("one.jsonl", record);
    std::filesystem::remove_all(path() / "run");
    return train("run", model.pairs + Words{"data.path=one.jsonl", "train.steps=1"}).log;
  };
  check_mentions(first_record(R"({"chosen": "ab cd", "rejected": "ab ef"})"),
                 {"\"ab« cd<|eos|>»\"", "\"ab« ef<|eos|>»\""});
  check_mentions(
      first_record(
          R"({"prompt": "a", "chosen": [{"role": "user", "content": "a"}, {"role": )"
          R"("assistant", "content": "b"}], "rejected": [{"role": "user", "content": "a"}, )"
          R"({"role": "assistant", "content": "c"}]})"),
      {"\"<|user|>a<|end|> <|assistant|>«b<|end|>»\"",
       "\"<|user|>a<|end|> <|assistant|>«c<|end|>»\""});

  const std::string answer =
      R"([{"role": "system", "content": "e"}, {"role": "assistant", "content": "b"}])";
  check_mentions(
      first_record(fmt::format(R"({{"prompt": "a", "chosen": {0}, "rejected": {0}}})", answer)),
      {"<|system|>e<|end|> <|user|>a<|end|> <|assistant|>«b"});
  write("unlike.jsonl", R"({"task": "a", "chosen": "b", "rejected": "c"})");
  refuses(model.pairs + Words{"data.path=unlike.jsonl"}, {"line 1", "data.fields.prompt"});

  write("named.jsonl", R"({"question": "a", "good": "b", "bad": "c"})");
  const Words named = model.pairs + Words{"data.path=named.jsonl", "data.fields.chosen=good",
                                          "data.fields.rejected=bad"};
  refuses(named, {"line 1", "data.fields.prompt=question"});
  check_mentions(train("named", named + Words{"data.fields.prompt=question"}).log,
                 {"\"a«b<|eos|>»\""});
  refuses(model.pairs + Words{"train.objective=lm"}, {"line 1", "train.objective=dpo"});
  refuses(model.pairs + Words{"data.path=chats.jsonl"}, {"chosen", "train.objective=lm"});
  refuses(model.finetune + Words{"train.objective=dpo"}, {"tokens.bin", "preference pairs"});
  refuses(model.pairs + Words{"train.z_loss=1"}, {"train.z_loss"});
}

}  // namespace
}  // namespace trainer::testing
