#pragma once

namespace trainer {

/// How a fresh tensor is initialized: mean + deviation * a standard normal.
struct InitRule {
  float mean = 0.0F;
  float deviation = 0.0F;

  static InitRule constant(float value) { return {value, 0.0F}; }
  static InitRule normal(double deviation) { return {0.0F, static_cast<float>(deviation)}; }
};

}  // namespace trainer
