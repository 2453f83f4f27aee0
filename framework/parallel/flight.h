#pragma once

// What the pipeline schedules share.

#include "framework/parallel/schedule.h"

namespace trainer::parallel {

/// What passes between two stages for one micro-batch. It may be empty.
struct Parcel {
  Tensor stream;       ///< The residual stream, or its gradient.
  Tensor router_sums;  ///< Of a mixture of experts.

  static Parcel of(const ops::Context& context, Tensor stream) {
    return stream ? Parcel{std::move(stream), context.routers.sums} : Parcel();
  }
};

/// Starts a forward pass through one of a stage's chunks, and returns the memory for its input.
Parcel begin_forward(const Fsdp& stage, size_t chunk, ops::Context& context);

/// A micro-batch in one of a stage's chunks, from before its forward pass until its backward pass.
/// The tape's nodes point into it, so it never moves.
class Flight {
 public:
  Flight(Fsdp& stage, size_t chunk, const ops::Context& step, MicroBatch micro);
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;

  // Each pass is given the memory that the call before it returned, once that has been received,
  // and returns what is to be sent on.
  Parcel expect_input() { return begin_forward(stage_, chunk_, context_); }
  Parcel forward(Parcel input);
  Parcel expect_gradient() const;
  Parcel backward(Parcel gradient, bool last_of_step);

 private:
  Fsdp& stage_;
  size_t chunk_;
  ops::Context context_;
  nn::Batch batch_;
  Tape tape_;
  std::shared_ptr<Gradient> of_input_, of_output_;
  Shape output_shape_;
};

/// `accumulate`, for a stage of several chunks.
void accumulate_interleaved(Fsdp& stage, const ops::Context& context, int64_t count,
                            const std::function<MicroBatch(int64_t)>& micro_batch);

}  // namespace trainer::parallel
