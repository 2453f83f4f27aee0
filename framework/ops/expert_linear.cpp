#include "framework/ops/expert_linear.h"

namespace trainer::ops {
namespace {

/// The same rows of each expert's matrix in a stack.
struct Stack {
  Stack(const ExpertDispatch& rows, const Matrix& all)
      : first(all.row_range(0, all.rows / rows.experts())), stride(first.rows * all.stride) {}

  Stack rows(int64_t start, int64_t count) const {
    Stack part = *this;
    part.first = first.row_range(start, count);
    return part;
  }

  Matrix first;
  int64_t stride;
};

/// Completes `call` with the stack, as `b` or, for a weight gradient, as `out`.
void multiply(Context& context, const ExpertDispatch& rows, const Stack& stack,
              kernels::GroupedMatmul call) {
  (call.transpose_a ? call.out : call.b) = stack.first;
  call.offsets = rows.offsets();
  call.groups = rows.experts();
  call.group_stride = stack.stride;
  context.device.launch(call);
}

/// x down^T
Tensor through_down(Context& context, const ExpertDispatch& rows, const LowRank& adapter,
                    const Tensor& x) {
  const Stack down(rows, adapter.down->value.matrix());
  Tensor middle = rows.buffer(context.dtype, down.first.rows);
  multiply(context, rows, down,
           {.a = x.matrix(), .out = middle.matrix(), .transpose_b = true, .scale = adapter.scale});
  return middle;
}

/// The gradient of x down^T.
Tensor back_through_up(Context& context, const ExpertDispatch& rows, const LowRank& adapter,
                       const Tensor& grad_out) {
  const Stack up(rows, adapter.up->value.matrix());
  Tensor grad = rows.buffer(context.dtype, adapter.rank() * std::ssize(adapter.runs));
  adapter.for_each_run([&](const LowRank::Run& run, int64_t column, int64_t row) {
    multiply(context, rows, up.rows(row, run.count),
             {.a = grad_out.matrix().col_range(run.first, run.count),
              .out = grad.matrix().col_range(column, adapter.rank()),
              .scale = adapter.scale});
  });
  return grad;
}

/// The weight's gradient is grad_out^T x.
void add_gradient(Context& context, const ExpertDispatch& rows, Weight& weight, const Tensor& x,
                  const Tensor& grad_out) {
  const auto grad = weight.grad_to_write(context.device);
  multiply(context, rows, {rows, grad.matrix},
           {.a = grad_out.matrix(),
            .b = x.matrix(),
            .transpose_a = true,
            .accumulate = grad.accumulate});
}

}  // namespace

void ExpertLinear::forward(Context& context, const ExpertDispatch& rows, const Tensor& x,
                           const Tensor& out) const {
  multiply(context, rows, {rows, stacked.matmul->operand(context, stacked).matrix()},
           {.a = x.matrix(), .out = out.matrix(), .transpose_b = true});
  if (!adapter) return;
  const Tensor middle = through_down(context, rows, *adapter, x);
  const Stack up(rows, adapter->up->value.matrix());
  adapter->for_each_run([&](const LowRank::Run& run, int64_t column, int64_t row) {
    multiply(context, rows, up.rows(row, run.count),
             {.a = middle.matrix().col_range(column, adapter->rank()),
              .out = out.matrix().col_range(run.first, run.count),
              .transpose_b = true,
              .accumulate = true});
  });
}

void ExpertLinear::input_gradient(Context& context, const ExpertDispatch& rows,
                                  const Tensor& grad_out, const Tensor& grad_in) const {
  multiply(context, rows, {rows, stacked.matmul->operand(context, stacked).matrix()},
           {.a = grad_out.matrix(), .out = grad_in.matrix()});
  if (!adapter) return;
  multiply(context, rows, {rows, adapter->down->value.matrix()},
           {.a = back_through_up(context, rows, *adapter, grad_out).matrix(),
            .out = grad_in.matrix(),
            .accumulate = true});
}

void ExpertLinear::weight_gradients(Context& context, const ExpertDispatch& rows, const Tensor& x,
                                    const Tensor& grad_out) const {
  if (stacked.weight->trainable) add_gradient(context, rows, *stacked.weight, x, grad_out);
  if (!adapter) return;
  if (adapter->down->trainable)
    add_gradient(context, rows, *adapter->down, x,
                 back_through_up(context, rows, *adapter, grad_out));
  if (!adapter->up->trainable) return;
  const Tensor middle = through_down(context, rows, *adapter, x);
  const auto grad = adapter->up->grad_to_write(context.device);
  adapter->for_each_run([&](const LowRank::Run& run, int64_t column, int64_t row) {
    multiply(context, rows, Stack(rows, grad.matrix).rows(row, run.count),
             {.a = grad_out.matrix().col_range(run.first, run.count),
              .b = middle.matrix().col_range(column, adapter->rank()),
              .transpose_a = true,
              .accumulate = grad.accumulate});
  });
}

}  // namespace trainer::ops
