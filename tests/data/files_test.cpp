#include <fstream>

#include <sys/stat.h>

#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

constexpr int32_t kGpt2Magic = 20240520;
constexpr int32_t kLlama3Magic = 20240801;

std::string llmc_header(int32_t magic, int32_t version, int32_t count) {
  Ids header{magic, version, count};
  header.resize(256);
  return packed<int32_t>(header);
}

TEST_CASE_FIXTURE(DataFixture, "a folder, a glob and a list give one stream in sorted order") {
  const auto root = dir / "set [v1]";
  const auto b = dir.write(root / "b.bin", packed<uint16_t>({3, 4}));
  const auto c = dir.write(root / "more/c.bin", packed<uint16_t>({5}));
  const auto a = dir.write(root / "a.bin", packed<uint16_t>({1, 2}));
  for (const char* clutter : {".DS_Store", ".git/HEAD", "a.bin~", "desktop.ini", "Thumbs.db"})
    dir.write(root / clutter, "hidden");

  options.path = {root};
  CHECK(training_tokens() == Ids{1, 2, 3, 4, 5});
  options.path = {root / "*.bin"};
  CHECK(training_tokens() == Ids{1, 2, 3, 4});
  options.path = {c, b, a};
  CHECK(training_tokens() == Ids{1, 2, 3, 4, 5});

  options.path = {a, root};
  check_refused({"a.bin", "twice"});
  options.path = {a, root / "*.txt"};
  check_refused({"data.path", "*.txt", "no file"});
  options.path = {root};
  dir.write(root / "README", "Tokens.\n");
  check_refused({"README", "a.bin", "mixes", "glob", "data.weights"});
}

TEST_CASE_FIXTURE(DataFixture, "a pipe or a broken link is refused") {
  options.path = {dir.path()};
  std::filesystem::create_symlink(dir / "gone", dir / "link.bin");
  check_refused({"link.bin", "No such file"});
  REQUIRE(mkfifo((dir / "fifo.bin").c_str(), 0600) == 0);
  check_refused({"fifo.bin", "pipe"});
}

TEST_CASE_FIXTURE(DataFixture, "llm.c's header is read, and never taken for tokens") {
  const Ids narrow{50256, 7, 65535};
  const Ids wide{128000, 7, 65536};
  for (const Format format : {Format::Auto, Format::Bin}) {
    options.format = format;
    use("shard.bin", llmc_header(kGpt2Magic, 1, 3) + packed<uint16_t>(narrow));
    CHECK(training_tokens() == narrow);
    use("shard.bin", llmc_header(kLlama3Magic, 7, 3) + packed<uint32_t>(wide));
    CHECK(training_tokens() == wide);
    use("shard.bin", llmc_header(kGpt2Magic, 1, 3) + packed<uint32_t>(wide));
    CHECK(training_tokens() == wide);

    use("cut.bin", llmc_header(kGpt2Magic, 1, 4) + packed<uint16_t>(narrow));
    check_refused({"cut.bin", "4 tokens", "1032 bytes", "1030"});
    use("cut.bin", llmc_header(kGpt2Magic, 1, 4).substr(0, 12));
    check_refused({"cut.bin", "it has 12"});
    use("newer.bin", llmc_header(kGpt2Magic, 2, 3) + packed<uint16_t>(narrow));
    check_refused({"newer.bin", "version 2"});
    use("weights.bin", llmc_header(20240326, 3, 1024));
    check_refused({"weights.bin", "20240326"});
  }
}

TEST_CASE_FIXTURE(DataFixture, "other formats are refused by name") {
  options.tokenizer = "bytes";
  for (const auto& [name, kind] : {std::pair{"a.npy", "NumPy"},
                                   {"A.ZIP", "archive"},
                                   {"a.h5", "HDF5"},
                                   {"a.txt.gz", "compressed"},
                                   {"a.parquet", "Parquet"},
                                   {"a.xlsx", "CSV"}}) {
    use(name, "[]\n");
    options.format = Format::Auto;
    check_refused({name, kind});
    options.format = Format::Text;
    CHECK(training_tokens() == Ids{'[', ']', '\n'});
  }
}

TEST_CASE_FIXTURE(DataFixture, "other formats are refused whatever they are called") {
  for (const Format format : {Format::Auto, Format::Text, Format::Bin}) {
    options.format = format;
    for (const auto& [start, kind] : {std::pair{"\x04\x22\x4d\x18", "compressed"},
                                      {"PK\x03\x04", "archive"},
                                      {"\x89HDF\r\n\x1a\n", "HDF5"},
                                      {"\x93NUMPY", "NumPy"},
                                      {"version https://git-lfs.", "git lfs pull"}}) {
      use("a.bin", start);
      check_refused({"a.bin", kind});
    }
  }
}

TEST_CASE_FIXTURE(DataFixture, "a .bin that is not uint16 is refused") {
  use("odd.bin", "\1\2\3");
  check_refused({"odd.bin", "odd number"});
  use("text.bin", std::string(2000, 'a'));
  check_refused({"text.bin", "data.format=text"});
  use("small.bin", packed<uint32_t>(Ids(1000, 60)));
  check_refused({"small.bin", "32-"});
  use("wide.bin", packed<int64_t>(rising(1000, 300)));
  check_refused({"wide.bin", "64-bit"});
  use("wide.bin", packed<uint32_t>(rising(1000, 300)));
  check_refused({"wide.bin", "32-", "data.format=bin"});
  options.format = Format::Bin;
  CHECK(training_tokens().size() == 600);

  options.format = Format::Auto;
  use("characters.bin", packed<uint16_t>(Ids(2000, 'a')));
  CHECK(training_tokens() == Ids(2000, 'a'));
}

TEST_CASE_FIXTURE(DataFixture, "an id beyond the vocabulary is named with its file and position") {
  options.path = {dir.write("a.bin", packed<uint16_t>({1, 2})),
                  dir.write("b.bin", packed<uint16_t>({3, 4, 512}))};
  request.vocab_size = 513;
  CHECK(training_tokens() == Ids{1, 2, 3, 4, 512});
  request.vocab_size = 512;
  check_refused({"b.bin", "token 2 ", "id 512", "vocabulary of 512"});
  options.val_fraction = 0.4;
  check_refused({"b.bin", "token 2 "});

  request.vocab_size.reset();
  use("negative.bin", llmc_header(kLlama3Magic, 7, 4) + packed<int32_t>({1, -1, 2, 3}));
  check_refused({"negative.bin", "token 1 ", "4294967295"});
}

TEST_CASE_FIXTURE(DataFixture, "ten billion tokens open without being read") {
  constexpr int64_t kTokens = 10'000'000'001;
  constexpr int64_t kFar = 9'000'000'000;
  use("sparse.bin", "");
  std::filesystem::resize_file(options.path[0], 2 * kTokens);
  std::fstream file(options.path[0], std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(2 * kFar) << packed<uint16_t>({1, 2, 3, 4, 5, 999}) << std::flush;

  request = {.seq_len = 4, .vocab_size = 100};
  const auto train = open().splits.train;
  CHECK(train->size() == 2'500'000'000);
  CHECK(sample_of(*train, kFar / 4).targets == Ids{2, 3, 4, 5});
  testing::check_mentions(testing::message_of<InputError>([&] { sample_of(*train, kFar / 4 + 1); }),
                          {"sparse.bin", "token 9000000005 ", "id 999"});
}

}  // namespace
}  // namespace trainer::data
