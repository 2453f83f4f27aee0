#include "framework/data/packing.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <queue>

namespace trainer::data {
namespace {

using Bins = std::vector<std::vector<int64_t>>;

/// Gives each sample of `order` to the bin with the least load. Empty if one overflows.
std::optional<Bins> fill_bins(std::span<const int64_t> lengths, std::span<const int64_t> order,
                              int64_t capacity, int64_t count) {
  using Load = std::pair<int64_t, int64_t>;  // and its bin
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int64_t bin = 0; bin < count; ++bin) loads.emplace(0, bin);
  Bins bins(count);
  for (const int64_t sample : order) {
    const auto [load, bin] = loads.top();
    if (load + lengths[sample] > capacity) return std::nullopt;
    loads.pop();
    loads.emplace(load + lengths[sample], bin);
    bins[bin].push_back(sample);
  }
  for (std::vector<int64_t>& bin : bins) std::ranges::sort(bin);
  return bins;
}

}  // namespace

Bins deal(std::span<const int64_t> lengths, int64_t capacity, int64_t ranks, int64_t fewest,
          int64_t most) {
  std::vector<int64_t> longest_first(lengths.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater<>(),
                           [&](int64_t at) { return lengths[at]; });
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  int64_t count = std::min(std::max(fewest, ceil_div(total, capacity * ranks)), most);
  for (;; count = std::min(most, count + 1 + count / 32)) {
    if (auto bins = fill_bins(lengths, longest_first, capacity, count * ranks))
      return *std::move(bins);
    if (count == most) throw std::logic_error("a sample is longer than its dataset allows");
  }
}

void PackedBatch::fill(const Dataset& dataset, std::span<const Sample> samples, int64_t granule) {
  const auto place_rows = [&](int64_t place, int64_t count) {
    for (int64_t offset = 0; offset < count; ++offset, ++rows) {
      arrays[kPlaces][2 * rows] = static_cast<int32_t>(place);
      arrays[kPlaces][2 * rows + 1] = static_cast<int32_t>(offset);
    }
  };
  const auto padded = [&](int64_t count) { return std::max(granule, round_up(count, granule)); };
  rows = sequences = longest = targets = 0;
  keys.clear();
  for (const auto [place, index] : samples) {
    const auto at_row = [&](Array array) {
      return reinterpret_cast<std::byte*>(arrays[array] + rows);
    };
    dataset.read(index, std::array{at_row(kTokens), at_row(kTargets), at_row(kPositions)});
    keys.push_back(dataset.key(index));
    place_rows(place, dataset.length(index));
  }
  for (int64_t row = rows; row < padded(rows); ++row) {
    arrays[kTokens][row] = 0;
    arrays[kTargets][row] = -1;
    arrays[kPositions][row] = static_cast<int32_t>((row - rows) % dataset.seq_len());
  }
  place_rows(0, padded(rows) - rows);

  for (int32_t row = 0; row < rows; ++row) {
    if (arrays[kPositions][row] == 0) arrays[kCuSeqlens][sequences++] = row;
    longest = std::max<int64_t>(longest, arrays[kPositions][row] + 1);
    const int32_t target = arrays[kTargets][row];
    arrays[kTargetSlots][row] = target < 0 ? -1 : static_cast<int32_t>(targets);
    if (target < 0) continue;
    arrays[kTargetRows][targets] = row;
    arrays[kTargetIds][targets++] = target;
  }
  arrays[kCuSeqlens][sequences] = static_cast<int32_t>(rows);
  padded_targets = padded(targets);
  for (const Array array : {kTargetRows, kTargetIds})
    std::fill(arrays[array] + targets, arrays[array] + padded_targets, -1);
}

}  // namespace trainer::data
