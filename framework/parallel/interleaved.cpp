// Interleaved 1F1B (Narayanan et al., 2021). The stages form a ring, which a micro-batch goes round
// once for each chunk. In each tick a stage runs at most one forward and one backward pass, and
// then trades with both neighbours in one call. What one sends in a tick, its neighbour needs in
// the next, so sends and receives always meet and no wait can form a cycle.

#include <map>

#include "framework/parallel/flight.h"

namespace trainer::parallel {
namespace {

struct Pass {
  int64_t micro_batch;
  size_t chunk;

  auto operator<=>(const Pass&) const = default;
};

/// Micro-batches go through a chunk in groups of one for each stage.
class Timetable {
 public:
  Timetable(const Layout& layout, int64_t chunks, int64_t count)
      : stages_(layout.stages), stage_(layout.stage()), chunks_(chunks), count_(count) {}

  int64_t ticks() const { return round_up(count_, stages_) * chunks_ + backward_start(0); }
  std::optional<Pass> forward(int64_t tick) const { return nth(tick - stage_); }
  std::optional<Pass> backward(int64_t tick) const {
    std::optional<Pass> pass = nth(tick - backward_start(stage_));
    if (pass) pass->chunk = chunks_ - 1 - pass->chunk;
    return pass;
  }

 private:
  int64_t backward_start(int64_t stage) const {
    return stages_ * chunks_ - 1 + stages_ - 1 - stage;
  }
  std::optional<Pass> nth(int64_t index) const {
    const int64_t micro_batch = index / (stages_ * chunks_) * stages_ + index % stages_;
    if (index < 0 || micro_batch >= count_) return std::nullopt;
    return Pass{micro_batch, static_cast<size_t>(index / stages_ % chunks_)};
  }

  int64_t stages_, stage_, chunks_, count_;
};

/// What goes down the ring, and what goes up it.
struct Traffic {
  Parcel activations, gradient;

  /// `down` is 1 for what is sent, and -1 for what is received.
  std::vector<kernels::Message> messages(const kernels::Collective& ring, int down) const {
    std::vector<kernels::Message> all;
    for (const auto& [parcel, direction] : {std::pair{&activations, down}, {&gradient, -down}}) {
      const int peer = (ring.rank() + direction + ring.size()) % ring.size();
      for (const Tensor& tensor : {parcel->stream, parcel->router_sums}) {
        if (tensor) all.push_back({peer, buffer_of(tensor)});
      }
    }
    return all;
  }
};

}  // namespace

void accumulate_interleaved(Fsdp& stage, const ops::Context& context, int64_t count,
                            const std::function<MicroBatch(int64_t)>& micro_batch) {
  const Timetable timetable(stage.mesh().layout(), static_cast<int64_t>(stage.chunks()), count);
  kernels::Collective& ring = stage.mesh().stages();
  std::map<int64_t, MicroBatch> begun;
  std::map<Pass, Flight> flights;
  Traffic outgoing;
  for (int64_t tick = 0; tick < timetable.ticks(); ++tick) {
    const std::optional<Pass> forward = timetable.forward(tick);
    const std::optional<Pass> backward = timetable.backward(tick);
    Traffic incoming;
    if (forward) {
      if (forward->chunk == 0) begun[forward->micro_batch] = micro_batch(forward->micro_batch);
      Flight& flight =
          flights
              .try_emplace(*forward, stage, forward->chunk, context, begun.at(forward->micro_batch))
              .first->second;
      if (forward->chunk + 1 == stage.chunks()) begun.erase(forward->micro_batch);
      incoming.activations = flight.expect_input();
    }
    if (backward) incoming.gradient = flights.at(*backward).expect_gradient();
    context.device.communicate(
        ring, [&] { ring.all_to_all(outgoing.messages(ring, 1), incoming.messages(ring, -1)); });
    outgoing = {};
    if (forward)
      outgoing.activations = flights.at(*forward).forward(std::move(incoming.activations));
    if (!backward) continue;
    outgoing.gradient = flights.at(*backward).backward(std::move(incoming.gradient),
                                                       backward->micro_batch + 1 == count);
    flights.erase(*backward);
  }
}

}  // namespace trainer::parallel
