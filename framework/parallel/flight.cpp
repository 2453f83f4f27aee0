#include "framework/parallel/flight.h"

#include "framework/ops/load_balancing.h"

namespace trainer::parallel {

Parcel begin_forward(const Fsdp& stage, size_t chunk, ops::Context& context) {
  ops::begin_router_sums(context);
  if (stage.begins_model(chunk)) return {};
  return Parcel::of(context, context.activation(context.stream_rows(), stage.input_width(chunk)));
}

Flight::Flight(Fsdp& stage, size_t chunk, const ops::Context& step, MicroBatch micro)
    : stage_(stage), chunk_(chunk), context_(step), batch_(std::move(micro.tensors)) {
  context_.tape = &tape_;
  context_.first_sample = micro.first_sample;
  context_.packing = std::move(micro.packing);
  context_.bounds = micro.bounds;
}

Parcel Flight::forward(Parcel input) {
  Variable x = input.stream ? context_.variable(std::move(input.stream)) : Variable();
  if (stage_.input_needs_gradient(chunk_)) of_input_ = x.grad;
  Variable y = stage_.forward(context_, batch_, std::move(x), chunk_);
  ops::end_router_sums(context_, stage_.ends_model(chunk_));
  if (stage_.ends_model(chunk_)) return {};
  of_output_ = y.grad;
  output_shape_ = y.value.shape();
  return Parcel::of(context_, std::move(y.value));
}

Parcel Flight::expect_gradient() const {
  return Parcel::of(context_,
                    of_output_ ? context_.per_token(context_.dtype, output_shape_) : Tensor());
}

Parcel Flight::backward(Parcel gradient, bool last_of_step) {
  if (gradient.stream) of_output_->add(context_.device, std::move(gradient.stream));
  stage_.backward(tape_, last_of_step, chunk_);
  return Parcel::of(context_, of_input_ ? of_input_->take() : Tensor());
}

}  // namespace trainer::parallel
