// The experts' input is top_k times as large as the layer's, so the backward pass dispatches it
// again. Of the experts' activations, only gate | up is saved.

#include "framework/ops/moe.h"

#include <algorithm>

#include "framework/ops/load_balancing.h"

namespace trainer::ops {
namespace {

/// A rank saves gate | up for this many times the rows of an even routing, and recomputes it if it
/// has been sent more. Saving for the most uneven one would take expert-parallel-size times as
/// much.
constexpr int64_t kSavedImbalance = 2;

/// A router's decisions, with the tensors that hold them.
struct Routed {
  Routed(Context& context, const Tensor& logits, const Experts& experts)
      : probabilities(context.per_token(DType::F32, logits.shape())),
        weights(context.per_token(DType::F32, {logits.shape()[0] * experts.top_k, 1})),
        indices(context.per_token(DType::I32, {3 * weights.count()})),
        offsets(context.device.empty(DType::I32, {logits.shape()[1] + 1})),
        routing{.tokens = logits.shape()[0],
                .experts = logits.shape()[1],
                .top_k = experts.top_k,
                .renormalize = experts.renormalize,
                .probabilities = probabilities.data<float>(),
                .picks = indices.data<int32_t>(),
                .rows = indices.data<int32_t>() + weights.count(),
                .offsets = offsets.data<int32_t>(),
                .row_tokens = indices.data<int32_t>() + 2 * weights.count(),
                .row_weights = weights.data<float>()} {
    context.device.launch(kernels::Route{logits.matrix(), routing});
  }

  Tensor probabilities, weights, indices, offsets;
  kernels::Routing routing;
};

/// One layer's pass over one micro-batch.
class Pass {
 public:
  Pass(Context& context, const Tensor& logits, const Experts& experts)
      : context_(context),
        experts_(experts),
        routed_(context, logits, experts),
        rows_(context, routed_.routing, routed_.offsets),
        weights_(rows_.to_experts(routed_.weights)),
        saved_rows_(std::min(rows_.most_rows(), kSavedImbalance * rows_.even_rows())),
        width_(experts.gate_up.out_features(rows_)) {
    add_router_sums(context, routed_.routing, experts.layer);
  }

  Tensor forward(const Tensor& x) {
    if (context_.training()) saved_ = context_.device.empty(context_.dtype, {saved_rows_, width_});
    Tensor hidden;
    {
      const Tensor spare = spare_buffer();
      const Tensor gate_up = is_saved() ? saved_.rows(0, rows_.rows()) : spare;
      experts_.gate_up.forward(context_, rows_, dispatch(x), gate_up);
      hidden = rows_.buffer(context_.dtype, width_ / 2);
      context_.device.launch(
          kernels::WeightedSwiGlu{gate_up.matrix(), hidden.matrix(), weights_.data<float>()});
    }
    Tensor out = rows_.buffer(context_.dtype, x.shape()[1]);
    experts_.down.forward(context_, rows_, std::exchange(hidden, {}), out);
    return combine(std::move(out));
  }

  void backward(const std::function<Tensor()>& x, Tensor grad_out, Gradient& grad_x,
                Gradient& grad_logits) const {
    const int64_t features = grad_out.shape()[1];
    const Tensor spare = spare_buffer();
    const Tensor gate_up = is_saved() ? saved_.rows(0, rows_.rows()) : spare;
    Tensor inputs = spare ? dispatch(x()) : Tensor();
    if (!is_saved()) recompute(inputs, gate_up);

    Tensor grad_weights = rows_.buffer(DType::F32, 1);
    {
      const Tensor grad = dispatch(std::exchange(grad_out, {}));
      const Tensor hidden = rows_.buffer(context_.dtype, width_ / 2);
      experts_.down.input_gradient(context_, rows_, grad, hidden);
      context_.device.launch(kernels::WeightedSwiGluBackward{
          gate_up.matrix(), hidden.matrix(), weights_.data<float>(), grad_weights.data<float>()});
      experts_.down.weight_gradients(context_, rows_, hidden, grad);
    }
    if (!inputs)
      inputs = experts_.gate_up.trains() ? dispatch(x()) : rows_.buffer(context_.dtype, features);
    experts_.gate_up.weight_gradients(context_, rows_, inputs, gate_up);
    experts_.gate_up.input_gradient(context_, rows_, gate_up, inputs);
    grad_x.add(context_.device, combine(std::move(inputs)));
    grad_logits.add(context_.device, route_backward(rows_.from_experts(std::move(grad_weights))));
  }

 private:
  bool is_saved() const { return saved_ && rows_.rows() <= saved_rows_; }
  /// For a gate | up that is not saved. It is taken whatever the routing, as the plan took it.
  Tensor spare_buffer() const {
    return saved_ && saved_rows_ == rows_.most_rows() ? Tensor()
                                                      : rows_.buffer(context_.dtype, width_);
  }

  void recompute(const Tensor& inputs, const Tensor& gate_up) const {
    const kernels::Flops useful = context_.device.flops();
    experts_.gate_up.forward(context_, rows_, inputs, gate_up);
    context_.device.flops() = useful;
  }

  /// From a row for each token to a row for each pick of this rank's experts.
  Tensor dispatch(const Tensor& by_token) const {
    Tensor sorted = context_.activation(routed_.weights.count(), by_token.shape()[1]);
    context_.device.launch(kernels::Embedding{
        .ids = routed_.routing.row_tokens, .table = by_token.matrix(), .out = sorted.matrix()});
    return rows_.to_experts(std::move(sorted));
  }

  /// The reverse, which sums each token's rows.
  Tensor combine(Tensor by_pick) const {
    const Tensor sorted = rows_.from_experts(std::move(by_pick));
    Tensor sum = context_.activation(routed_.routing.tokens, sorted.shape()[1]);
    context_.device.launch(
        kernels::SumPicks{sorted.matrix(), sum.matrix(), routed_.routing.rows, experts_.top_k});
    return sum;
  }

  Tensor route_backward(const Tensor& grad_weights) const {
    Tensor grad = context_.activation(routed_.routing.tokens, routed_.routing.experts);
    kernels::RouteBackward call{routed_.routing, grad_weights.data<float>(), grad.matrix()};
    add_balance_gradient(context_, call);
    context_.device.launch(call);
    return grad;
  }

  Context& context_;
  Experts experts_;
  Routed routed_;
  ExpertDispatch rows_;
  Tensor weights_;  // of this rank's experts' rows
  int64_t saved_rows_, width_;
  Tensor saved_;
};

}  // namespace

Variable mixture_of_experts(Context& context, const Variable& x, const Variable& logits,
                            const Experts& experts) {
  const int64_t tokens = logits.value.shape()[0];
  expect_shape("the experts' input", x.value.shape(),
               {tokens, experts.gate_up.stacked.in_features()});
  Pass pass(context, logits.value, experts);
  Tensor out = pass.forward(x.value);
  std::function<Tensor()> input = x.recompute;
  if (!input) input = [value = x.value] { return value; };
  return context.result(std::move(out), [pass = std::move(pass), input = std::move(input),
                                         grad_x = x.grad, grad_logits = logits.grad](Tensor grad) {
    pass.backward(input, std::move(grad), *grad_x, *grad_logits);
  });
}

}  // namespace trainer::ops
