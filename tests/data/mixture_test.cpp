#include "framework/data/mixture.h"

#include <cmath>
#include <random>

#include <fmt/ranges.h>

#include "framework/data/text/token_samples.h"
#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

/// The first token of each of the first `count` draws.
Ids drawn(const Dataset& dataset, int count, bool shuffle, uint64_t seed = 1) {
  Ids ids;
  for (int position = 0; position < count; ++position)
    ids.push_back(sample_of(dataset, dataset.draw(position, shuffle, seed)).tokens[0]);
  return ids;
}

struct MixtureFixture : DataFixture {
  MixtureFixture() {
    options.path = {dir.write("z.bin", packed<uint16_t>(rising(0, 5))),
                    dir.write("a.bin", packed<uint16_t>(rising(100, 11)))};
    options.weights = {3, 1};
  }
};

TEST_CASE_FIXTURE(MixtureFixture, "the order and the fingerprint are those that checkpoints hold") {
  const Splits splits = open().splits;
  CHECK(splits.train->size() == 14);
  CHECK(drawn(*splits.train, 12, false) == Ids{0, 1, 100, 2, 3, 0, 101, 1, 2, 3, 102, 0});
  CHECK(fmt::format("{}", fmt::join(drawn(*splits.train, 12, true), " ")) ==
        "2 0 103 1 3 2 106 1 3 0 100 0");
  CHECK(splits.fingerprint == "16 tokens, 83fc66db87df92bb");
  testing::check_mentions(splits.notes.at(0), {"z.bin", "75%", "2.62 times", "4 samples"});

  options.weights = {0.75, 0.25};
  CHECK(fingerprint() == splits.fingerprint);
  options.weights = {2, 1};
  CHECK(fingerprint() != splits.fingerprint);
}

TEST_CASE("any stretch of draws has the weights' shares, and repeats no sample too early") {
  std::mt19937 random(11);
  for (int trial = 0; trial < 40; ++trial) {
    constexpr int64_t kSamples = 7;
    std::vector<double> weights(2 + random() % 7);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(random() % 1000 / 200.0);
    const auto mixture =
        mix(std::vector(weights.size(), placeholder_tokens(1, kSamples)), shares_of(weights));
    const int64_t start = trial % 2 == 0 ? 0 : int64_t{1} << 55;
    std::vector<int> draws(weights.size());
    std::vector<int> visits(mixture->size());
    double worst = 0;
    bool is_even = true;
    for (int count = 1; count <= 1000; ++count) {
      const int64_t index = mixture->draw(start + count - 1, true, trial);
      const int64_t source = index / kSamples;
      is_even &= visits.at(index)++ == draws[source]++ / kSamples;
      worst = testing::worse(worst, std::abs(draws[source] - count * weights[source] / total));
    }
    CHECK(worst <= 3);
    if (start == 0) CHECK(is_even);
  }
}

TEST_CASE_FIXTURE(MixtureFixture, "sources may differ in kind, and each gives up its own end") {
  options.tokenizer = "bytes";
  options.path[1] = dir.write("a.jsonl", R"({"prompt": "a", "completion": "b"}
                                            {"prompt": "c", "completion": "d"})");
  options.val_fraction = 0.4;
  const Splits splits = open().splits;
  CHECK(drawn(*splits.train, 7, false) == Ids{0, 1, 'a', 0, 1, 0, 'a'});
  REQUIRE(splits.validation->size() == 2);
  CHECK(sample_of(*splits.validation, 0).targets == Ids{4});
  CHECK(sample_of(*splits.validation, 1).targets == Ids{'d'});
}

TEST_CASE_FIXTURE(MixtureFixture, "a weight of 0 leaves an entry out, and bad weights are named") {
  options.weights = {1};
  check_refused({"data.weights has 1", "2 entries", "data.weights=null"});
  options.weights = {0, 0};
  check_refused({"data.weights", "all 0"});
  options.weights = {1, 1};
  request.seq_len = 5;
  check_refused({"z.bin", "5 tokens"});

  options.weights = {0, 1e-300};
  const std::string alone = fingerprint();
  options.weights.clear();
  options.path = {dir / "a.bin"};
  CHECK(fingerprint() == alone);
}

}  // namespace
}  // namespace trainer::data
