#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "framework/tensor/tensor.h"

namespace trainer {

using kernels::Stream;

/// A backend with its two pools. Everything that a rank allocates or launches goes through here.
class Device {
 public:
  explicit Device(std::shared_ptr<kernels::Backend> backend);

  /// The same backend with pools of its own, for work that is no part of the job's ledger.
  Device with_own_pools() const { return Device(backend_); }

  kernels::Backend& backend() { return *backend_; }
  const kernels::DeviceInfo& info() const { return backend_->info(); }
  Pool& device_pool() { return device_pool_; }
  Pool& host_pool() { return host_pool_; }

  /// While it lives, device tensors that name no use of their own are counted under this one.
  class Charge {
   public:
    Charge(Device& device, Use use) : device_(device), outer_(std::exchange(device.use_, use)) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { device_.use_ = outer_; }

   private:
    Device& device_;
    Use outer_;
  };

  Tensor empty(DType dtype, Shape shape) { return empty(dtype, std::move(shape), use_); }
  Tensor empty(DType dtype, Shape shape, Use use) {
    return {device_pool_, dtype, std::move(shape), use};
  }
  Tensor zeros(DType dtype, Shape shape);
  Tensor host(DType dtype, Shape shape, Use use = Use::Staging) {
    return {host_pool_, dtype, std::move(shape), use};
  }

  /// Queues a kernel on the compute stream, with its workspace from the device pool.
  void launch(const kernels::Kernel& kernel);
  /// Called with each kernel before it is launched, if set.
  std::function<void(const kernels::Kernel&)> on_launch;
  /// A tally of the launched kernels' work, which its reader clears.
  kernels::Flops& flops() { return flops_; }
  /// Queued for a device tensor, and done at once for a host tensor.
  void zero(const Tensor& tensor);
  /// Queues a copy between a host tensor and a device tensor of as many bytes, either way.
  /// The host tensor must be left alone, and alive, until the stream has passed the copy.
  void copy(const Tensor& to, const Tensor& from, Stream stream = Stream::Compute);

  /// Reduces a tensor in place over `group`, as if on the compute stream.
  void all_reduce(kernels::Collective& group, const Tensor& tensor, kernels::Reduction reduction);

  /// Queues `talk`, which calls the group's collectives, as if on the compute stream.
  void communicate(const kernels::Collective& group, const std::function<void()>& talk);

  /// Holds later work on `stream` until `other` has done all that it has been given.
  void order(Stream stream, Stream other);
  void synchronize(Stream stream = Stream::Compute);

  // Blocking transfers of ordinary memory, for small tensors off the hot path.
  // On meta, nothing is written and nothing is read.
  void write(const Tensor& to, const void* from);
  void read(void* to, const Tensor& from);
  /// A `write` on the compute stream that does not block. Its staging memory is held until the
  /// next `synchronize` of that stream.
  void queue_write(const Tensor& to, const void* from);

 private:
  std::shared_ptr<kernels::Backend> backend_;
  Pool device_pool_;
  Pool host_pool_;
  std::vector<Tensor> queued_writes_;
  Use use_ = Use::Other;
  kernels::Flops flops_;
};

/// Empty for an absent tensor.
inline kernels::Buffer buffer_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor ? tensor.count() : 0};
}

}  // namespace trainer
