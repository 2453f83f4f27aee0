#include "framework/weights/embeddings.h"

#include <algorithm>
#include <random>

#include "framework/weights/listed_source.h"
#include "tests/support/support.h"

namespace trainer::weights {
namespace {

constexpr int64_t kRows = 5000, kWidth = 64;  // more than one chunk

struct Table {
  Shape shape;
  std::vector<float> values;
};

/// Rows around 3, as a real head's have a large common part.
struct Tables final : ListedSource<Table> {
  Tables() {
    std::mt19937 random(1);
    std::vector<float> values(kRows * kWidth);
    for (float& value : values) value = 2 + static_cast<float>(random() % 2001) / 1000;
    entries_["a"] = entries_["b"] = {{kRows, kWidth}, values};
  }

  std::span<float> row(int64_t index) {
    return std::span(entries_["a"].values).subspan(index * kWidth, kWidth);
  }
  std::string description() const override { return "tables"; }
  int64_t bytes_read() const override { return 0; }
  void read(const std::string& name, const Box& box, DType /*dtype*/,
            std::span<std::byte> out) override {
    const Table& table = entry_of(name);
    for_each_run(Box::full(table.shape), box, [&](int64_t from, int64_t to, int64_t count) {
      std::ranges::copy(std::as_bytes(std::span(table.values).subspan(from, count)), &out[4 * to]);
    });
  }
};

TEST_CASE("a row is untrained if it is near zero, the mean or another row") {
  Tables tables;
  CHECK_FALSE(is_untrained_row(tables, "a", 7));
  std::ranges::transform(tables.row(kRows - 1), tables.row(7).begin(),
                         [](float value) { return value + 0.02F; });
  CHECK(is_untrained_row(tables, "a", 7));
  for (const float value : {0.0F, 3.0F}) {
    std::ranges::fill(tables.row(7), value);
    CHECK(is_untrained_row(tables, "a", 7));
  }
}

TEST_CASE("tensors differ by their last value") {
  Tables tables;
  CHECK(are_equal(tables, "a", "b"));
  tables.row(kRows - 1).back() += 1;
  CHECK_FALSE(are_equal(tables, "a", "b"));
}

}  // namespace
}  // namespace trainer::weights
