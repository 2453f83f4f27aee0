#pragma once

// Running the loaded model, and a training step.

#include <limits>

#include "framework/engine/batches.h"
#include "framework/engine/build.h"

namespace trainer::engine {

/// Readies the weights for passes over samples of `seq_len`, until Fsdp::release_weights.
ops::Context begin_passes(const Runtime& runtime, const Settings& settings, ShardedModel& model,
                          int64_t seq_len);

/// Of the training data.
Batching batching_of(const Resolved& spec, const parallel::Layout& layout);

/// The model's loss terms, of the sums that follow the loss's in a context.
std::vector<Score> mean_loss_terms(const ShardedModel& model, const double* sums,
                                   const BatchTotals& totals);

struct StepResult {
  double loss = 0, grad_norm = 0;
  std::vector<Score> loss_terms;  ///< And the experts' load, if the model has any.
  BatchTotals batch;
  kernels::Flops flops;  ///< On this rank.
};

/// Takes training steps. While the device works on one, the next batch is read and copied, and the
/// host waits for the device once a step.
class Stepper {
 public:
  /// Allocates what lasts from step to step.
  Stepper(const Runtime& runtime, const Resolved& spec, ShardedModel& model, const Cursor& start);

  const Cursor& cursor() const { return cursor_; }

  /// Throws, on every rank, what went wrong in reading the next step's data.
  void check_next_batch() const;
  /// Takes the step after the cursor, and advances it.
  /// A plan may leave out the micro-batches beyond `max_passes`.
  StepResult step(
      double lr, const std::function<void()>& before_pass = [] {},
      int64_t max_passes = std::numeric_limits<int64_t>::max());

 private:
  void read_ahead(int64_t samples_before);
  void take_next_batch();

  const Runtime& runtime_;
  const Resolved& spec_;
  ShardedModel& model_;
  Cursor cursor_;
  Batching batching_;
  std::array<RankBatch, 2> batches_;
  Tensor host_totals_;  // kept, so that a step adds nothing to a save in flight
  size_t next_ = 0;
  std::exception_ptr bad_data_;  // found ahead, and thrown in its turn
};

}  // namespace trainer::engine
