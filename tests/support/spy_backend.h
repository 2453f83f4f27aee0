#pragma once

#include <functional>

#include "kernels/cpu/backend.h"

namespace trainer::testing {

/// The CPU backend with small segments, a memory limit and counts of what it is asked.
class SpyBackend final : public kernels::Backend {
 public:
  SpyBackend() { info_.segment_bytes = 1 << 16; }

  const kernels::DeviceInfo& info() const override { return info_; }
  void* allocate(kernels::Space space, int64_t bytes) override {
    if (held_bytes + bytes > limit_bytes) return nullptr;
    held_bytes += bytes;
    ++allocations;
    return real_->allocate(space, bytes);
  }
  void release(kernels::Space space, void* data, int64_t bytes) noexcept override {
    held_bytes -= bytes;
    real_->release(space, data, bytes);
  }
  void launch(const kernels::Kernel& kernel, void* workspace) override {
    real_->launch(kernel, workspace);
  }
  void copy(void* to, const void* from, int64_t bytes, kernels::Direction direction,
            kernels::Stream stream) override {
    if (direction == kernels::Direction::ToHost) ++copies_to_host;
    real_->copy(to, from, bytes, direction, stream);
  }
  std::unique_ptr<kernels::Event> record(kernels::Stream stream) override {
    return real_->record(stream);
  }
  void wait(kernels::Stream stream, const kernels::Event& event) override {
    real_->wait(stream, event);
  }
  void synchronize(const kernels::Event& event) override {
    on_synchronize();
    real_->synchronize(event);
  }
  std::unique_ptr<kernels::Collective> connect(std::unique_ptr<kernels::Collective> group,
                                               kernels::Stream stream) override {
    return real_->connect(std::move(group), stream);
  }

  std::function<void()> on_synchronize = [] {};
  int64_t limit_bytes = 1L << 40;
  int64_t held_bytes = 0;
  int64_t allocations = 0;
  int64_t copies_to_host = 0;

 private:
  std::unique_ptr<kernels::Backend> real_ = kernels::cpu::make_backend(1);
  kernels::DeviceInfo info_ = real_->info();
};

}  // namespace trainer::testing
