#pragma once

// One list of op cases, which serves gradient checks and comparisons between backends.

#include <deque>

#include "framework/ops/context.h"

namespace trainer::testing {

using Values = std::vector<float>;

/// Seeded values in [-1, 1] that bf16 holds exactly.
Values seeded_values(int64_t count, uint64_t seed);
Tensor upload(Device& device, const Values& values, DType dtype, Shape shape);
Values download(Device& device, const Tensor& tensor);

/// A change to one leaf: the inputs and weights, in the order in which the case asks for them.
struct Nudge {
  size_t leaf = 0;
  Values delta;
};

struct Outcome {
  std::vector<Values> outputs;
  std::vector<Values> gradients;  ///< Of the objective, by leaf.
  double loss = 0;
  double objective = 0;  ///< The scaled loss plus a seeded projection of the outputs.
};

/// Supplies a case's operands, and runs its backward pass.
class Rig {
 public:
  Rig(Device& device, DType dtype, Nudge nudge);

  Variable input(Shape shape);
  Weight* weight(Shape shape) { return weight(std::move(shape), context.dtype); }
  Weight* weight(Shape shape, DType dtype);
  /// One that is no leaf, for the case to fill in.
  Weight& frozen_weight() { return weights_.emplace_back(Weight{.trainable = false}); }
  /// I32 values in [lowest, limit).
  Tensor ids(int64_t count, int32_t limit, int32_t lowest = 0);
  void output(Variable result) { outputs_.push_back(std::move(result)); }

  // For kernels that have no derivative.
  Tensor constant(DType dtype, Shape shape);
  /// Adds the tensor's present values to the outputs.
  void result(const Tensor& tensor) { results_.push_back(download(context.device, tensor)); }

  Outcome finish();

  ops::Context context;

 private:
  Tensor leaf(DType dtype, Shape shape);

  Tape tape_;
  Nudge nudge_;
  std::vector<std::function<Tensor()>> gradients_;
  std::deque<Weight> weights_;
  std::vector<Variable> outputs_;
  std::vector<Values> results_;
  uint64_t constants_ = 0;
};

struct OpCase {
  std::string name;
  std::function<void(Rig&)> build;
  bool exact = false;            ///< Whether every backend must give the same values.
  bool gradients_repeat = true;  ///< False where they are sums of atomic additions.

  Outcome run(Device& device, DType dtype, Nudge nudge = {}) const;
};

const std::vector<OpCase>& op_cases();
/// The part of that list which launches kernels directly.
void add_kernel_cases(std::vector<OpCase>& cases);
void add_fp8_cases(std::vector<OpCase>& cases);
void add_audio_cases(std::vector<OpCase>& cases);
void add_loss_cases(std::vector<OpCase>& cases);
void add_moe_cases(std::vector<OpCase>& cases);
void add_packed_cases(std::vector<OpCase>& cases);
void add_primitive_cases(std::vector<OpCase>& cases);
void add_storage_cases(std::vector<OpCase>& cases);

/// The largest difference, as a share of the largest expected magnitude; infinite for a NaN.
double relative_error(const Values& actual, const Values& expected);

}  // namespace trainer::testing
