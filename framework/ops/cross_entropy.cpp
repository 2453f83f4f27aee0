#include "framework/ops/cross_entropy.h"

#include <algorithm>

namespace trainer::ops {
namespace {

/// Aligned rows, whatever the vocabulary, keep the matmuls on their fast paths. On the CPU the
/// stride is an odd multiple, or the rows of a vocabulary like 32,768 would share their cache sets.
int64_t logits_stride(const Device& device, int64_t classes) {
  return device.info().is_gpu() ? round_up(classes, 64) : round_up(classes, 16) | 16;
}

/// The height of chunks that are about equal, and about `most` at most.
int64_t even_chunk(int64_t rows, int64_t most) {
  return std::min(rows, round_up(ceil_div(rows, ceil_div(rows, most)), 16));
}

/// Every chunk reads the weight twice and passes over its gradient, so chunks are as tall as their
/// memory allows, and never so short that those passes outweigh the matmuls.
int64_t choose_chunk(const Context& context, int64_t rows, const Projection& layer) {
  // Tensor-parallel ranks must choose the same chunk, though their classes may differ in number.
  const int64_t classes = std::max(layer.out_features(), layer.max_outputs);
  const bool gpu = context.device.info().is_gpu();
  const int64_t budget = (gpu ? 512L : 32L) << 20;
  const int64_t most =
      std::max<int64_t>(gpu ? 8192 : 512, budget / (classes * size_of(context.dtype)));
  return even_chunk(rows, most);
}

/// Each tensor-parallel rank's log-sum-exp of its part of every row; absent if this one has all
/// classes.
Tensor all_gather_log_sums(Context& context, const Matrix& logits) {
  kernels::Collective* group = context.ranks.group;
  if (!group) return {};
  const Tensor sums = context.per_token(DType::F32, {logits.rows, group->size()})
                          .view(0, {group->size(), logits.rows});
  context.device.launch(kernels::LogSumExp{logits, sums.rows(group->rank(), 1).data<float>()});
  context.device.communicate(*group, [&] { group->all_gather(std::vector{buffer_of(sums)}); });
  return sums;
}

/// out[r] = from[rows[r]], or 0 for a negative one.
void select_rows(Device& device, const Tensor& from, const int32_t* rows, const Tensor& out) {
  device.launch(kernels::Embedding{.ids = rows, .table = from.matrix(), .out = out.matrix()});
}

template <class T>
T* advanced(T* array, int64_t count) {
  return array ? array + count : nullptr;
}

/// Runs the layer, the loss and their backward passes on the rows that `ids` are the targets of.
/// Returns the gradient of those rows.
Tensor run_chunks(const Context& outer, const Tensor& x, const Projection& layer, const Tensor& ids,
                  const CrossEntropyOptions& options) {
  const Packing& packing = outer.packing;
  const int64_t rows = ids.count();
  const int64_t reserved = outer.reserved(x.shape()[0]);
  const int64_t tallest = options.chunk_rows > 0 ? std::min(reserved, options.chunk_rows)
                                                 : choose_chunk(outer, reserved, layer);
  const int64_t chunk = packing ? std::min(tallest, even_chunk(rows, tallest)) : tallest;
  const int64_t classes = layer.out_features();
  Device& device = outer.device;
  const Tensor buffer = device.empty(outer.dtype, {tallest, logits_stride(device, classes)});
  Tensor grad_in = outer.training() ? outer.like(x).rows(0, rows) : Tensor();

  Context context = outer;
  for (int64_t first = 0; first < rows; first += chunk) {
    const int64_t count = std::min(chunk, rows - first);
    Tensor input = x.rows(first, count);
    if (packing) {
      context.packing.rows = count;
      context.packing.reserved_rows = tallest;
      input = context.like(input);
      select_rows(device, x, packing.target_rows.data<int32_t>() + first, input);
    }
    kernels::CrossEntropy call = options.kernel;
    call.logits = buffer.matrix().block(0, 0, count, classes);
    const auto saved = layer.matmul->forward(context, layer, input, call.logits);
    const Tensor log_sums = all_gather_log_sums(context, call.logits);
    call.targets = ids.data<int32_t>() + first;
    call.loss_sum = options.adds_to_loss ? context.loss_sum.data<double>() : nullptr;
    call.make_gradient = context.training();
    call.grad_scale = context.loss_scale;
    call.log_sums = log_sums.matrix();
    call.first_class = layer.first_output;
    call.classes = layer.all_outputs;
    call.row_weights = advanced(call.row_weights, first);
    call.row_losses = advanced(call.row_losses, first);
    device.launch(call);
    if (context.training())
      linear_backward(context, layer, saved, call.logits, grad_in.matrix().row_range(first, count));
  }
  return grad_in;
}

}  // namespace

void linear_cross_entropy(Context& context, const Variable& x, const Projection& layer,
                          const Tensor& targets, const CrossEntropyOptions& options) {
  expect_shape("the classifier's input", x.value.shape(), {targets.count(), layer.in_features()});
  const Packing& packing = context.packing;
  Tensor grad =
      run_chunks(context, x.value, layer, packing ? packing.target_ids : targets, options);
  if (!grad) return;
  if (packing) {
    const Tensor of_targets = std::exchange(grad, context.like(x.value));
    select_rows(context.device, of_targets, packing.target_slots.data<int32_t>(), grad);
  }
  x.grad->add(context.device, std::move(grad));
}

}  // namespace trainer::ops
