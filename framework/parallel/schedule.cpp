#include "framework/parallel/schedule.h"

#include <deque>

#include "framework/ops/load_balancing.h"

namespace trainer::parallel {
namespace {

/// What passes between two stages for one micro-batch.
struct Parcel {
  Tensor stream;       ///< The residual stream, or its gradient.
  Tensor router_sums;  ///< Of a mixture of experts.

  static Parcel of(const ops::Context& context, Tensor stream) {
    return stream ? Parcel{std::move(stream), context.routers.sums} : Parcel();
  }
};

/// A stage's link to the one before or after it. Sends may wait for their receiver, so two stages
/// that have something for each other swap in one call.
class Link {
 public:
  Link(const Fsdp& stage, int direction)
      : stages_(stage.mesh().stages()),
        peer_(stages_.rank() + direction),
        width_(stage.units().front()->stage_input_width()) {}

  bool exists() const { return peer_ >= 0 && peer_ < stages_.size(); }

  /// Either may be absent.
  void swap(const ops::Context& context, const Parcel& outgoing, const Parcel& incoming) const {
    if (!exists() || (!outgoing.stream && !incoming.stream)) return;
    context.device.communicate([&] {
      for (const auto part : {&Parcel::stream, &Parcel::router_sums}) {
        if (outgoing.*part || incoming.*part)
          stages_.exchange(peer_, buffer_of(outgoing.*part), buffer_of(incoming.*part));
      }
    });
  }

  /// From the stage before: its output, in return for `gradient` if there is one.
  Tensor next_input(ops::Context& context, const Parcel& gradient = {}) const {
    ops::begin_router_sums(context);
    Tensor input = exists() ? context.activation(context.stream_rows(), width_) : Tensor();
    swap(context, gradient, Parcel::of(context, input));
    return input;
  }

 private:
  kernels::Collective& stages_;
  int peer_;
  int64_t width_;
};

/// A micro-batch between its two passes. The tape's nodes point into it, so it never moves.
struct Flight {
  Flight(const ops::Context& step, MicroBatch micro)
      : context(step), batch(std::move(micro.tensors)) {
    context.tape = &tape;
    context.first_sample = micro.first_sample;
    context.packing = std::move(micro.packing);
    context.bounds = micro.bounds;
  }

  ops::Context context;
  nn::Batch batch;
  Tape tape;
  std::shared_ptr<Gradient> of_input, of_output;
  Shape output_shape;
};

}  // namespace

void accumulate(Fsdp& stage, const ops::Context& context, int64_t count,
                const std::function<MicroBatch(int64_t)>& micro_batch) {
  const Layout& layout = stage.mesh().layout();
  const Link before(stage, -1);
  const Link after(stage, +1);
  std::deque<Flight> flights;
  int64_t started = 0;

  // Takes the next micro-batch's input from the stage before, in return for `gradient`.
  const auto forward = [&](Parcel gradient) {
    Flight& flight = flights.emplace_back(context, micro_batch(started++));
    Tensor input = before.next_input(flight.context, std::exchange(gradient, {}));
    Variable x = input ? flight.context.variable(std::move(input)) : Variable();
    if (stage.input_needs_gradient()) flight.of_input = x.grad;
    Variable y = stage.forward(flight.context, flight.batch, std::move(x));
    ops::end_router_sums(flight.context, layout.is_last_stage());
    flight.of_output = y.grad;
    flight.output_shape = y.value.shape();
    return Parcel::of(flight.context, std::move(y.value));
  };
  // Takes the oldest flight's gradient from the next stage, in return for `output`.
  const auto backward = [&](Parcel output) {
    Flight& flight = flights.front();
    if (after.exists()) {
      Tensor gradient;
      if (flight.of_output) gradient = flight.context.per_token(context.dtype, flight.output_shape);
      after.swap(context, output, Parcel::of(flight.context, gradient));
      if (gradient) flight.of_output->add(context.device, std::move(gradient));
    }
    output = {};
    stage.backward(flight.tape, started == count && flights.size() == 1);
    Parcel gradient =
        Parcel::of(flight.context, flight.of_input ? flight.of_input->take() : Tensor());
    flights.pop_front();
    return gradient;
  };

  stage.begin_step();
  const int64_t warm_up = std::min<int64_t>(layout.stages - 1 - layout.stage(), count);
  while (started < warm_up) after.swap(context, forward({}), {});
  Parcel gradient;
  while (started < count) gradient = backward(forward(std::exchange(gradient, {})));
  before.swap(context, std::exchange(gradient, {}), {});
  while (!flights.empty()) before.swap(context, backward({}), {});
  stage.end_step();
}

Variable infer(Fsdp& stage, ops::Context& context, const nn::Batch& batch) {
  const Link after(stage, +1);
  Variable y = stage.forward(context, batch, {Link(stage, -1).next_input(context)});
  ops::end_router_sums(context, !after.exists());
  after.swap(context, Parcel::of(context, y.value), {});
  context.routers.sums = {};
  return after.exists() ? Variable() : y;
}

}  // namespace trainer::parallel
