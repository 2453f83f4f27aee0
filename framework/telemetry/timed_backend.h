#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "framework/base/stopwatch.h"
#include "framework/telemetry/timeline.h"
#include "kernels/api/backend.h"

namespace trainer::telemetry {

/// Collects spans while it is on.
class Recorder {
 public:
  /// Waits for the backend's compute stream, so that its clock and the host's start together.
  void restart_clock(kernels::Backend& backend);
  void turn(bool on) { on_ = on; }
  bool is_on() const { return on_; }
  double now() const { return clock_.seconds(); }
  void add(Span span);
  /// By the host's clock, from any thread.
  void time(Span span, const std::function<void()>& work);
  /// By the stream's timestamps, for what `enqueue` gives it. The host does not wait.
  void time(Span span, kernels::Backend& backend, kernels::Stream stream,
            const std::function<void()>& enqueue);
  std::vector<Span> take();

 private:
  struct QueuedSpan {
    Span span;
    std::unique_ptr<kernels::Timestamp> start, end;
  };

  Stopwatch clock_;
  std::unique_ptr<kernels::Timestamp> origin_;
  std::atomic<bool> on_ = false;
  std::mutex mutex_;
  std::vector<Span> spans_;
  std::vector<QueuedSpan> queued_;
};

/// Another backend, whose kernels, copies and waits for communication are timed while the recorder
/// is on.
class TimedBackend final : public kernels::Backend {
 public:
  explicit TimedBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  Recorder& recorder() { return recorder_; }

  const kernels::DeviceInfo& info() const override { return real_->info(); }
  void* allocate(kernels::Space space, int64_t bytes) override {
    return real_->allocate(space, bytes);
  }
  void release(kernels::Space space, void* data, int64_t bytes) noexcept override {
    real_->release(space, data, bytes);
  }
  std::optional<kernels::DeviceMemory> memory() const override { return real_->memory(); }
  kernels::CommunicationProbe* probe() override { return real_->probe(); }
  void launch(const kernels::Kernel& kernel, void* workspace) override;
  void copy(void* to, const void* from, int64_t bytes, kernels::Direction direction,
            kernels::Stream stream) override;
  std::unique_ptr<kernels::Event> record(kernels::Stream stream) override;
  void wait(kernels::Stream stream, const kernels::Event& event) override;
  void synchronize(const kernels::Event& event) override;
  std::unique_ptr<kernels::Timestamp> timestamp(kernels::Stream stream) override {
    return real_->timestamp(stream);
  }
  std::unique_ptr<kernels::Collective> connect(std::unique_ptr<kernels::Collective> host_group,
                                               kernels::Stream stream) override;

 private:
  Recorder recorder_;  // outlives the real backend's communication thread
  std::unique_ptr<Backend> real_;
};

}  // namespace trainer::telemetry
