#include "framework/io/hdf5_file.h"
#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrompts = R"({"prompt": "ab", "completion": "c"}
{"prompt": "", "completion": ""}
{"prompt": "", "completion": "defgh"}
{"prompt": "ijklm", "completion": "n"}
{"prompt": "o", "completion": "p"})";

std::vector<Ids> samples_of(const Splits& splits) {
  std::vector<Ids> all;
  for (const auto& dataset : {splits.train, splits.validation}) {
    for (int64_t index = 0; dataset && index < dataset->size(); ++index) {
      const Sample sample = sample_of(*dataset, index);
      all.insert(all.end(), {sample.tokens, sample.targets});
    }
  }
  return all;
}

struct PreparedFixture : DataFixture {
  PreparedFixture() { options.tokenizer = "bytes"; }

  std::string prepare() const {
    return prepare_tokens(options, request.tokenizer, request.vocab_size, output);
  }
  std::string refusal() const {
    return testing::message_of<InputError>([&] { prepare(); });
  }
  Hdf5Reader::Integers find(const std::string& name) const {
    return Hdf5Reader(output).find(name).value();
  }
  std::string dataset(const std::string& name) const {
    const auto [offset, width, shape] = find(name);
    return testing::read_file(output).substr(offset, width * count_of(shape));
  }
  /// The prepared file alone gives all that the source and its tokenizer do.
  void check_like_source() {
    prepare();
    options.val_fraction = 0.25;
    Options prepared = options;
    prepared.path = {output};
    prepared.tokenizer = "auto";
    for (const int64_t seq_len : {2, 3}) {
      request.seq_len = seq_len;
      const TokenData expected = open();
      const TokenData actual = open_tokens(prepared, {.seq_len = seq_len});
      CHECK(samples_of(actual.splits) == samples_of(expected.splits));
      CHECK(actual.splits.fingerprint == expected.splits.fingerprint);
      REQUIRE((actual.tokenizer == nullptr) == (expected.tokenizer == nullptr));
      if (actual.tokenizer) CHECK(actual.tokenizer->serialize() == expected.tokenizer->serialize());
    }
  }

  fs::path output = dir / "new/out.h5";
};

TEST_CASE_FIXTURE(PreparedFixture, "documents end with the EOS, and ids above 65535 come back") {
  options.tokenizer = "auto";
  request.tokenizer = tokenizer::Tokenizer::from_files(
      {{"config.json", R"({"eos_token_id": 2})"}, {"tokenizer.json", R"({"model": {"merges": [],
        "vocab": {"a": 0, "\n": 1, "$": 2, "b": 70000}}})"}},
      "org/model");
  options.path = {dir.write("1.txt", "abba"), dir.write("2.txt", ""), dir.write("3.txt", "bab")};
  check_like_source();
  CHECK(dataset("tokens") == packed<uint32_t>({0, 70000, 70000, 0, 1, 2, 70000, 0, 70000, 1, 2}));

  use("a.jsonl", "{\"text\": \"abba\"}\n{\"text\": \"ba\"}\n");
  check_like_source();
  CHECK(dataset("tokens") == packed<uint32_t>({0, 70000, 70000, 0, 2, 70000, 0, 2}));
}

TEST_CASE_FIXTURE(PreparedFixture, "prompts are kept whole, with their masks") {
  use("a.jsonl", kPrompts);
  check_like_source();
  CHECK(dataset("loss_mask") ==
        packed<uint8_t>({0, 0, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0, 1, 1}));
  CHECK(dataset("records") == packed<uint64_t>({4, 2, 0, 0, 6, 0, 7, 5, 3, 1}));
}

TEST_CASE_FIXTURE(PreparedFixture, "characters and token files can be prepared") {
  options.tokenizer = "chars";
  use("a.txt", "one two three\n");
  check_like_source();
  options.path = {output};
  CHECK(open().tokenizer->vocab_size() == 9);
  use("a.bin", packed<uint16_t>(rising(0, 20)));
  check_like_source();
}

TEST_CASE_FIXTURE(PreparedFixture, "files of version 1 give the samples that they always have") {
  const fs::path folder = fs::path(TRAINER_SOURCE_DIR) / "tests/data/prepared/1";
  options.tokenizer = "auto";
  options.path = {folder / "texts.h5"};
  CHECK(open().tokenizer->decode(training_tokens()) == "ab\nba\n");
  CHECK(fingerprint() == "6 tokens, 74c3a0889cca485a");
  options.path = {folder / "prompts.h5"};
  request.seq_len = 3;
  CHECK(samples_of(open().splits) == std::vector<Ids>{{'a', 'b', 'c'},
                                                      {-1, 'c', '\n'},
                                                      {'d', 'e', 'f'},
                                                      {'e', 'f', 'g'},
                                                      {'o', 'p', 0},
                                                      {'p', '\n', -1}});
  CHECK(fingerprint() == "11 tokens, 6c93f9d545acbb5a");
}

TEST_CASE_FIXTURE(PreparedFixture, "several files are one stream, if they were prepared alike") {
  const auto prepare_as = [&](const std::string& name, const std::string& source,
                              std::string_view text) {
    use(source, text);
    output = dir / "set" / name;
    prepare();
    options.path = {dir / "set"};
  };
  prepare_as("1.h5", "a.jsonl", kPrompts);
  const int64_t once = open().splits.train->size();
  prepare_as("2.h5", "a.jsonl", kPrompts);
  CHECK(open().splits.train->size() == 2 * once);
  CHECK(sample_of(*open().splits.train, once).tokens == Ids{'d'});
  prepare_as("2.h5", "a.txt", "ab");
  check_refused({"1.h5", "2.h5", "kinds of records"});
  prepare_as("1.h5", "a.txt", "c");
  CHECK(training_tokens() == Ids{'c', '\n', 'a', 'b', '\n'});
  options.tokenizer = "chars";
  prepare_as("1.h5", "a.txt", "c");
  check_refused({"1.h5", "2.h5", "different tokenizers"});
}

TEST_CASE_FIXTURE(PreparedFixture, "a model's tokenizer must give the file's ids their meaning") {
  options.tokenizer = tokenizer_path("gpt2");
  use("a.txt", "The lamp");
  prepare();
  options.path = {output};
  options.tokenizer = "auto";
  const std::string respelled = " " + testing::read_file(tokenizer_path("gpt2"));
  request.tokenizer =
      tokenizer::Tokenizer::from_files({{"tokenizer.json", respelled}}, "org/model");
  CHECK(open().tokenizer == request.tokenizer);
  request.tokenizer = tokenizer::Tokenizer::from_path(tokenizer_path("llama2"));
  check_refused({"out.h5", "another tokenizer"});
}

TEST_CASE_FIXTURE(PreparedFixture, "completions must end with a token that stops the model") {
  const auto ending_with = [](const std::string& ids) {
    return tokenizer::Tokenizer::from_files(
        {{"config.json", R"({"eos_token_id": )" + ids + "}"},
         {"tokenizer.json", R"({"model": {"merges": [], "vocab": {"a": 0, "$": 1, "#": 2}}})"}},
        "org/model");
  };
  options.tokenizer = "auto";
  request.tokenizer = ending_with("1");
  use("a.jsonl", R"({"prompt": "a", "completion": "a"})");
  prepare();
  options.path = {output};
  request.tokenizer = ending_with("[2, 1]");
  CHECK(open().splits.train->size() == 1);
  request.tokenizer = ending_with("2");
  check_refused({"out.h5", "the id 1", "EOS is 2"});
}

TEST_CASE_FIXTURE(PreparedFixture, "a mask that version 1 does not read is refused, not skipped") {
  for (const bool has_mask : {false, true}) {
    options.path = {dir / fmt::format("{}.h5", has_mask)};
    Hdf5File file(options.path[0], 2);
    file.label("prepared_version", 1);
    if (has_mask) file.reserve_bytes("loss_mask", 8);
    file.reserve_unsigned("tokens", 2, {8});
    file.close();
    if (!has_mask) CHECK(training_tokens().size() == 8);
  }
  check_refused({"true.h5", "/loss_mask", "prepared_version"});
}

TEST_CASE_FIXTURE(PreparedFixture, "the stored files of version 2 keep their masks and documents") {
  const fs::path stored = fs::path(TRAINER_SOURCE_DIR) / "tests/data/prepared/2";
  options.tokenizer = "auto";
  options.document_mask.reset();
  options.path = {stored / "texts.h5"};
  request.seq_len = 6;
  CHECK(sample_of(*open().splits.train, 0).targets == Ids{'b', '\n', -1, 'd', 'e', '\n'});

  options.path = {stored / "chats.h5"};
  request.seq_len = 15;
  const TokenData chats = open();
  CHECK(chats.has_conversations);
  CHECK(chats.chat_template.starts_with("{% for m in messages %}"));
  CHECK(sample_of(*chats.splits.train, 0).targets ==
        Ids{-1, -1, -1, -1, -1, 'b', '\n', -1, -1, -1, -1, -1, -1, 'd', '\n'});
}

TEST_CASE_FIXTURE(PreparedFixture, "training obeys a mask that another program wrote") {
  const auto targets_with = [&](const std::string& name, bool has_records) {
    options.path = {dir / name};
    Hdf5File file(options.path[0], 3);
    file.label("prepared_version", 2);
    std::map<int64_t, std::string> parts{
        {file.reserve_unsigned("tokens", 2, {5}), packed<uint16_t>({1, 2, 3, 4, 5})},
        {file.reserve_bytes("loss_mask", 5), {1, 7, 0, 1, 0}}};
    if (has_records) parts[file.reserve_uint64("records", {1, 2})] = packed<uint64_t>({5, 3});
    file.close();
    std::string bytes = testing::read_file(options.path[0]);
    for (const auto& [offset, part] : parts) bytes.replace(offset, part.size(), part);
    use(name, bytes);
    request.seq_len = 4;
    const auto train = open().splits.train;
    CHECK(train->weight(0) == 2);
    return sample_of(*train, 0).targets;
  };
  CHECK(targets_with("stream.h5", false) == Ids{2, -1, 4, -1});
  CHECK(targets_with("records.h5", true) == Ids{2, -1, 4, -1});
}

TEST_CASE_FIXTURE(PreparedFixture, "a failure leaves the earlier file, and no other is replaced") {
  use("a.txt", "ab");
  prepare();
  const std::string earlier = testing::read_file(output);
  use("a.txt", "az");
  request.vocab_size = 100;
  testing::check_mentions(refusal(), {"a.txt", "token 1 "});
  use("a.txt", "");
  testing::check_mentions(refusal(), {"a.txt", "no tokens"});
  options.path = {output};
  testing::check_mentions(refusal(), {"prepared already"});
  CHECK(testing::read_file(output) == earlier);
  CHECK(std::distance(fs::directory_iterator(output.parent_path()), {}) == 1);

  for (const fs::path& other : {dir / "a.txt", dir.path()}) {
    output = other;
    testing::check_mentions(refusal(), {"prepare.output", "not prepared data"});
  }
  options.weights = {1};
  testing::check_mentions(refusal(), {"data.weights"});
}

TEST_CASE_FIXTURE(PreparedFixture, "a corrupt, foreign or newer file is refused") {
  for (const auto& [source, table] : {std::pair{"a.jsonl", "records"}, {"a.txt", "spans"}}) {
    use(source, std::string_view(table) == "records" ? kPrompts : "Plain text.");
    prepare();
    std::string bytes = testing::read_file(output);
    use("cut.h5", bytes.substr(0, bytes.size() - 1));
    check_refused({"cut.h5", "truncated"});
    bytes[find(table).offset + 1] = 1;
    use("bad.h5", bytes);
    check_refused({"bad.h5", "row 0", table});
  }
  for (const auto& [version, cause] :
       {std::pair{0, "did not write"}, {1, "no /tokens"}, {3, "version 3"}}) {
    options.path = {dir / fmt::format("{}.h5", version)};
    Hdf5File file(options.path[0], 0);
    if (version > 0) file.label("prepared_version", version);
    file.close();
    check_refused({".h5", cause});
  }
}

}  // namespace
}  // namespace trainer::data
