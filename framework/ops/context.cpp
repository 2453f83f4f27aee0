#include "framework/ops/context.h"

#include <algorithm>

#include <fmt/core.h>

#include "framework/ops/objective.h"

namespace trainer::ops {

Tensor Context::per_token(DType type, const Shape& shape) const {
  return device.empty(type, with_rows(shape, reserved(shape[0]))).view(0, shape);
}

Tensor Context::writable(const Tensor& tensor) const {
  Tensor out = reuse(tensor);
  if (out.data() != tensor.data()) device.launch(kernels::Convert{tensor.matrix(), out.matrix()});
  return out;
}

double* Context::sum_of(std::string_view term) const {
  const auto found = std::ranges::find(loss_terms, term);
  if (found == loss_terms.end())
    throw std::logic_error(fmt::format("the loss term {} was not declared", term));
  return loss_sum.data<double>() + 1 + (found - loss_terms.begin());
}

Variable Context::variable(Tensor value) const {
  return {std::move(value), training() ? std::make_shared<Gradient>() : nullptr};
}

Variable Context::result(Tensor value, std::function<void(Tensor)> backward) const {
  Variable out = variable(std::move(value));
  if (training()) {
    tape->record([grad = out.grad, backward = std::move(backward)] {
      if (Tensor incoming = grad->take()) backward(std::move(incoming));
    });
  }
  return out;
}

Dropout Context::dropout(std::string_view name, double rate) const {
  if (!training() || rate == 0 || (objective && !objective->allows_dropout())) return {};
  return {
      .threshold = static_cast<uint32_t>(std::min(std::round(rate * 65536), 65535.0)),
      .step = static_cast<uint32_t>(step),
      .first_sample = static_cast<uint32_t>(first_sample),
      .seq_len = static_cast<uint32_t>(seq_len),
      .key = random_key(seed, name),
      .first_row = static_cast<uint32_t>(
          packing.first_row + (ranks.sequence_parallel ? ranks.group->rank() * stream_rows() : 0)),
      .places = packing.places.data<int32_t>()};
}

void expect_shape(std::string_view argument, const Shape& actual, const Shape& expected) {
  if (actual == expected) return;
  throw std::logic_error(fmt::format("{} has shape {}, where {} is needed", argument,
                                     to_string(actual), to_string(expected)));
}

}  // namespace trainer::ops
