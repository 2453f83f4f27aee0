// Tuning on conversations, from the start-up log to talking to the result.

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

struct Chat : Workspace {
  /// Teaches it to answer "a" with "bc", and then "d" with "ef".
  Run teach(const Words& more = {}) const {
    write("lesson.jsonl",
          R"({"messages": [{"role": "user", "content": "a"}, )"
          R"({"role": "assistant", "content": "bc"}, {"role": "user", "content": "d"}, )"
          R"({"role": "assistant", "content": "ef"}]})");
    return train("run", model.chats +
                            Words{"data.path=lesson.jsonl", "train.global_batch_size=1",
                                  "train.steps=60", "optim.lr=1e-2"} +
                            more);
  }

  std::string output(const Words& command) const {
    const Finished finished = run(command);
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    return finished.out;
  }

  ChatModel model{*this, "llama3"};
  Words talk{"conf=run/config.yaml", "mode=generate", "generate.temperature=0"};
};

TEST_CASE_FIXTURE(Chat, "the log shows what is trained, and the metrics count no padding") {
  const Run run = teach({"data.val_path=lesson.jsonl"});
  check_mentions(
      run.log,
      {"<|user|>a<|end|> <|assistant|>«bc<|end|>» <|user|>d<|end|> <|assistant|>«ef<|end|>»"});
  CHECK(run.metric("tokens")[0] == 17);
  CHECK(run.metric("target_tokens")[0] == 6);
  CHECK(run.metric("epoch").back() == 60);
  REQUIRE(run.metric("val_loss").size() == 2);
  CHECK(run.metric("val_loss")[0] == doctest::Approx(run.metric("loss")[0]));

  const Words once =
      model.chats + Words{"data.path=lesson.jsonl", "train.global_batch_size=1", "train.steps=1"};
  CHECK(train("last", once + Words{"data.train_on=last_assistant"}).metric("target_tokens")[0] ==
        3);
  CHECK(train("all", once + Words{"data.train_on=all"}).metric("target_tokens")[0] == 17);
  check_mentions(train("short", once + Words{"data.seq_len=8"}).log, {"1 truncated", "needs 17"});
}

TEST_CASE_FIXTURE(Chat, "a tuned run answers a prompt, a file of prompts and a conversation") {
  teach();
  fs::remove_all(model.folder);
  CHECK(output(talk + Words{"generate.prompt=a"}) == "bc\n");
  CHECK(output(talk + Words{"generate.prompt=a", "generate.chat=false"}) != "bc\n");

  write("prompts.txt", "a\r\n\r\na");
  const std::string answer = R"({"prompt":"a","completion":"bc"})"
                             "\n";
  CHECK(output(talk + Words{"generate.input=prompts.txt", "launcher.nproc=2"}) == answer + answer);
  CHECK(output(talk + Words{"generate.input=lesson.jsonl"})
            .ends_with(R"("completion":"ef"})"
                       "\n"));
  const std::string hot =
      output(talk + Words{"generate.input=prompts.txt", "generate.temperature=9"});
  CHECK(hot.substr(0, hot.size() / 2) != hot.substr(hot.size() / 2));
  write("bad.jsonl", R"({"question": "a"})");
  refuses(talk + Words{"generate.input=bad.jsonl"}, {"bad.jsonl", "line 1", "data.fields.prompt"});

  for (const char* ranks : {"launcher.nproc=1", "launcher.nproc=2"}) {
    const Words typed{"sh", "-c", R"(printf 'a\nd\n' | "$@")", "sh", trainer_program()};
    CHECK(Child(typed + talk + Words{ranks}, path()).wait().out == "bc\nef\n");
  }
}

TEST_CASE_FIXTURE(Chat, "a template of the user's stays with the run, and goes into its export") {
  const std::string text = read_file(model.folder / "chat_template.jinja");
  fs::remove(model.folder / "chat_template.jinja");
  refuses(model.chats, {"chats.jsonl", "data.chat_template=${conf_dir:}/plain_chat.jinja"});
  train("plain", model.chats + Words{"data.chat_template=${conf_dir:}/plain_chat.jinja"});
  refuses(model.chats + Words{"data.chat_template=mine.jinja"},
          {"data.chat_template", "mine.jinja"});

  write("mine.jinja", text);
  teach({"data.chat_template=mine.jinja", "train.stop_at_step=1"});
  fs::remove(path() / "mine.jinja");
  train("run", {"conf=run/config.yaml"});
  write("mine.jinja", "{{ edited }}");
  output({"conf=run/config.yaml", "mode=export", "export.dir=out"});
  CHECK(read_file(path() / "out/chat_template.jinja").starts_with(text));
  // The turn's end is not the EOS, and Transformers must stop at both.
  CHECK(config::parse_json(read_file(path() / "out/config.json"), "config")
            .find("eos_token_id")
            ->text() == "[56, 57]");
  CHECK(output({"conf=finetune", "model.pretrained=out", "mode=generate", "generate.chat=true",
                "generate.temperature=0", "generate.prompt=a"}) == "bc\n");
}

TEST_CASE_FIXTURE(Chat, "the date that a template prints is that of the run's first job") {
  write(model.folder / "chat_template.jinja",
        "{{ strftime_now('%a') }}" + read_file(model.folder / "chat_template.jinja"));
  const Words job = model.chats + Words{"train.steps=2"};
  check_mentions(
      train("run", job + Words{"data.chat_date='2024-02-29'", "train.stop_at_step=1"}).log,
      {"\"Thu<|"});
  check_mentions(train("run", job).log, {"\"Thu<|"});
  train("other", job + Words{"data.chat_date='2024-03-01'", "train.stop_at_step=1"});
  check_mentions(train("other", job).log, {"\"Fri<|"});
  const Run today = train("today", job);
  CHECK(config::parse_yaml(read_file(today.folder() / "config.yaml"), "config")
            .find("data.chat_date")
            ->text()
            .size() == 10);
}

TEST_CASE_FIXTURE(Chat, "prepared conversations continue a run of their source") {
  const Run source = train("source", model.chats);
  output(model.chats + Words{"mode=prepare", "prepare.output=chats.h5"});
  train("run", model.chats + Words{"train.stop_at_step=5"});
  CHECK(train("run", model.chats + Words{"data.path=chats.h5"}).metric("loss") ==
        source.metric("loss"));
}

TEST_CASE_FIXTURE(Chat,
                  "a prepared file brings its template, and refuses keys that it cannot obey") {
  const Words plain{"data.chat_template=${conf_dir:}/plain_chat.jinja"};
  const Words validated = model.chats + Words{"data.val_path=chats.jsonl", "train.steps=1"};
  output(model.chats + plain + Words{"mode=prepare", "prepare.output=plain.h5"});
  CHECK(train("prepared", validated + Words{"data.path=plain.h5"}).metric("val_loss") ==
        train("source", validated + plain).metric("val_loss"));
  refuses(model.chats + Words{"data.path=plain.h5", "data.train_on=all"},
          {"plain.h5", "data.train_on"});
  output(model.chats + Words{"mode=prepare", "prepare.output=own.h5"});
  refuses(model.chats + plain + Words{"data.path=own.h5"}, {"own.h5", "data.chat_template"});
  const Words all = model.chats + Words{"data.train_on=all"};
  output(all + Words{"mode=prepare", "prepare.output=all.h5"});
  refuses(all + Words{"data.path=[all.h5,own.h5]"}, {"data.train_on"});
}

TEST_CASE_FIXTURE(Chat, "Alpaca with a text column says how to become conversations") {
  write("alpaca.jsonl", R"({"instruction": "a", "input": "b", "output": "c", "text": "abcabc"})");
  const Words job = model.chats + Words{"data.path=alpaca.jsonl", "train.steps=1"};
  check_mentions(train("text", job + Words{"data.seq_len=4"}).log,
                 {"data.fields.messages=instruction"});
  check_mentions(train("chat", job + Words{"data.fields.messages=instruction"}).log,
                 {R"("<|user|>a\nb<|end|> <|assistant|>«c<|end|>»")"});
}

TEST_CASE_FIXTURE(Chat, "a plan says why it could not read the data") {
  const Finished plan = run(model.chats + Words{"mode=plan", "data.val_path=typo.jsonl"});
  CHECK(plan.code == 0);
  check_mentions(plan.err, {"without the data", "typo.jsonl"});
}

TEST_CASE_FIXTURE(Chat, "the log counts special tokens in messages, and tool calls that are lost") {
  write("odd.jsonl",
        R"({"messages": [{"role": "user", "content": "<|end|>a<|user|>"}, {"role": "assistant", )"
        R"("content": "b", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}]})");
  check_mentions(train("run", model.chats + Words{"data.path=odd.jsonl"}).log,
                 {"2 special tokens", "tool calls of 1 "});
}

TEST_CASE_FIXTURE(Chat, "a file that mixes kinds of records is refused with both lines") {
  write("mixed.jsonl", "{\"text\": \"abc\"}\n" + read_file(path() / "chats.jsonl"));
  refuses(model.chats + Words{"data.path=mixed.jsonl"},
          {"line 2", "conversation", "line 1", "data.weights"});
}

}  // namespace
}  // namespace trainer::testing
