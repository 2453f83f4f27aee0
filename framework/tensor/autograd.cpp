#include "framework/tensor/autograd.h"

namespace trainer {

void Gradient::add(Device& device, Tensor term) {
  if (!sum_) {
    sum_ = std::move(term);
    return;
  }
  // With as much storage, which for a packed micro-batch is more than its shape says.
  Tensor total = sum_.is_sole_owner()
                     ? sum_
                     : device.empty(sum_.dtype(), {sum_.storage_count()}).view(0, sum_.shape());
  device.launch(kernels::DropoutAdd{term.matrix(), sum_.matrix(), total.matrix()});
  sum_ = std::move(total);
}

void Tape::backward() {
  for (; !nodes_.empty(); nodes_.pop_back()) nodes_.back()();
}

Weight::GradTarget Weight::grad_to_write(Device& device) {
  if (!grad) {
    const int64_t rows = std::max(padded_rows, shape[0]);
    grad = device.empty(grad_dtype, with_rows(shape, rows), Use::Gathered);
    device.zero(grad.rows(shape[0], rows - shape[0]));
  }
  return {grad.rows(0, shape[0]).matrix(), std::exchange(grad_written, true)};
}

Matrix Weight::grad_to_add(Device& device) {
  if (grad_dtype != DType::F32)
    throw std::logic_error("a linear layer's weight is used by another op; tie it instead");
  zero_grad_if_unwritten(device);
  return grad_to_write(device).matrix;
}

void Weight::zero_grad_if_unwritten(Device& device) {
  if (!grad_to_write(device).accumulate) device.zero(grad);
}

}  // namespace trainer
