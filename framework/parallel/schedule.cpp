#include "framework/parallel/schedule.h"

#include <deque>

#include "framework/ops/load_balancing.h"
#include "framework/parallel/flight.h"

namespace trainer::parallel {
namespace {

/// A stage's link to the one before or after it. Sends may wait for their receiver, so two stages
/// that have something for each other swap in one call.
class Link {
 public:
  Link(const Fsdp& stage, Device& device, int direction)
      : device_(device),
        stages_(stage.mesh().stages()),
        peer_((stages_.rank() + direction + stages_.size()) % stages_.size()) {}

  /// Returns `incoming`, filled.
  Parcel swap(const Parcel& outgoing, Parcel incoming) const {
    if (!outgoing.stream && !incoming.stream) return {};
    device_.communicate(stages_, [&] {
      for (const auto part : {&Parcel::stream, &Parcel::router_sums}) {
        if (outgoing.*part || incoming.*part)
          stages_.exchange(peer_, buffer_of(outgoing.*part), buffer_of(incoming.*part));
      }
    });
    return incoming;
  }
  void send(const Parcel& outgoing) const { swap(outgoing, {}); }

 private:
  Device& device_;
  kernels::Collective& stages_;
  int peer_;
};

void accumulate_in_order(Fsdp& stage, const ops::Context& context, int64_t count,
                         const std::function<MicroBatch(int64_t)>& micro_batch) {
  const Layout& layout = stage.mesh().layout();
  const Link before(stage, context.device, -1);
  const Link after(stage, context.device, +1);
  std::deque<Flight> flights;
  int64_t started = 0;

  // Takes the next micro-batch's input from the stage before, in return for `gradient`.
  const auto forward = [&](Parcel gradient) {
    Flight& flight = flights.emplace_back(stage, 0, context, micro_batch(started++));
    Parcel input = before.swap(std::exchange(gradient, {}), flight.expect_input());
    return flight.forward(std::move(input));
  };
  // Takes the oldest flight's gradient from the next stage, in return for `output`.
  const auto backward = [&](Parcel output) {
    Flight& flight = flights.front();
    Parcel gradient = after.swap(std::exchange(output, {}), flight.expect_gradient());
    gradient = flight.backward(std::move(gradient), started == count && flights.size() == 1);
    flights.pop_front();
    return gradient;
  };

  const int64_t warm_up = std::min<int64_t>(layout.stages - 1 - layout.stage(), count);
  while (started < warm_up) after.send(forward({}));
  Parcel gradient;
  while (started < count) gradient = backward(forward(std::exchange(gradient, {})));
  before.send(std::exchange(gradient, {}));
  while (!flights.empty()) before.send(backward({}));
}

}  // namespace

void accumulate(Fsdp& stage, const ops::Context& context, int64_t count,
                const std::function<MicroBatch(int64_t)>& micro_batch) {
  stage.begin_step();
  (stage.chunks() > 1 ? accumulate_interleaved : accumulate_in_order)(stage, context, count,
                                                                      micro_batch);
  stage.end_step();
}

Variable infer(Fsdp& stage, ops::Context& context, const nn::Batch& batch) {
  Variable y;
  for (size_t chunk = 0; chunk < stage.chunks(); ++chunk) {
    Tensor input =
        Link(stage, context.device, -1).swap({}, begin_forward(stage, chunk, context)).stream;
    y = stage.forward(context, batch, {std::move(input)}, chunk);
    ops::end_router_sums(context, stage.ends_model(chunk));
    if (!stage.ends_model(chunk))
      Link(stage, context.device, +1).send(Parcel::of(context, std::move(y.value)));
  }
  context.routers.sums = {};
  return stage.mesh().layout().is_last_stage() ? y : Variable();
}

}  // namespace trainer::parallel
