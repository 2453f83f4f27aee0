#pragma once

#include "framework/nn/module.h"
#include "framework/ops/low_rank.h"

namespace trainer::nn {

/// A trained correction of low rank to some of the layers that a Linear computes.
class Adapter final : public Module {
 public:
  /// After a layer's name, these name its two tensors, as PEFT does.
  static constexpr const char* kDown = ".lora_A.weight";
  static constexpr const char* kUp = ".lora_B.weight";

  struct Spec {
    std::vector<std::string> layers;  ///< Of the Linear's layer_names.
    int64_t rank;
    double scale;
    double dropout = 0;
  };
  struct Output {
    std::string name;
    int64_t features;
  };

  /// `outputs` are all the layers of the Linear, in order. Of several experts, it must adapt the
  /// same layers of each.
  Adapter(const Spec& spec, int64_t in_features, std::vector<Output> outputs, int64_t experts = 1);

  const ops::LowRank& layer() const { return layer_; }

  /// Corrects the Linear's matmul `y` of `x`.
  Variable operator()(ops::Context& context, const Variable& x, Variable y) const;

  void make_column_parallel(const Slice& slice, const Sections& sections);
  void make_row_parallel(const Slice& slice);

 private:
  bool adapts(const Output& output) const;
  void place_runs(const Slice& slice, const Sections& sections);

  Spec spec_;
  std::vector<Output> outputs_;
  Parameter* down_;
  Parameter* up_;
  ops::LowRank layer_{};
};

}  // namespace trainer::nn
