// Compressed files, JSON arrays and data.fields. tests/arrow has the formats that need Arrow.

#include "tests/data/record_files.h"

#include <random>
#include <sstream>

#include <nlohmann/json.hpp>

#include "framework/data/formats/fields.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;

std::string compressed(const std::string& name) {
  return testing::read_file(std::filesystem::path(TRAINER_SOURCE_DIR) / "tests/data/compressed" /
                            name);
}

std::string repeated(const std::string& part, int times) {
  std::string all;
  while (times-- > 0) all += part;
  return all;
}

constexpr std::array kCompressed{"records.gz", "records.zst", "records.xz", "records.bz2"};
const std::string kRecords = repeated("{\"text\": \"the lamp is lit\"}\n", 40);

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "compression is known by content, and streams may follow each other") {
  for (const char* name : kCompressed) {
    INFO(name);
    use("part-0", compressed(name));
    CHECK(text() == repeated("the lamp is lit\n", 40));
    use(name, repeated(compressed(name), 1500) + std::string(8, '\0'));
    CHECK(lines() == repeated(kRecords, 1500));
  }
  use("prose.txt.gz", compressed("prose.txt.gz"));
  CHECK(text() == "one\ntwo é\n");
  use("array.json.xz", compressed("array.json.xz"));
  CHECK(text() == "a\nb\n");
  options.format = Format::Text;
  use("records.gz", compressed("records.gz"));
  CHECK(text() == kRecords);
  options.format = Format::Auto;
  use("tokens.bin.gz", compressed("tokens.bin.gz"));
  check_refused({"tokens.bin.gz", "Unpack"});
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "a truncated or corrupt compressed file never gives other records") {
  for (const char* name : kCompressed) {
    const std::string whole = compressed(name);
    for (size_t at = 1; at < whole.size(); ++at) {
      INFO(name, " at byte ", at);
      use(name, whole + whole.substr(0, at));
      check_refused({name, "truncated"});
      std::string flipped = whole;
      flipped[at] ^= 4;
      use(name, whole + flipped);
      CHECK((is_refused() || lines() == kRecords + kRecords));  // Some bits of a header are idle.
    }
    use(name, whole + "and then some text");
    check_refused({name, "corrupt"});
  }
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "a JSON array gives its records, however it is indented and cut") {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    Json records = Json::array();
    for (size_t count = random() % 5; count > 0; --count) {
      std::string content;
      for (size_t size = random() % 9; size > 0; --size) content += "{}[]\",\\\n a"[random() % 10];
      records.push_back({{"z", content}, {"messages", Json::array({{{content, 1.5}}})}});
    }
    std::string file = records.dump(round % 3 - 1);
    if (round % 4 == 0) {
      file.clear();
      for (const Json& record : records) file += record.dump(2) + "\n";
    }
    use("a.json", file);
    options.work.chunk_bytes = 1 + round;
    Json read = Json::array();
    std::istringstream stream(lines());
    for (std::string line; std::getline(stream, line);) read.push_back(Json::parse(line));
    CHECK(read.dump() == records.dump());
  }
}

TEST_CASE_FIXTURE(RecordFilesFixture, "a faulty JSON array is refused with its record or line") {
  const std::string whole = "[\n{\"text\": \"a\", \"b\": NaN},\n{\"text\": \"b\"}\n]";
  for (const char* name : {"a.json", "a.jsonl", "a.txt"}) {
    use(name, whole);
    CHECK(text() == "a\nb\n");
  }
  for (size_t size = 1; size < whole.size(); ++size) {
    use("a.json", whole.substr(0, size));
    check_refused({"a.json", "truncated"});
  }
  for (const auto& [file, place] : {std::pair{R"([{"text": "a"}, {"body": "b"}])", "record 2"},
                                    {R"([{"text": "a"}, {"text": b}])", "record 2"},
                                    {R"([{"text": "a"}, "b"])", "record 2"},
                                    {"[{\"text\": \"a\"}\n{\"text\": \"b\"}]", "line 2"},
                                    {"[{\"text\": \"a\"}]\n\n[]", "line 3"}}) {
    use("a.json", file);
    check_refused({"a.json", place});
  }
}

TEST_CASE_FIXTURE(RecordFilesFixture, "without the Arrow module a table says what is missing") {
  use("a.csv", "text\na\n");  // This program has no module beside it.
  check_refused({"a.csv", "Apache Arrow", "libtrainer_arrow.so"});
}

TEST_CASE("a chosen column wins over those that would decide the record's kind") {
  const auto chosen = [](const FieldOptions& fields, const char* line) {
    Json record = Json::parse(line);
    choose_fields(record, fields);
    return record.dump();
  };
  CHECK(
      chosen({.text = "body"}, R"({"prompt":1,"completion":2,"text":3,"body":4,"id":5})") ==
      R"j({"prompt (overridden)":1,"completion (overridden)":2,"text (overridden)":3,"text":4,"id":5})j");
  CHECK(chosen({.prompt = "completion", .completion = "prompt"},
               R"({"prompt":1,"completion":2})") == R"({"completion":1,"prompt":2})");
  CHECK(chosen({.completion = "answer"}, R"({"prompt":1,"answer":2,"messages":3})") ==
        R"j({"prompt":1,"completion":2,"messages (overridden)":3})j");
  CHECK(chosen({.messages = "chat"}, R"({"chat":"[{\"role\":\"user\"}]","label":"True"})") ==
        R"({"messages":[{"role":"user"}],"label":true})");
  CHECK(chosen({.completion = "label"}, R"({"prompt":"[1]","label":"1"})") ==
        R"({"prompt":"[1]","completion":"1"})");

  Json deep{{"messages", std::string(100'000, '[') + std::string(100'000, ']')}};
  choose_fields(deep, {});
  CHECK(deep["messages"].is_string());
  CHECK_THROWS_AS((FieldOptions{.text = "a", .prompt = "b"}.choices()), InputError);
  CHECK_THROWS_AS((FieldOptions{.prompt = "completion"}.choices()), InputError);
}

TEST_CASE_FIXTURE(RecordFilesFixture,
                  "data.fields is in the cache's key, and a missing column lists the others") {
  options.work.min_cached_bytes = 0;
  use("a.jsonl", R"({"title": "ab", "body": "cd"})");
  options.fields.text = "title";
  CHECK(text() == "ab\n");
  options.fields.text = "body";
  CHECK(text() == "cd\n");
  options.fields.text = "content";
  check_refused({"a.jsonl", "line 1", "data.fields.text", "\"content\"", R"("title", "body")"});
}

}  // namespace
}  // namespace trainer::data
