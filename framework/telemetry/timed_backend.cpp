#include "framework/telemetry/timed_backend.h"

#include <array>
#include <utility>

namespace trainer::telemetry {
namespace {

using kernels::Buffer;
using kernels::Collective;
using kernels::Event;
using kernels::Stream;

constexpr const char* kWaiting = "waiting for communication";

struct StreamEvent final : Event {
  StreamEvent(Stream stream, std::unique_ptr<Event> real) : stream(stream), real(std::move(real)) {}
  Stream stream;
  std::unique_ptr<Event> real;
};

/// Goes under the backend's queue, so it times the work itself. NCCL does not pass through it.
class TimedGroup final : public Collective {
 public:
  TimedGroup(std::unique_ptr<Collective> real, Stream stream, Recorder& recorder)
      : real_(std::move(real)),
        kind_(stream == Stream::Compute ? Span::Kind::Wait : Span::Kind::Collective),
        recorder_(recorder) {}

  int rank() const override { return real_->rank(); }
  int size() const override { return real_->size(); }
  void all_gather(std::span<const Buffer> buffers) override {
    time("all_gather", buffers, [&] { real_->all_gather(buffers); });
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    time("reduce_scatter", buffers, [&] { real_->reduce_scatter(buffers); });
  }
  void all_reduce(std::span<const Buffer> buffers, kernels::Reduction reduction) override {
    time("all_reduce", buffers, [&] { real_->all_reduce(buffers, reduction); });
  }
  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    time("exchange", std::array{outgoing, incoming},
         [&] { real_->exchange(peer, outgoing, incoming); });
  }
  void all_to_all(std::span<const kernels::Message> outgoing,
                  std::span<const kernels::Message> incoming) override {
    std::vector<Buffer> sent;
    for (const kernels::Message& message : outgoing) sent.push_back(message.buffer);
    time("all_to_all", sent, [&] { real_->all_to_all(outgoing, incoming); });
  }

 private:
  void time(const char* name, std::span<const Buffer> buffers, const std::function<void()>& work) {
    Span span{kind_, name};
    for (const Buffer& buffer : buffers) span.bytes += buffer.count * size_of(buffer.dtype);
    recorder_.time(std::move(span), work);
  }

  std::unique_ptr<Collective> real_;
  Span::Kind kind_;
  Recorder& recorder_;
};

}  // namespace

void Recorder::time(Span span, const std::function<void()>& work) {
  if (!on_) return work();
  span.start = clock_.seconds();
  work();
  span.seconds = clock_.seconds() - span.start;
  add(std::move(span));
}

void Recorder::add(Span span) {
  const std::lock_guard lock(mutex_);
  spans_.push_back(std::move(span));
}

void Recorder::restart_clock(kernels::Backend& backend) {
  backend.synchronize(*backend.record(Stream::Compute));
  clock_ = {};
  origin_ = backend.timestamp(Stream::Compute);
}

void Recorder::time(Span span, kernels::Backend& backend, Stream stream,
                    const std::function<void()>& enqueue) {
  if (!on_) return enqueue();
  auto start = backend.timestamp(stream);
  enqueue();
  queued_.push_back({std::move(span), std::move(start), backend.timestamp(stream)});
}

std::vector<Span> Recorder::take() {
  const std::lock_guard lock(mutex_);
  for (auto& [span, start, end] : std::exchange(queued_, {})) {
    span.start = start->seconds_since(*origin_);
    span.seconds = end->seconds_since(*start);
    spans_.push_back(std::move(span));
  }
  return std::exchange(spans_, {});
}

void TimedBackend::launch(const kernels::Kernel& kernel, void* workspace) {
  if (!recorder_.is_on()) return real_->launch(kernel, workspace);
  recorder_.time(span_of(kernel), *real_, Stream::Compute,
                 [&] { real_->launch(kernel, workspace); });
}

void TimedBackend::copy(void* to, const void* from, int64_t bytes, kernels::Direction direction,
                        Stream stream) {
  const char* name = direction == kernels::Direction::ToHost ? "copy to host" : "copy to device";
  recorder_.time({.kind = Span::Kind::Kernel, .name = name, .bytes = bytes}, *real_, stream,
                 [&] { real_->copy(to, from, bytes, direction, stream); });
}

std::unique_ptr<Event> TimedBackend::record(Stream stream) {
  return std::make_unique<StreamEvent>(stream, real_->record(stream));
}

void TimedBackend::wait(Stream stream, const Event& event) {
  const auto& mark = static_cast<const StreamEvent&>(event);
  if (mark.stream != Stream::Communication) return real_->wait(stream, *mark.real);
  recorder_.time({Span::Kind::Wait, kWaiting}, *real_, stream,
                 [&] { real_->wait(stream, *mark.real); });
}

void TimedBackend::synchronize(const Event& event) {
  const auto& mark = static_cast<const StreamEvent&>(event);
  if (mark.stream != Stream::Communication) return real_->synchronize(*mark.real);
  recorder_.time({Span::Kind::Wait, kWaiting}, [&] { real_->synchronize(*mark.real); });
}

std::unique_ptr<Collective> TimedBackend::connect(std::unique_ptr<Collective> host_group,
                                                  Stream stream) {
  return real_->connect(std::make_unique<TimedGroup>(std::move(host_group), stream, recorder_),
                        stream);
}

}  // namespace trainer::telemetry
