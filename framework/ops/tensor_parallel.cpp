#include "framework/ops/tensor_parallel.h"

namespace trainer::ops {
namespace {

Tensor all_gather_rows(Context& context, Tensor own) {
  if (!context.ranks.sequence_parallel) return own;
  kernels::Collective& group = *context.ranks.group;
  const Tensor all = context.activation(group.size() * context.stream_rows(), own.shape()[1]);
  kernels::Buffer buffer = buffer_of(all);
  buffer.own_slice = own.data();
  context.device.communicate(group, [&] { group.all_gather({&buffer, 1}); });
  return all.rows(0, context.rows());
}

/// `x` with zeros below it, in memory that nothing else sees.
Tensor padded_to(int64_t rows, Context& context, Tensor x) {
  const int64_t present = x.shape()[0];
  if (present == rows && x.is_sole_owner()) return x;
  Tensor copy = context.activation(rows, x.shape()[1]);
  context.device.launch(kernels::Convert{x.matrix(), copy.rows(0, present).matrix()});
  context.device.zero(copy.rows(present, rows - present));
  return copy;
}

Tensor sum_terms(Context& context, Tensor term) {
  kernels::Collective& group = *context.ranks.group;
  if (!context.ranks.sequence_parallel) {
    const int64_t rows = term.shape()[0];
    Tensor sum = padded_to(rows, context, std::move(term));
    context.device.all_reduce(group, sum, kernels::Reduction::Sum);
    return sum;
  }
  const int64_t rows = context.stream_rows();
  const Tensor all = padded_to(group.size() * rows, context, std::move(term));
  context.device.communicate(group, [&] { group.reduce_scatter(std::vector{buffer_of(all)}); });
  Tensor own = context.activation(rows, all.shape()[1]);  // a view would keep all of it alive
  context.device.launch(
      kernels::Convert{all.rows(group.rank() * rows, rows).matrix(), own.matrix()});
  return own;
}

using Move = Tensor (*)(Context&, Tensor);

Variable cross(Context& context, Variable x, Move forward, Move backward) {
  if (!context.ranks.group) return x;
  return context.result(forward(context, std::move(x.value)),
                        [&context, input = x.grad, backward](Tensor grad) {
                          input->add(context.device, backward(context, std::move(grad)));
                        });
}

}  // namespace

Variable enter_tensor_parallel(Context& context, Variable x) {
  std::function<Tensor()> recompute = x.recompute;
  Variable all = cross(context, std::move(x), all_gather_rows, sum_terms);
  if (recompute)
    all.recompute = [&context, own = std::move(recompute)] {
      return all_gather_rows(context, own());
    };
  return all;
}

Variable leave_tensor_parallel(Context& context, Variable term) {
  return cross(context, std::move(term), sum_terms, all_gather_rows);
}

}  // namespace trainer::ops
