#include <random>

#include "framework/data/text/token_samples.h"
#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

TEST_CASE_FIXTURE(DataFixture, "training takes whole samples and validation pads its last") {
  use("a.bin", packed<uint16_t>(rising(100, 16)));
  options.val_fraction = 0.375;
  request.seq_len = 4;
  const Splits splits = open().splits;

  REQUIRE(splits.train->size() == 2);
  CHECK(sample_of(*splits.train, 1).tokens == Ids{104, 105, 106, 107});
  CHECK(sample_of(*splits.train, 1).targets == Ids{105, 106, 107, 108});
  CHECK(splits.train->weight(1) == 4);
  CHECK_THROWS_AS(sample_of(*splits.train, 2), std::out_of_range);

  REQUIRE(splits.validation->size() == 2);
  CHECK(sample_of(*splits.validation, 0).tokens == Ids{110, 111, 112, 113});
  CHECK(sample_of(*splits.validation, 1).tokens == Ids{114, 0, 0, 0});
  CHECK(sample_of(*splits.validation, 1).targets == Ids{115, -1, -1, -1});
  CHECK(splits.validation->weight(1) == 1);

  CHECK(sample_of(*splits.train, std::nullopt).tokens == Ids{0, 0, 0, 0});
  CHECK(sample_of(*splits.train, std::nullopt).targets == Ids{-1, -1, -1, -1});
}

TEST_CASE_FIXTURE(DataFixture, "the held-out tenth is the one that nanoGPT cuts") {
  use("a.bin", packed<uint16_t>(rising(0, 1'115'394)));
  options.val_fraction = 0.1;
  const Splits splits = open().splits;
  CHECK(splits.train->size() + 1 == 1'003'854);
  CHECK(splits.validation->size() + 1 == 111'540);
}

TEST_CASE_FIXTURE(DataFixture,
                  "validation is val_path, else the fraction, else for eval the path") {
  use("train.bin", packed<uint16_t>(rising(0, 20)));
  CHECK(open().splits.validation == nullptr);
  request.for_training = false;
  CHECK(tokens_of(*open().splits.validation) == rising(0, 20));

  options.val_fraction = 0.25;
  CHECK(tokens_of(*open().splits.validation) == rising(15, 5));

  options.val_path = {dir.write("val.bin", packed<uint16_t>(rising(70, 3)))};
  request.for_training = true;
  CHECK(tokens_of(*open().splits.validation) == rising(70, 3));
  CHECK(training_tokens() == rising(0, 20));

  request.for_training = false;
  options.path = {dir / "on another machine.bin"};
  CHECK(tokens_of(*open().splits.validation) == rising(70, 3));
}

TEST_CASE_FIXTURE(DataFixture, "too little data is refused") {
  check_refused({"data.path is not set"});
  use("short.bin", "");
  check_refused({"short.bin", "has 0 tokens"});

  use("short.bin", packed<uint16_t>(rising(0, 8)));
  request.seq_len = 8;
  check_refused({"data.path", "short.bin", "has 8 tokens", "needs 9", "data.seq_len"});
  request.seq_len = 7;
  CHECK(open().splits.train->size() == 1);

  request.seq_len = 2;
  options.val_fraction = 0.01;
  check_refused({"short.bin", "validation", "data.val_fraction"});
  options.val_path = {dir.write("empty.bin", "")};
  check_refused({"data.val_path", "empty.bin"});
}

TEST_CASE("samples and the fingerprint do not depend on how files divide the tokens") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 40; ++trial) {
    CAPTURE(trial);
    DataFixture divided;
    int32_t total = 0;
    for (char name = 'a'; name < 'k' || total < 20; ++name) {
      const auto count = static_cast<int32_t>(random() % 9);
      divided.dir.write(name + std::string(".bin"), packed<uint16_t>(rising(total, count)));
      total += count;
    }
    divided.options.path = {divided.dir.path()};
    const int32_t seq_len = 1 + trial % 19;
    divided.request.seq_len = seq_len;
    CHECK(divided.training_tokens() == rising(0, (total - 1) / seq_len * seq_len + 1));

    DataFixture whole;
    whole.use("whole.bin", packed<uint16_t>(rising(0, total)));
    CHECK(divided.fingerprint() == whole.fingerprint());

    divided.request.for_training = false;
    CHECK(tokens_of(*divided.open().splits.validation) == rising(0, total));
  }
}

TEST_CASE_FIXTURE(DataFixture, "fingerprints are the ones that checkpoints hold") {
  use("a.bin", packed<uint16_t>(rising(0, 100)));
  CHECK(fingerprint() == "100 tokens, cc105a6185fea426");
  use("a.bin", packed<uint16_t>(rising(0, 3'000'000)));
  CHECK(fingerprint() == "3000000 tokens, 7b9327cab5f24ed0");
  use("a.txt", "hello world\n");
  options.tokenizer = "chars";
  CHECK(fingerprint() == "12 tokens, 1be8dadf5da094aa");
}

TEST_CASE_FIXTURE(DataFixture, "the fingerprint follows the training tokens alone") {
  Ids ids = rising(0, 20'000);
  use("a.bin", packed<uint16_t>(ids));
  const std::string original = fingerprint();

  options.val_path = {dir.write("val.bin", packed<uint16_t>({1, 2}))};
  request.tokenizer = tokenizer::Tokenizer::restore(R"({"type":"bytes"})");
  request.vocab_size = 50'000;
  CHECK(fingerprint() == original);

  for (const int at : {0, 8192, 19'999}) {
    ++ids[at];
    use("a.bin", packed<uint16_t>(ids));
    CHECK(fingerprint() != original);
    --ids[at];
  }
  use("a.bin", packed<uint16_t>(ids));
  options.val_path.clear();
  options.val_fraction = 0.1;
  CHECK(fingerprint() != original);
}

TEST_CASE("a placeholder has the fields of real data") {
  const auto placeholder = placeholder_tokens(3, 50);
  CHECK(placeholder->size() == 50);
  CHECK(placeholder->weight(49) == 3);
  CHECK(sample_of(*placeholder, 49).targets == Ids{0, 0, 0});
  const std::vector<Field> fields = placeholder->fields();
  REQUIRE(fields.size() == 2);
  CHECK(fields[0].name == "tokens");
  CHECK(fields[1].name == "targets");
  CHECK(fields[1].dtype == DType::I32);
  CHECK(fields[1].shape == Shape{3});
}

}  // namespace
}  // namespace trainer::data
