// Changing the order here changes how a stopped run continues.

#include "framework/data/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "kernels/api/random.h"

namespace trainer::data {
namespace {

/// How many of the first `draws` go to a part that has `share` of `total`, to the nearest one.
int64_t draws_of_part(int64_t draws, int64_t share, int64_t total) {
  return static_cast<int64_t>((static_cast<__int128_t>(draws) * share + total / 2) / total);
}

class Mixture final : public Dataset {
 public:
  Mixture(std::vector<std::shared_ptr<const Dataset>> sources, std::span<const int64_t> shares)
      : sources_(std::move(sources)) {
    for (const auto& source : sources_) starts_.push_back(starts_.back() + source->size());
    std::partial_sum(shares.begin(), shares.end(), std::back_inserter(shares_before_));
  }

  int64_t size() const override { return starts_.back(); }
  std::vector<Field> fields() const override { return sources_[0]->fields(); }
  int64_t seq_len() const override { return sources_[0]->seq_len(); }

  /// Halves the sources until one is left, and deals the draws evenly between the halves.
  int64_t draw(int64_t position, bool shuffle, uint64_t seed) const override {
    size_t first = 0;
    for (size_t end = sources_.size(); end - first > 1;) {
      const size_t middle = std::midpoint(first, end);
      const int64_t share = shares_before_[middle] - shares_before_[first];
      const int64_t total = shares_before_[end] - shares_before_[first];
      const int64_t earlier = draws_of_part(position, share, total);
      if (draws_of_part(position + 1, share, total) > earlier) {
        end = middle;
        position = earlier;
      } else {
        first = middle;
        position -= earlier;
      }
    }
    const uint64_t own_seed = random_key(seed, "data.source." + std::to_string(first));
    return starts_[first] + sources_[first]->draw(position, shuffle, own_seed);
  }

  int64_t length(int64_t index) const override { return ask(&Dataset::length, index); }
  bool is_packed() const override { return sources_[0]->is_packed(); }
  int64_t max_length() const override { return sources_[0]->max_length(); }
  double mean_length() const override {
    double sum = 0;
    for (size_t at = 0; at < sources_.size(); ++at) {
      sum += sources_[at]->mean_length() *
             static_cast<double>(shares_before_[at + 1] - shares_before_[at]);
    }
    return sum / static_cast<double>(shares_before_.back());
  }
  uint64_t key(int64_t index) const override { return ask(&Dataset::key, index); }
  int64_t weight(int64_t index) const override { return ask(&Dataset::weight, index); }
  int64_t targets(int64_t index) const override { return ask(&Dataset::targets, index); }

  void read(int64_t index, std::span<std::byte* const> out) const override {
    const size_t source = source_of(index);
    sources_[source]->read(index - starts_[source], out);
  }
  void read_padding(std::span<std::byte* const> out) const override {
    sources_[0]->read_padding(out);
  }

 private:
  template <class Answer>
  Answer ask(Answer (Dataset::*question)(int64_t) const, int64_t index) const {
    const size_t source = source_of(index);
    return (*sources_[source].*question)(index - starts_[source]);
  }

  size_t source_of(int64_t index) const {
    if (index < 0 || index >= size()) throw std::out_of_range("the data has no such sample");
    return std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  }

  std::vector<std::shared_ptr<const Dataset>> sources_;
  std::vector<int64_t> starts_{0}, shares_before_{0};
};

}  // namespace

std::vector<int64_t> shares_of(std::span<const double> weights) {
  const double largest = std::ranges::max(weights);
  std::vector<int64_t> shares;
  // 720720 is a multiple of every number up to 16, so simple ratios stay exact.
  constexpr double kLargestShare = 720720e6;
  for (const double weight : weights)
    shares.push_back(std::max<int64_t>(std::llround(weight / largest * kLargestShare), 1));
  return shares;
}

std::shared_ptr<const Dataset> mix(std::vector<std::shared_ptr<const Dataset>> sources,
                                   std::span<const int64_t> shares) {
  if (sources.size() == 1) return sources[0];
  return std::make_shared<Mixture>(std::move(sources), shares);
}

}  // namespace trainer::data
