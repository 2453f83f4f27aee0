// Data that could be read in a way that its owner did not mean.

#include <utility>

#include <sys/stat.h>

#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

struct IntentFixture : DataFixture {
  IntentFixture() {
    options.tokenizer = "bytes";
    options.work.note = [this](const std::string& line) { log += line + '\n'; };
  }

  std::string text() const { return open().tokenizer->decode(training_tokens()); }
  /// A tokenizer whose EOS is </s>, and for which generation_config.json lists <s> too.
  void use_bpe() {
    options.tokenizer = "auto";
    options.generation_stop_ids = {kBos, 99999};
    request.seq_len = 30;
    request.tokenizer = tokenizer::Tokenizer::from_files(
        {{"tokenizer.json", testing::read_file(tokenizer_path("gpt2"))},
         {"tokenizer_config.json", R"({"eos_token": "</s>"})"}},
        "org/model");
  }
  std::string targets() const {
    Ids ids = sample_of(*open().splits.train, 0).targets;
    std::erase(ids, -1);
    return request.tokenizer->decode(ids);
  }

  std::string log;
};

TEST_CASE_FIXTURE(IntentFixture, "validation files among the training files are left out") {
  dir.write("data/a.txt", "train\n");
  dir.write("data/val/b.txt", "held out\n");
  fs::create_symlink(dir / "data/val/b.txt", dir / "link.txt");
  for (const char* training : {"data", "data/*"}) {
    for (const char* validation :
         {"data/val/b.txt", "data/val", "data/../data/*/*.txt", "link.txt"}) {
      options.path = {dir / training};
      options.val_path = {dir / validation};
      CHECK(text() == "train\n");
    }
  }
  testing::check_mentions(log, {"data.val_path", "b.txt"});
  options.weights = {1};
  CHECK(text() == "train\n");
  options.weights.clear();
  prepare_tokens(options, nullptr, {}, dir / "data.h5");
  options.path = {dir / "data.h5"};
  CHECK(text() == "train\n");

  // Naming the same data twice is a choice.
  options.path = {dir / "data/a.txt", dir / "data/val/b.txt"};
  CHECK(text() == "train\nheld out\n");
  testing::check_mentions(std::exchange(log, ""), {"warning", "b.txt"});
  options.path = options.val_path = {dir / "data"};
  CHECK(text() == "train\nheld out\n");
  testing::check_mentions(log, {"warning", "a.txt and 1 more"});
}

TEST_CASE_FIXTURE(IntentFixture, "JSON Lines is known by its contents") {
  const std::string line = "{\"text\": \"ab\", \"score\": NaN}";
  for (const char* name :
       {"a.jsonl.txt", "a.jsonlines", "part-00000", "a.json", "a.csv", "a.bin"}) {
    use(name, fmt::format("\xEF\xBB\xBF\r\n{0}\r{0}", line));
    CHECK(text() == "ab\nab\n");
  }
  for (const std::string& almost :
       {"xt\": \"cut\"}\n" + line, "[" + line + "] and so on", std::string("{'text': 'a'}")}) {
    use("a.txt", almost);
    check_refused({"a.txt", "line 1", "data.format=text"});
  }
  for (const std::string prose : {"{ braces }\n", "[1] a note\n", "Write\nthis:\n{\"a\": 1}\n"}) {
    use("a.txt", prose);
    CHECK(text() == prose);
  }
  use("a.txt", line);
  options.format = Format::Text;
  CHECK(text() == line + "\n");
}

TEST_CASE_FIXTURE(IntentFixture,
                  "a field that changes a record's meaning is refused, and others are logged") {
  request.seq_len = 12;
  const auto use_pair = [&](const std::string& fields) {
    use("a.jsonl", R"({"prompt": "a", "completion": "b"})"
                   "\n"
                   R"({"prompt": "Be kind. a", "completion": "b", )" +
                       fields + "}");
  };
  for (const std::string field :
       {R"("label": false)", R"("label": 0)", R"("label": "bad")", R"("weight": 0.5)",
        R"("system": "Be rude.")", R"("input": "2 + 2")", R"("history": [["a", "b"]])",
        R"("tools": [{}])"}) {
    use_pair(field);
    check_refused({"a.jsonl", "line 2", field.substr(0, field.find(':'))});
  }
  use_pair(
      R"("label": true, "weight": 1.0, "system": "Be kind.\n", "input": "", "history": [], "tools": null, "id": 7)");
  options.work.min_cached_bytes = 0;
  for (const char* start : {"first", "cached"}) {
    INFO(start);
    log.clear();
    CHECK(open().splits.train->size() == 2);
    testing::check_mentions(log, {"ignored", "history, id, input, label, system, tools, weight"});
  }
  request.seq_len = 1;
  use("a.jsonl", R"({"text": "a dull film", "label": 0})");
  CHECK(text() == "a dull film\n");
  use("a.jsonl", R"({"text": "a", "system": "Be kind."})");
  check_refused({"\"system\""});
}

TEST_CASE_FIXTURE(IntentFixture, "Python's NaN and Infinity are read as null") {
  use("a.jsonl", R"({"a": NaN, "text": "\"NaN\\", "b": [Infinity, -Infinity], "system": NaN})");
  CHECK(text() == "\"NaN\\\n");
  use("a.jsonl", R"({"prompt": "a", "completion": NaN})");
  check_refused({"line 1", "\"completion\"", "NaN"});
}

TEST_CASE_FIXTURE(IntentFixture, "a record that ends with a stop token gets no second one") {
  use_bpe();
  for (const auto& [completion, expected] :
       std::map<std::string, std::string>{{"lamp</s>\\n", "lamp</s>"},
                                          {"lamp</s> \\n\\n", "lamp</s>"},
                                          {"lamp<s>\\n", "lamp<s>"},
                                          {"lamp\\n", "lamp\n</s>"},
                                          {"a</s>b", "a</s>b</s>"},
                                          {"\\n", "\n</s>"}}) {
    use("a.jsonl", R"({"prompt": "q</s>", "completion": ")" + completion + "\"}");
    CHECK(targets() == expected);
    CHECK(open().splits.end_ids == Ids{expected.ends_with("<s>") ? kBos : kEos});
  }
  request.seq_len = 1;
  use("a.jsonl", R"({"text": "lamp</s>\n"})");
  CHECK(text() == "lamp</s>");
}

TEST_CASE_FIXTURE(IntentFixture, "a cache entry that is corrupt in its middle is made again") {
  std::string lines;
  while (lines.size() < 400'000) lines += "the lamp is lit\n";
  use("a.txt", lines);
  options.work.min_cached_bytes = 0;
  request.seq_len = std::ssize(lines) - 1;
  open();
  for (const fs::path& entry : fs::directory_iterator(*options.cache_dir)) {
    std::string bytes = testing::read_file(entry);
    bytes[bytes.size() / 4 * 2] ^= 1;
    dir.write(entry, bytes);
  }
  CHECK(text() == lines);
  testing::check_mentions(log, {".tokens is corrupt"});
}

TEST_CASE_FIXTURE(IntentFixture, "the cache is no more readable than its source") {
  const mode_t mask = umask(022);
  options.work.min_cached_bytes = 0;
  use("data/a.txt", "a secret\n");
  const auto tokens_mode = [&](mode_t of_file, mode_t of_folder) {
    fs::permissions(dir.path(), static_cast<fs::perms>(of_folder));
    fs::permissions(options.path[0], static_cast<fs::perms>(of_file));
    open();
    for (const fs::directory_entry& entry : fs::directory_iterator(*options.cache_dir)) {
      if (entry.path().extension() == ".tokens")
        return static_cast<int>(entry.status().permissions());
    }
    return -1;
  };
  // The scratch folder may itself lie in a private one.
  const fs::path above = dir.path().parent_path();
  if (above == "/tmp") CHECK(tokens_mode(0644, 0755) == 0644);
  CHECK(tokens_mode(0600, 0755) == 0600);
  for (const auto& [of_file, of_folder] : {std::pair{0640, 0755}, {0644, 0700}}) {
    fs::remove_all(*options.cache_dir);
    CHECK(tokens_mode(of_file, of_folder) == 0600);
  }
  umask(mask);
}

}  // namespace
}  // namespace trainer::data
