#include "recipes/wav2vec2/masks.h"

#include <algorithm>
#include <cmath>

namespace trainer::recipes::wav2vec2 {
namespace {

/// In [0, 1).
double uniform(const ops::Context& context, const std::string& name, int64_t sample, int64_t draw) {
  const Random128 counter{static_cast<uint32_t>(draw), 0, static_cast<uint32_t>(sample),
                          static_cast<uint32_t>(context.step)};
  return std::ldexp(philox(random_key(context.seed, name), counter).x, -32);
}

}  // namespace

std::vector<ops::Range> MaskRule::draw(const ops::Context& context, int64_t clip,
                                       int64_t extent) const {
  const auto random = [&](int64_t index) {
    return uniform(context, name, context.first_sample + clip, index);
  };
  const double expected = share * static_cast<double>(extent) / static_cast<double>(length);
  const int64_t spans =
      std::min(std::max(static_cast<int64_t>(expected + random(0)), fewest), extent / length);

  // Floyd's way to choose without replacement.
  const int64_t places = std::max<int64_t>(extent - length + 1, 0);
  std::vector<bool> starts(places);
  for (int64_t last = places - spans; last < places; ++last) {
    const auto place = static_cast<int64_t>(random(1 + last) * static_cast<double>(last + 1));
    starts[starts[place] ? last : place] = true;
  }

  std::vector<ops::Range> runs;
  for (int64_t place = 0; place < places; ++place) {
    if (!starts[place]) continue;
    if (runs.empty() || runs.back().first + runs.back().count < place) runs.push_back({place, 0});
    runs.back().count = place + length - runs.back().first;
  }
  return runs;
}

bool skips_block(const ops::Context& context, const std::string& name, double rate) {
  return context.training() && context.device.info().has_memory &&
         uniform(context, name, 0, 0) < rate;
}

}  // namespace trainer::recipes::wav2vec2
