#include <random>

#include <fmt/core.h>

#include "tests/data/record_files.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

const fs::path kTables = fs::path(TRAINER_SOURCE_DIR) / "tests/arrow/tables";
constexpr std::array kChatFiles{"chats.parquet", "chats.arrow", "chats.feather"};

std::string table(const char* name) { return testing::read_file(kTables / name); }

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "Parquet and Arrow give the same nested rows, less their bulk") {
  const std::string expected =
      R"({"id":1,"messages":[{"role":"user","content":"é \"q\"\u000d\n\\"},{"role":"assistant","content":""}],)"
      R"("image":null,"embedding":null,"score":0.25,"kept":true,"source":"x","day":"2024-02-29",)"
      R"("tags":{"k":"v"},"extra":{"a": [1]},"note":"large"})"
      "\n"
      R"({"id":2,"messages":[{"role":"assistant","tool_calls":[{"name":"add","arguments":{"a":1,"b":2.0}}]}],)"
      R"("image":null,"embedding":null,"score":null,"kept":false,"source":"y","day":null,)"
      R"("tags":{},"extra":"{not json","note":null})"
      "\n"
      R"({"id":null,"messages":[],"image":null,"embedding":null,"score":null,"kept":null,)"
      R"("source":"x","day":null,"tags":null,"extra":null,"note":""})"
      "\n";
  for (const char* name : kChatFiles) {
    for (const int64_t chunk_bytes : {1, 1 << 18}) {
      INFO(name);
      options.work.chunk_bytes = chunk_bytes;
      use("no-extension", table(name));
      options.fields = {};
      CHECK(lines() == expected);
      options.fields.text = "source";
      CHECK(text() == "x\ny\nx\n");
    }
  }
}

TEST_CASE_FIXTURE(RecordFilesFixture, "a chosen binary column is text, and a fault names its row") {
  use("pairs.parquet", table("pairs.parquet"));
  check_refused({"pairs.parquet", "row 1", "question", "answer"});
  options.fields.text = "question";
  CHECK(text() == "q1\nq2\nq3\n");
  options.fields = {.prompt = "question", .completion = "answer"};
  check_refused({"pairs.parquet", "row 3"});
  options.format = Format::Text;
  check_refused({"pairs.parquet", "data.format=auto"});
}

TEST_CASE_FIXTURE(RecordFilesFixture, "a truncated table is refused wherever it is cut") {
  for (const char* name : kChatFiles) {
    const std::string whole = table(name);
    for (size_t size = 0; size < whole.size(); size += 8) {  // Arrow aligns its batches so.
      INFO(name, " cut to ", size);
      use(name, whole.substr(0, size));
      CHECK(is_refused());
    }
  }
  use("twice.arrow", table("chats.arrow") + table("chats.arrow"));
  CHECK(is_refused());
  std::string changed = table("pairs.parquet");
  changed.replace(changed.find("lamp"), 4, "damp");
  use("changed.parquet", changed);
  check_refused({"changed.parquet", "corrupt"});
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "a table with a changed byte is refused, or keeps its count of rows") {
  std::mt19937 random(1);
  for (const char* name : kChatFiles) {
    for (int round = 0; round < 300; ++round) {
      std::string changed = table(name);
      const size_t at = random() % changed.size();
      changed[at] ^= 1 << (random() % 8);
      INFO(name, " at byte ", at);
      use(name, changed);
      CHECK((is_refused() || std::ranges::count(lines(), '\n') == 3));
    }
  }
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "a saved dataset gives its listed files, and each key its split") {
  fs::copy(kTables / "saved", dir / "saved", fs::copy_options::recursive);
  dir.write("saved/train/cache-0123.arrow", table("chats.arrow"));
  options.path = {dir / "saved/train"};
  CHECK(text() == "a\nb\nc\n");
  options.path = options.val_path = {dir / "saved"};
  const TokenData data = open();
  CHECK(data.tokenizer->decode(tokens_of(*data.splits.train)) == "a\nb\nc\n");
  CHECK(data.tokenizer->decode(tokens_of(*data.splits.validation)) == "held out\n");

  dir.write("saved/dataset_dict.json", R"({"splits": ["train", "test"]})");
  check_refused({"data.val_path", "train, test"});
  options.val_path.clear();
  fs::remove(dir / "saved/train/data-00001-of-00002.arrow");
  check_refused({"data-00001-of-00002.arrow"});
}

TEST_CASE_FIXTURE(RecordFilesFixture, "CSV cells stay text, as spreadsheets save them") {
  for (const char* file :
       {"id,text\n1,007\n2,NA\n3,\"a,;\n\"\"b\"\"\"\n",
        "\xEF\xBB\xBF\r\nid; text\r\n1;007\r\n;\r\n\r\n2;NA\r\n3;\"a,;\r\n\"\"b\"\"\"",
        "sep=;\n\"text\";;\n007;;\nNA;;\n\"a,;\n\"\"b\"\"\";;\n"}) {
    use("A.CSV", file);
    CHECK(text() == "007\nNA\na,;\n\"b\"\n");
  }
  use("a.csv", "ID, Text, Body\n1, a, b\n  \n2,\" c\", d\n");
  CHECK(text() == "a\n c\n");
  options.fields.text = "Body";
  CHECK(lines() ==
        "\n{\"id\":\"1\",\"text\":\"a\",\"Body\":\"b\"}\n\n{\"id\":\"2\",\"text\":\" "
        "c\",\"Body\":\"d\"}\n");
  options.fields = {};
  use("a.tsv", "text\na, 5\" b\n");
  CHECK(text() == "a, 5\" b\n");
  use("a.csv.gz", table("texts.csv.gz"));
  CHECK(text() == "a, b\n");
  options.format = Format::Text;
  CHECK(text() == "id,text\n1,\"a, b\"\n");
}

TEST_CASE_FIXTURE(RecordFilesFixture, "CSV gives the same cells wherever it is cut into blocks") {
  std::mt19937 random(1);
  for (int round = 1; round < 60; ++round) {
    std::string file = "id,text\n";
    std::string expected;
    for (int row = 0; row < 6; ++row) {
      file += "1,\"";
      for (size_t size = random() % 12; size > 0; --size) {
        expected += "\",\n\\ a"[random() % 6];
        file.append(expected.back() == '"' ? 2 : 1, expected.back());
      }
      file += ".\"\n";
      expected += ".\n";
    }
    use("a.csv", file);
    options.work.chunk_bytes = round;
    CHECK(text() == expected);
  }
  const std::string large(3 << 20, 'a');
  use("a.csv", "text\n\"" + large + "\"\n");
  options.work.chunk_bytes = 1 << 16;
  CHECK(lines() == fmt::format("\n{{\"text\":\"{}\"}}\n", large));
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "a faulty CSV file is refused with its row as a spreadsheet numbers it") {
  for (const auto& [file, place] : {std::pair{"id,text\n1,\"a\nb\"\n\n2,a,b\n", "row 4"},
                                    {"id,text\n1,a\n \n2", "row 4"},
                                    {"id, text\n1, \"a\"\n", "space"},
                                    {"id,text\n1,a\n2,\"cut\nshort", "row 3"},
                                    {"id,text\n1,\"stray\n2,b\n3,say \"hi\"\n", "line 2"},
                                    {"id,body\n1,a\n", "row 2"},
                                    {"text,text\na,b\n", "two columns"},
                                    {"text\n\xE9\n", "UTF-8"}}) {
    use("a.csv", file);
    check_refused({"a.csv", place});
  }
}

}  // namespace
}  // namespace trainer::data
