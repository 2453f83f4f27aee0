#include "framework/data/sampler.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tests/support/support.h"

namespace trainer::data {
namespace {

using Order = std::vector<int64_t>;

Order epoch_of(const Sampler& sampler, int64_t epoch) {
  Order order(sampler.size);
  for (int64_t at = 0; at < sampler.size; ++at) order[at] = sampler.at(epoch * sampler.size + at);
  return order;
}

TEST_CASE("every epoch visits every sample once") {
  for (const int64_t size : {1, 2, 3, 7, 255, 256, 257, 1024, 1025, 4099}) {
    Order each(size);
    std::iota(each.begin(), each.end(), 0);
    for (const int64_t epoch : {0, 1, 1000}) {
      CHECK(epoch_of({size, false, 5}, epoch) == each);
      Order shuffled = epoch_of({size, true, 5}, epoch);
      std::ranges::sort(shuffled);
      CHECK(shuffled == each);
    }
  }
}

TEST_CASE("the order depends on the seed and the epoch") {
  const Order first = epoch_of({100, true, 5}, 0);
  CHECK(epoch_of({100, true, 6}, 0) != first);
  CHECK(epoch_of({100, true, 5}, 1) != first);
  CHECK(epoch_of({100, true, 5}, int64_t{1} << 32) != first);
}

TEST_CASE("no order of a few samples is favoured") {
  std::map<Order, int> counts;
  for (int epoch = 0; epoch < 2400; ++epoch) ++counts[epoch_of({4, true, 1}, epoch)];
  REQUIRE(counts.size() == 24);
  double chi_squared = 0;
  for (const auto& entry : counts) chi_squared += (entry.second - 100) * (entry.second - 100) / 1e2;
  CHECK(chi_squared < 49.7);  // p = 0.001 at 23 degrees of freedom
}

TEST_CASE("the order is the one that saved runs continue in") {
  CHECK(epoch_of({10, true, 1337}, 0) == Order{1, 0, 7, 6, 9, 8, 2, 5, 4, 3});
  CHECK(epoch_of({10, true, 1337}, 1) == Order{5, 7, 8, 0, 2, 9, 3, 6, 4, 1});
  const Sampler huge{10'000'000'000, true, 1};
  CHECK(Order{huge.at(0), huge.at(1), huge.at(huge.size)} ==
        Order{8955008208, 1334041264, 534641910});
}

TEST_CASE("there is no position in empty data") {
  CHECK_THROWS_AS((Sampler{0, true, 1}.at(0)), std::out_of_range);
}

}  // namespace
}  // namespace trainer::data
