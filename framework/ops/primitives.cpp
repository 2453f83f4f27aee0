#include "framework/ops/primitives.h"

#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace trainer::ops {
namespace {

using Grad = std::shared_ptr<Gradient>;

Matrix operand(const Context& context, std::string_view op, const Variable& x) {
  const Tensor& value = x.value;
  if (value.shape().size() == 2 && value.dtype() == context.dtype) return value.matrix();
  throw std::logic_error(fmt::format("{} takes [tokens, features] in {}, and was given {} in {}",
                                     op, name_of(context.dtype), to_string(value.shape()),
                                     name_of(value.dtype())));
}

/// Adds to `grad` a term of this shape, which `write` fills. A constant needs none.
template <class Write>
void add_term(Context& context, const Grad& grad, int64_t rows, int64_t cols, const Write& write) {
  if (!grad) return;
  Tensor term = context.activation(rows, cols);
  write(term.matrix());
  grad->add(context.device, std::move(term));
}

}  // namespace

Variable multiply(Context& context, const Variable& a, const Variable& b) {
  const Matrix left = operand(context, "multiply", a);
  const Matrix right = operand(context, "multiply", b);
  expect_shape("multiply's second operand", b.value.shape(),
               {left.rows, right.cols == 1 ? 1 : left.cols});
  Tensor out = context.like(a.value);
  context.device.launch(kernels::Multiply{left, right, out.matrix()});
  return context.result(std::move(out), [&context, a, b](const Tensor& grad_out) {
    const Matrix grad = grad_out.matrix();
    const Matrix factor = b.value.matrix();
    add_term(context, a.grad, grad.rows, grad.cols, [&](const Matrix& term) {
      context.device.launch(kernels::Multiply{grad, factor, term});
    });
    add_term(context, b.grad, grad.rows, factor.cols, [&](const Matrix& term) {
      if (term.cols == grad.cols)
        return context.device.launch(kernels::Multiply{grad, a.value.matrix(), term});
      context.device.launch(kernels::RowSum{grad, a.value.matrix(), term});
    });
  });
}

Variable scale(Context& context, const Variable& x, float factor) {
  const Matrix in = operand(context, "scale", x);
  Tensor out = context.like(x.value);
  context.device.launch(kernels::Convert{.in = in, .out = out.matrix(), .scale = factor});
  return context.result(std::move(out), [&context, input = x.grad, factor](const Tensor& grad_out) {
    const Matrix grad = grad_out.matrix();
    add_term(context, input, grad.rows, grad.cols, [&](const Matrix& term) {
      context.device.launch(kernels::Convert{.in = grad, .out = term, .scale = factor});
    });
  });
}

Variable sigmoid(Context& context, const Variable& x) {
  using kernels::ActivationKind;
  const Matrix in = operand(context, "sigmoid", x);
  Tensor out = context.like(x.value);
  context.device.launch(kernels::Activation{ActivationKind::Sigmoid, in, out.matrix()});
  return context.result(std::move(out), [&context, x](const Tensor& grad_out) {
    const Matrix grad = grad_out.matrix();
    add_term(context, x.grad, grad.rows, grad.cols, [&](const Matrix& term) {
      context.device.launch(
          kernels::ActivationBackward{ActivationKind::Sigmoid, x.value.matrix(), grad, term});
    });
  });
}

Variable softmax(Context& context, const Variable& x) {
  const Matrix in = operand(context, "softmax", x);
  const Tensor out = context.like(x.value);
  context.device.launch(kernels::Softmax{in, out.matrix()});
  return context.result(out, [&context, input = x.grad, out](const Tensor& grad_out) {
    const Matrix grad = grad_out.matrix();
    add_term(context, input, grad.rows, grad.cols, [&](const Matrix& term) {
      context.device.launch(kernels::SoftmaxBackward{out.matrix(), grad, term});
    });
  });
}

Variable sum(Context& context, const Variable& x) {
  const Matrix in = operand(context, "sum", x);
  Tensor out = context.activation(in.rows, 1);
  context.device.launch(kernels::RowSum{.in = in, .out = out.matrix()});
  return context.result(std::move(out),
                        [&context, input = x.grad, cols = in.cols](const Tensor& grad_out) {
                          const Matrix grad = grad_out.matrix();
                          add_term(context, input, grad.rows, cols, [&](const Matrix& term) {
                            context.device.launch(kernels::Multiply{.b = grad, .out = term});
                          });
                        });
}

Variable slice(Context& context, const Variable& x, int64_t first, int64_t count) {
  const Matrix in = operand(context, "slice", x);
  if (first < 0 || count < 1 || count > in.cols - first) {
    throw std::logic_error(fmt::format("slice cannot take {} features from feature {} of {}", count,
                                       first, to_string(x.value.shape())));
  }
  Tensor out = context.activation(in.rows, count);
  context.device.launch(kernels::Convert{in.col_range(first, count), out.matrix()});
  return context.result(
      std::move(out), [&context, input = x.grad, first, cols = in.cols](const Tensor& grad_out) {
        const Matrix grad = grad_out.matrix();
        add_term(context, input, grad.rows, cols, [&](const Matrix& term) {
          context.device.launch(kernels::Zero{term.data, term.count() * size_of(term.dtype)});
          context.device.launch(kernels::Convert{grad, term.col_range(first, grad.cols)});
        });
      });
}

Variable concatenate(Context& context, const std::vector<Variable>& parts) {
  if (parts.empty()) throw std::logic_error("concatenate needs at least one part");
  struct Input {
    Grad grad;
    int64_t first, cols;
  };
  std::vector<Input> inputs;
  inputs.reserve(parts.size());
  const int64_t rows = operand(context, "concatenate", parts.front()).rows;
  int64_t width = 0;
  for (const Variable& part : parts) {
    const int64_t cols = operand(context, "concatenate", part).cols;
    expect_shape("a part to concatenate", part.value.shape(), {rows, cols});
    inputs.push_back({part.grad, width, cols});
    width += cols;
  }
  Tensor out = context.activation(rows, width);
  for (size_t i = 0; i < parts.size(); ++i) {
    context.device.launch(kernels::Convert{
        parts[i].value.matrix(), out.matrix().col_range(inputs[i].first, inputs[i].cols)});
  }
  return context.result(std::move(out), [&context, inputs, rows](const Tensor& grad_out) {
    for (const Input& input : inputs) {
      add_term(context, input.grad, rows, input.cols, [&](const Matrix& term) {
        context.device.launch(
            kernels::Convert{grad_out.matrix().col_range(input.first, input.cols), term});
      });
    }
  });
}

}  // namespace trainer::ops
