#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

std::string pair_line(std::string_view prompt, std::string_view completion) {
  return fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", prompt, completion);
}

struct RecordsFixture : DataFixture {
  RecordsFixture() { options.tokenizer = "bytes"; }

  /// Gives the model a tokenizer in which "ab" is a token, and which starts texts with a BOS.
  void use_bpe(const std::string& config = R"({"eos_token": "</s>"})") {
    options.tokenizer = "auto";
    request.tokenizer =
        tokenizer::Tokenizer::from_files({{"tokenizer_config.json", config}, {"tokenizer.json", R"({
      "model": {"vocab": {"c": 0, "<s>": 1, "</s>": 2, "a": 3, "b": 4, "ab": 5}, "merges": ["a b"]},
      "added_tokens": [{"id": 1, "content": "<s>", "normalized": false},
                       {"id": 2, "content": "</s>", "normalized": false}],
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                         "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}})"}},
                                         "org/model");
  }
};

TEST_CASE_FIXTURE(RecordsFixture, "texts are packed, each with one BOS and one EOS") {
  use_bpe();
  use("a.jsonl", R"({"text": "abc", "id": 7, "prompt": "unused"}
                    {"text": ""}
                    {"text": "<s>b</s>"})");
  CHECK(training_tokens() == Ids{kBos, 5, 0, kEos, kBos, 4, kEos});
  testing::check_mentions(open().splits.notes.at(0),
                          {"a.jsonl", "2 documents", "7 tokens", "1 left out"});
  request.vocab_size = 5;
  check_refused({"a.jsonl", "line 1", "id 5"});
  use_bpe("{}");
  check_refused({"a.jsonl", "eos_token"});
}

TEST_CASE_FIXTURE(RecordsFixture, "without an EOS, a newline ends each record") {
  use("a.NDJSON", "{\"text\": \"\\u00e9\"}\n{\"text\": \"b\\n\"}\n");
  CHECK(training_tokens() == Ids{0xC3, 0xA9, '\n', 'b', '\n'});
  options.tokenizer = "chars";
  use("a.json", R"({"text": "ba"})");
  CHECK(training_tokens() == Ids{2, 1, 0});
}

TEST_CASE_FIXTURE(RecordsFixture, "only a completion and its EOS are targets") {
  use_bpe();
  request.seq_len = 4;
  options.path = {
      dir.write("1.jsonl", pair_line("c", "b") + pair_line("ca", "bc") + pair_line("cccc", "a")),
      dir.write("2.jsonl", pair_line("ccc", "aa") + pair_line("", "a") + pair_line("a", ""))};
  const std::vector<Sample> expected{{{kBos, 0, 4, 0}, {-1, 4, kEos, -1}},
                                     {{kBos, 0, 5, 0}, {-1, 5, 0, kEos}},  // "ab" spans the seam
                                     {{kBos, 0, 0, 0}, {-1, -1, -1, 3}},   // cut, so it has no EOS
                                     {{kBos, 3, 0, 0}, {3, kEos, -1, -1}},
                                     {{kBos, 3, 0, 0}, {-1, kEos, -1, -1}}};
  const Splits splits = open().splits;
  REQUIRE(splits.train->size() == expected.size());
  for (int64_t at = 0; at < splits.train->size(); ++at) {
    CHECK(sample_of(*splits.train, at).tokens == expected[at].tokens);
    CHECK(sample_of(*splits.train, at).targets == expected[at].targets);
    CHECK(splits.train->weight(at) == 4 - std::ranges::count(expected[at].targets, -1));
  }
  testing::check_mentions(splits.notes.at(0),
                          {"5 records", "9 target", "1 truncated", "1 left out", "needs 6"});

  options.val_fraction = 0.3;
  const Splits held = open().splits;
  CHECK(held.train->size() == 3);
  REQUIRE(held.validation->size() == 2);
  CHECK(sample_of(*held.validation, 1).targets == expected[4].targets);
  CHECK(sample_of(*held.validation, 1).tokens == expected[4].tokens);
}

TEST_CASE_FIXTURE(RecordsFixture, "records that leave nothing to learn are refused") {
  request.seq_len = 2;
  use("long.jsonl", pair_line("abc", "d"));
  check_refused({"long.jsonl", "no record for training", "needs 4", "raise data.seq_len"});
  options.val_path = options.path;
  use("short.jsonl", pair_line("", "de"));
  check_refused({"long.jsonl", "no record for validation"});
  options.val_path.clear();
  CHECK(sample_of(*open().splits.train, 0).targets == Ids{'e', '\n'});
  use("empty.jsonl", "\n");
  check_refused({"empty.jsonl", "0 tokens"});
}

TEST_CASE_FIXTURE(RecordsFixture,
                  "the fingerprint follows the mask, and not how a file was saved") {
  request.seq_len = 8;
  use("a.jsonl", pair_line("a", "bc") + pair_line("d", "e"));
  const std::string clean = fingerprint();
  CHECK(clean == "7 tokens, 328386891a89b437");  // Checkpoints hold it.
  use("b.jsonl",
      "\xEF\xBB\xBF{\"completion\":\"bc\",\"prompt\":\"a\"}\r\n \r\n\r\n"
      R"({"prompt": "\u0064", "completion": "e", "text": null})");
  CHECK(fingerprint() == clean);
  use("c.jsonl", pair_line("ab", "c") + pair_line("d", "e"));
  CHECK(fingerprint() != clean);
}

TEST_CASE_FIXTURE(RecordsFixture, "the first bad line is named, with its cause") {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const auto& [line, cause] :
       {std::pair<std::string, std::string>{R"({"text": "a)", "not JSON"},
        {R"({"text": "a"},)", "column 14"},
        {R"({"text": "\ud83d"})", "surrogate"},
        {R"({"text": 1e999})", "not JSON"},
        {"{\"text\": \"\xE9\"}", "UTF-8"},
        {"[1]", "array"},
        {" " + deep, "64 levels"},
        {R"({"text": 5})", "number"},
        {R"({"body": "a"})", "\"body\""},
        {R"({"prompt": "a", "completion": null})", "\"completion\": null"},
        {R"({"prompt": [{"role": "user"}], "completion": []})", "content"}}) {
    use("bad.jsonl", "{\"text\": \"a\"}\r\n\r\n" + line + "\nworse\n");
    check_refused({"bad.jsonl", "line 3", cause});
  }
  use("mixed.jsonl", "{\"text\": \"a\"}\n" + pair_line("a", "b"));
  check_refused({"mixed.jsonl", "line 2", "a prompt", "line 1"});
  options.path.push_back(dir.write("README", "Records.\n"));
  check_refused({"mixes text and record"});
}

}  // namespace
}  // namespace trainer::data
