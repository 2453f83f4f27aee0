// Cases for the options of the loss kernels.

#include <fmt/core.h>

#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using Cases = std::vector<OpCase>;

constexpr int64_t kRows = 9;

/// With the z-loss at weight 1, both losses can go to the rig's one sum, whose gradient is checked.
void regularize(Rig& rig, int64_t classes, float smoothing, float z_loss) {
  ops::Context& context = rig.context;
  const Variable x = rig.input({kRows, classes});
  const Tensor logits = context.like(x.value);
  const Tensor targets = rig.ids(kRows, static_cast<int32_t>(classes), -1);
  context.device.launch(Convert{x.value.matrix(), logits.matrix()});
  context.device.launch(
      CrossEntropy{.logits = logits.matrix(),
                   .targets = targets.data<int32_t>(),
                   .loss_sum = doubles(context.loss_sum),
                   .make_gradient = true,
                   .grad_scale = context.loss_scale,
                   .label_smoothing = smoothing,
                   .z_loss = z_loss,
                   .z_loss_sum = z_loss > 0 ? doubles(context.loss_sum) : nullptr});
  x.grad->add(context.device, logits);
}

void every_option(Rig& rig, int64_t parts, int64_t cols, bool make_gradient) {
  Device& device = rig.context.device;
  const Tensor logits = rig.constant(rig.context.dtype, {kRows, parts * cols});
  const Tensor targets = rig.ids(kRows, static_cast<int32_t>(parts * cols), -1);
  const Tensor log_sums = rig.constant(DType::F32, {parts, kRows});
  const Tensor weights = rig.constant(DType::F32, {kRows});
  const Tensor losses = rig.constant(DType::F32, {parts, kRows});
  const Tensor z_sum = device.zeros(DType::F64, {1});
  const auto slice = [&](int64_t part) { return logits.matrix().col_range(part * cols, cols); };
  for (int64_t part = 0; part < parts; ++part)
    device.launch(LogSumExp{slice(part), floats(log_sums.rows(part, 1))});
  for (int64_t part = 0; part < parts; ++part) {
    device.launch(CrossEntropy{.logits = slice(part),
                               .targets = targets.data<int32_t>(),
                               .loss_sum = make_gradient ? doubles(rig.context.loss_sum) : nullptr,
                               .make_gradient = make_gradient,
                               .grad_scale = 2.0F,
                               .log_sums = parts > 1 ? log_sums.matrix() : Matrix{},
                               .first_class = part * cols,
                               .label_smoothing = 0.2F,
                               .classes = parts * cols,
                               .z_loss = 0.05F,
                               .z_loss_sum = doubles(z_sum),
                               .row_weights = floats(weights),
                               .row_losses = floats(losses.rows(part, 1))});
  }
  for (const Tensor& result : {logits, losses, z_sum}) rig.result(result);
}

void sum_targets(Rig& rig, int64_t cols) {
  ops::Context& context = rig.context;
  const Variable x = rig.input({21, cols});
  const Tensor targets = rig.ids(21, 2, -1);
  const Tensor grad = context.like(x.value);
  const Tensor again = context.device.zeros(DType::F64, {1});
  context.device.launch(TargetSum{x.value.matrix(), targets.data<int32_t>(),
                                  doubles(context.loss_sum), grad.matrix(), context.loss_scale});
  context.device.launch(TargetSum{x.value.matrix(), targets.data<int32_t>(), doubles(again)});
  rig.result(again);
  x.grad->add(context.device, grad);
}

}  // namespace

void add_loss_cases(Cases& cases) {
  for (const int64_t classes : {7, 300}) {
    cases.push_back({fmt::format("loss with label smoothing, {} classes", classes),
                     [=](Rig& rig) { regularize(rig, classes, 0.3F, 0); }});
    cases.push_back({fmt::format("loss with z-loss, {} classes", classes),
                     [=](Rig& rig) { regularize(rig, classes, 0, 1); }});
  }
  for (const bool gradient : {false, true}) {
    for (const Shape& size : {Shape{1, 9001}, Shape{3, 301}}) {
      cases.push_back({fmt::format("loss with every option, parts {}{}", to_string(size),
                                   gradient ? ", and the gradient" : ""),
                       [=](Rig& rig) { every_option(rig, size[0], size[1], gradient); }});
    }
  }
  for (const int64_t cols : {1, 13, 1040}) {
    cases.push_back({fmt::format("loss summed over targets, width {}", cols),
                     [=](Rig& rig) { sum_targets(rig, cols); }, true});
  }
}

}  // namespace trainer::testing
