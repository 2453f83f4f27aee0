#include "framework/tensor/device.h"

#include <algorithm>

namespace trainer {

using kernels::Direction;
using kernels::Space;

Device::Device(std::shared_ptr<kernels::Backend> backend)
    : backend_(std::move(backend)),
      device_pool_(*backend_, Space::Device),
      host_pool_(*backend_, Space::Host) {}

Tensor Device::zeros(DType dtype, Shape shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  zero(tensor);
  return tensor;
}

void Device::launch(const kernels::Kernel& kernel) {
  if (on_launch) on_launch(kernel);
  const int64_t bytes = kernels::workspace_bytes(info().target, kernel);
  const Tensor workspace =
      bytes > 0 ? empty(DType::F32, {ceil_div(bytes, 4)}, Use::Workspace) : Tensor();
  backend_->launch(kernel, workspace.data());
  flops_.add(kernel);
}

void Device::zero(const Tensor& tensor) {
  if (tensor.bytes() == 0) return;
  if (tensor.space() == Space::Device) return launch(kernels::Zero{tensor.data(), tensor.bytes()});
  if (info().has_memory) std::fill_n(tensor.data(), tensor.bytes(), std::byte{});
}

void Device::copy(const Tensor& to, const Tensor& from, Stream stream) {
  if (to.bytes() != from.bytes() || to.space() == from.space()) {
    throw std::logic_error("a copy needs a host tensor and a device tensor of the same size");
  }
  if (to.bytes() == 0) return;
  backend_->copy(to.data(), from.data(), to.bytes(),
                 to.space() == Space::Device ? Direction::ToDevice : Direction::ToHost, stream);
}

void Device::all_reduce(kernels::Collective& group, const Tensor& tensor,
                        kernels::Reduction reduction) {
  if (group.size() == 1) return;
  communicate(group, [&] { group.all_reduce(std::vector{buffer_of(tensor)}, reduction); });
}

void Device::communicate(const kernels::Collective& group, const std::function<void()>& talk) {
  if (group.stream() == Stream::Compute) return talk();
  order(Stream::Communication, Stream::Compute);
  talk();
  order(Stream::Compute, Stream::Communication);
}

void Device::order(Stream stream, Stream other) {
  backend_->wait(stream, *backend_->record(other));
}

void Device::synchronize(Stream stream) {
  backend_->synchronize(*backend_->record(stream));
  if (stream == Stream::Compute) queued_writes_.clear();
}

void Device::write(const Tensor& to, const void* from) {
  queue_write(to, from);
  synchronize();
}

void Device::queue_write(const Tensor& to, const void* from) {
  const Tensor& staged = queued_writes_.emplace_back(host(to.dtype(), to.shape()));
  if (info().has_memory)
    std::copy_n(static_cast<const std::byte*>(from), to.bytes(), staged.data());
  copy(to, staged);
}

void Device::read(void* to, const Tensor& from) {
  const Tensor staged = host(from.dtype(), from.shape());
  copy(staged, from);
  synchronize();
  if (info().has_memory) std::copy_n(staged.data(), from.bytes(), static_cast<std::byte*>(to));
}

}  // namespace trainer
