#pragma once

#include <utility>

#include "framework/tensor/device.h"

namespace trainer {

/// Where an activation's gradient collects. Tape nodes hold this, and not the activation.
class Gradient {
 public:
  void add(Device& device, Tensor term);
  /// Gives up the sum so far, which is absent if nothing has been added.
  Tensor take() { return std::exchange(sum_, {}); }

 private:
  Tensor sum_;
};

struct Variable {
  Tensor value;
  std::shared_ptr<Gradient> grad;  ///< Null when nothing is being recorded.
  /// If set, it makes `value` again in the backward pass, cheaply and to the bit, from what the
  /// tape keeps anyway. An op may save this in place of the value.
  std::function<Tensor()> recompute;
  /// If set, `value` is a norm's input, and the variable stands for the output, which is never
  /// stored. Only a linear layer that fuses its input's norm is given such a variable.
  std::function<kernels::NormFactors()> unapplied_norm;
};

/// The backward pass, as closures in the order of the forward pass.
class Tape {
 public:
  void record(std::function<void()> node) {
    if (!paused) nodes_.push_back(std::move(node));
  }
  /// Runs the nodes last to first, dropping each, and what it saved, as soon as it has run.
  void backward();

  bool recomputes_cheap_values = false;  ///< Whether ops are to set Variable::recompute.
  /// While set, nodes are dropped with all that they saved. Ops still act as in training.
  bool paused = false;

 private:
  std::vector<std::function<void()>> nodes_;
};

/// A parameter as ops see it. Its tensors come and go with sharding, so tape nodes keep a
/// reference to this and look again in the backward pass.
struct Weight {
  Shape shape;
  bool trainable = true;    ///< If not, ops make no gradient for it, and it has no optimizer state.
  int64_t padded_rows = 0;  ///< Of `grad`, so that it splits evenly between ranks.

  Tensor value;                   ///< Whole, in the form that kernels read.
  Tensor transposed;              ///< Of an FP8 value, made on demand and dropped with it.
  Tensor inverse_scale;           ///< Of an FP8 value.
  Tensor grad;                    ///< Made on demand.
  DType grad_dtype = DType::F32;  ///< BF16 only where matmuls alone write the gradient.
  bool grad_written = false;

  struct GradTarget {
    Matrix matrix;
    bool accumulate;
  };
  /// For a kernel that can overwrite the whole gradient, which saves clearing it.
  GradTarget grad_to_write(Device& device);
  /// For a kernel that can only add, and only to F32.
  Matrix grad_to_add(Device& device);
  void zero_grad_if_unwritten(Device& device);
};

}  // namespace trainer
