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

void PackedBatch::fill(const Dataset& dataset, std::span<const Sample> samples, int64_t granule,
                       int rank, int ranks) {
  int32_t all_rows = 0;
  const auto place_rows = [&](int64_t place, int64_t count) {
    for (int32_t offset = 0; offset < count; ++offset, ++all_rows) {
      arrays[kPlaces][2 * int64_t{all_rows}] = static_cast<int32_t>(place);
      arrays[kPlaces][2 * int64_t{all_rows} + 1] = offset;
    }
  };
  const auto padded = [&](int64_t count) { return std::max(granule, round_up(count, granule)); };
  keys.clear();
  arrays[kSampleStarts][0] = 0;
  for (const auto [place, index] : samples) {
    const auto at_row = [&](Array array) {
      return reinterpret_cast<std::byte*>(arrays[array] + all_rows);
    };
    dataset.read(index, std::array{at_row(kTokens), at_row(kTargets), at_row(kPositions)});
    if (!dataset.is_packed())
      std::iota(arrays[kPositions] + all_rows,
                arrays[kPositions] + all_rows + dataset.length(index), 0);
    keys.push_back(dataset.key(index));
    place_rows(place, dataset.length(index));
    arrays[kSampleStarts][keys.size()] = all_rows;
  }
  rows = padded(ceil_div(all_rows, ranks));
  first_row = rank * rows;
  for (int64_t row = all_rows; row < rows * ranks; ++row) {
    arrays[kTokens][row] = 0;
    arrays[kTargets][row] = -1;
    arrays[kPositions][row] = static_cast<int32_t>((row - all_rows) % dataset.seq_len());
  }
  place_rows(0, rows * ranks - all_rows);

  sequences = longest = targets = 0;
  for (int32_t row = 0; row < all_rows; ++row) {
    if (arrays[kPositions][row] == 0) arrays[kCuSeqlens][sequences++] = row;
    longest = std::max<int64_t>(longest, arrays[kPositions][row] + 1);
  }
  arrays[kCuSeqlens][sequences] = all_rows;

  for (int32_t& start : std::span(arrays[kSampleStarts], keys.size() + 1))
    start = static_cast<int32_t>(std::clamp<int64_t>(start - first_row, 0, rows));
  for (int32_t row = 0; row < rows; ++row) {
    const int32_t target = arrays[kTargets][first_row + row];
    arrays[kTargetSlots][row] = target < 0 ? -1 : static_cast<int32_t>(targets);
    if (target < 0) continue;
    arrays[kTargetRows][targets] = row;
    arrays[kTargetIds][targets++] = target;
  }
  padded_targets = padded(targets);
  for (const Array array : {kTargetRows, kTargetIds})
    std::fill(arrays[array] + targets, arrays[array] + padded_targets, -1);
}

}  // namespace trainer::data
