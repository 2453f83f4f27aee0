#include "recipes/llama/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace trainer::recipes {
namespace {

using Type = RopeConfig::Type;

constexpr double kTurn = 2 * std::numbers::pi;

void check(const RopeConfig& rope, int64_t width) {
  if (width == 0 || width % 2 != 0) {
    reject(
        "model.partial_rotary_factor: RoPE rotates pairs of features, and this gives it {}; change "
        "it or model.head_dim",
        width);
  }
  if (rope.type == Type::Llama3 && rope.high_freq_factor <= rope.low_freq_factor) {
    reject("model.rope_scaling.high_freq_factor must be above low_freq_factor ({})",
           rope.low_freq_factor);
  }
  if (rope.type == Type::Default && rope.factor != 1) {
    reject(
        "model.rope_scaling.factor does nothing alone; set model.rope_scaling.rope_type to linear, "
        "llama3, yarn or longrope");
  }
  if (rope.type == Type::Yarn && rope.theta <= 1)
    reject("model.rope_theta must be above 1 for YaRN");
  if (rope.type != Type::LongRope) return;
  if (rope.original_positions < 2)
    reject("model.rope_scaling.original_max_position_embeddings must be above 1 for LongRoPE");
  for (const auto& [key, factors] :
       {std::pair{"short_factor", &rope.short_factor}, {"long_factor", &rope.long_factor}}) {
    if (std::ssize(*factors) == width / 2) continue;
    reject(
        "model.rope_scaling.{} has {} entries, and RoPE rotates {} pairs of features; give one for "
        "each",
        key, factors->size(), width / 2);
  }
}

/// YaRN scales none of the pairs that turn often in the original context, and all of the slow ones.
double yarn_ramp(const RopeConfig& rope, int64_t pair, int64_t width) {
  const auto features = static_cast<double>(width);
  const auto pair_with = [&](double turns) {
    return features * std::log(static_cast<double>(rope.original_positions) / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_with(rope.beta_fast);
  const double slow = pair_with(rope.beta_slow);
  const double low = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(rope.truncate ? std::ceil(slow) : slow, features - 1);
  return std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0,
                    1.0);
}

/// The share of a frequency that is not divided by the factor.
double kept_share(const RopeConfig& rope, double frequency, int64_t pair, int64_t width) {
  if (rope.type == Type::Yarn) return 1 - yarn_ramp(rope, pair, width);
  if (rope.type != Type::Llama3) return rope.type == Type::Default ? 1 : 0;
  const double turns = static_cast<double>(rope.original_positions) * frequency / kTurn;
  return std::clamp((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor),
                    0.0, 1.0);
}

double scale_of(const RopeConfig& rope) {
  if (rope.type != Type::Yarn && rope.type != Type::LongRope) return 1;
  const double stretch = std::log(std::max(rope.factor, 1.0));
  return rope.attention_factor.value_or(
      rope.type == Type::Yarn ? 1 + 0.1 * stretch
                              : std::sqrt(1 + stretch / std::log(rope.original_positions)));
}

}  // namespace

void RopeConfig::declare(config::Section model) {
  model.add("rope_theta", theta, "Base of the rotary frequencies").above(0);
  config::Section scaling = model.section("rope_scaling");
  scaling.choice("rope_type", type, {"default", "linear", "llama3", "yarn", "longrope"},
                 "The RoPE scaling for long contexts");
  scaling.add("factor", factor, "The factor by which RoPE scaling stretches the context").above(0);
  scaling
      .add("low_freq_factor", low_freq_factor,
           "llama3: frequencies with fewer rotations than this in the original context are scaled "
           "in full")
      .above(0);
  scaling
      .add("high_freq_factor", high_freq_factor,
           "llama3: frequencies with more rotations than this are not scaled")
      .above(0);
  scaling
      .add("original_max_position_embeddings", original_positions,
           "llama3, yarn and longrope: the original context")
      .at_least(1);
  scaling
      .add("beta_fast", beta_fast,
           "yarn: frequencies with more rotations than this in the original context are not scaled")
      .above(0);
  scaling
      .add("beta_slow", beta_slow,
           "yarn: frequencies with fewer rotations than this are scaled in full")
      .above(0);
  scaling.add("truncate", truncate, "yarn: those two bounds are rounded to whole features");
  scaling
      .add("short_factor", short_factor,
           "longrope: what divides each frequency, in a sequence that fits the original context")
      .above(0);
  scaling.add("long_factor", long_factor, "longrope: what divides each one in a longer sequence")
      .above(0);
  scaling
      .add("attention_factor", attention_factor,
           "yarn and longrope: what multiplies the rotated features; null derives it from factor")
      .above(0);
}

ops::RopeFrequencies RopeConfig::frequencies(int64_t head_dim) const {
  const auto width = static_cast<int64_t>(static_cast<double>(head_dim) * partial_rotary_factor);
  check(*this, width);
  ops::RopeFrequencies all;
  all.scale = static_cast<float>(scale_of(*this));
  for (int64_t pair = 0; pair < width / 2; ++pair) {
    // Rounded as Transformers rounds, since the position multiplies any difference.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(width);
    const auto power = static_cast<float>(std::pow(theta, exponent));
    if (type == Type::LongRope) {
      all.short_length = original_positions;
      all.push_back(1.0F / (static_cast<float>(short_factor[pair]) * power));
      all.of_long_sequences.push_back(1.0F / (static_cast<float>(long_factor[pair]) * power));
    } else {
      const double base = 1.0F / power;
      const double kept = kept_share(*this, base, pair, width);
      all.push_back(static_cast<float>(kept * base + (1 - kept) * base / factor));
    }
  }
  return all;
}

}  // namespace trainer::recipes
