#pragma once

#include "framework/optim/optimizer.h"

namespace trainer::optim {

/// Optimizer::add_grad_squares, for these parameters.
void add_grad_squares(Device& device, std::span<nn::Parameter* const> parameters,
                      const Tensor& sum);

/// AdamW on this rank's shards, with clipping inside the same pass. Moments are allocated when they
/// are loaded or first needed, and are kept as their master is. BF16 ones are rounded
/// stochastically, as a function of the seed, the step, the tensor's name and the element's place
/// in it. Those on the host pass through the device a few rows at a time.
class AdamW final : public Optimizer {
 public:
  /// How many elements of host tensors are copied at a time, give or take some rows.
  static constexpr int64_t kRunElements = 4 << 20;

  AdamW(const Options& options, double max_grad_norm, std::vector<nn::Parameter*> parameters,
        Device& device, uint64_t seed = 0);

  void allocate() override;
  void add_grad_squares(const Tensor& sum) override;
  void update(int64_t step, double lr, const Tensor& grad_sum_squares) override;
  void publish(std::vector<Piece>& pieces) override;

 private:
  /// Some rows of a shard: of its master, then of its two moments.
  struct Run {
    nn::Parameter* parameter;
    int64_t first_row;
    std::array<Tensor, 3> state;
    Rates rates;

    Run rows(int64_t first, int64_t count) const;
  };
  using Stepping = std::function<void(std::span<const Run>)>;

  const Tensor& moment(size_t parameter, size_t which);
  std::vector<Run> runs_of(size_t parameter);
  AdamWStep constants(int64_t step, double lr, bool has_history) const;
  void launch(std::span<const Run> runs, int64_t step, kernels::AdamW call);
  void through_device(const std::vector<Run>& shards, const Stepping& step);

  Options options_;
  double max_grad_norm_;
  std::vector<nn::Parameter*> parameters_;
  Device& device_;
  uint64_t seed_;
  std::vector<std::array<Tensor, 2>> moments_;
  std::vector<std::vector<Rates>> rates_;  // of each parameter's parts
  std::vector<bool> has_history_;          // whether its moments were loaded or have been stepped
  bool is_allocated_ = false;
  bool is_resumed_ = false;
};

}  // namespace trainer::optim
