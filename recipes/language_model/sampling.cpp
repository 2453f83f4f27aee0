#include "recipes/language_model/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trainer::recipes {

int32_t sample(std::span<const float> logits, const engine::GenerateOptions& options,
               double chance) {
  if (std::any_of(logits.begin(), logits.end(), [](float logit) { return std::isnan(logit); }))
    throw std::runtime_error("the model's output is not a number; look at the weights");
  const auto best = std::max_element(logits.begin(), logits.end());
  if (options.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (options.top_k > 0 || options.top_p < 1)
    std::stable_sort(ids.begin(), ids.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  if (options.top_k > 0) ids.resize(std::min(options.top_k, std::ssize(ids)));

  std::vector<double> cumulative(ids.size());
  std::transform_inclusive_scan(
      ids.begin(), ids.end(), cumulative.begin(), std::plus<>(),
      [&](int32_t id) { return std::exp((logits[id] - *best) / options.temperature); });
  const auto last =
      std::lower_bound(cumulative.begin(), cumulative.end() - 1, options.top_p * cumulative.back());
  return ids[std::upper_bound(cumulative.begin(), last, chance * *last) - cumulative.begin()];
}

}  // namespace trainer::recipes
