#include "framework/data/packing.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

TEST_CASE("every sample is dealt once, within the capacity, and the loads are even") {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t seq_len = up_to(50), micro_size = up_to(4), ranks = up_to(5), fewest = up_to(3);
    std::vector<int64_t> lengths(up_to(60));
    for (int64_t& length : lengths) length = trial % 3 == 0 ? seq_len : up_to(seq_len);
    const int64_t most = ceil_div(ceil_div(std::ssize(lengths), ranks), micro_size);
    const auto bins = deal(lengths, micro_size * seq_len, ranks, fewest, most);
    REQUIRE(std::ssize(bins) % ranks == 0);
    CHECK(std::ssize(bins) / ranks <= most);
    CHECK(std::ssize(bins) / ranks >= std::min(fewest, most));

    std::vector<int64_t> times(lengths.size()), loads;
    for (const std::vector<int64_t>& bin : bins) {
      int64_t& load = loads.emplace_back();
      for (const int64_t sample : bin) {
        load += lengths[sample];
        ++times[sample];
      }
    }
    CHECK(times == std::vector<int64_t>(lengths.size(), 1));
    CHECK(std::ranges::max(loads) <= micro_size * seq_len);
    CHECK(std::ranges::max(loads) - std::ranges::min(loads) <= std::ranges::max(lengths));
  }
}

TEST_CASE("short samples share a micro-batch") {
  CHECK(deal(std::vector<int64_t>{1, 8, 3, 4}, 8, 1, 1, 4) ==
        std::vector<std::vector<int64_t>>{{1}, {0, 2, 3}});
}

TEST_CASE_FIXTURE(DataFixture, "the documents of a token file end at the EOS, if asked") {
  use("tokens.bin", packed<uint16_t>({5, kEos, 6, 7, kEos, 8, 9}));
  request.seq_len = 6;
  options.document_mask.reset();
  request.tokenizer = tokenizer::Tokenizer::from_files(
      {{"tokenizer.json", testing::read_file(tokenizer_path("llama2"))},
       {"config.json", R"({"eos_token_id": 2})"}},
      "the test");
  CHECK_FALSE(open_tokens(options, request).splits.train->is_packed());
  options.document_mask = true;
  const auto dataset = open_tokens(options, request).splits.train;

  std::array<Ids, PackedBatch::kArrays> arrays;
  PackedBatch batch;
  for (int array = 0; array < PackedBatch::kArrays; ++array) {
    arrays.at(array).resize(PackedBatch::elements(array, 8));
    batch.arrays.at(array) = arrays.at(array).data();
  }
  batch.fill(*dataset, std::array{PackedBatch::Sample{3, 0}}, 8);
  CHECK(arrays[PackedBatch::kTargets] == Ids{kEos, -1, 7, kEos, -1, 9, -1, -1});
  CHECK(arrays[PackedBatch::kPositions] == Ids{0, 1, 0, 1, 2, 0, 0, 1});
  CHECK(arrays[PackedBatch::kCuSeqlens] == Ids{0, 2, 5, 6, 8, 0, 0, 0, 0});
  CHECK(arrays[PackedBatch::kTargetRows] == Ids{0, 2, 3, 5, -1, -1, -1, -1});
  CHECK(dataset->weight(0) == 4);

  request.tokenizer = nullptr;
  CHECK_THROWS_AS(open_tokens(options, request), InputError);
}

}  // namespace
}  // namespace trainer::data
