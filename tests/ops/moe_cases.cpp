#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "framework/ops/load_balancing.h"
#include "framework/ops/moe.h"
#include "tests/ops/moe.h"
#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using Cases = std::vector<OpCase>;

/// The first leaf, moved to values an eighth apart, so that a nudge changes no pick.
Variable separated_logits(Rig& rig, const MixtureCase& size) {
  Variable logits = rig.input({size.tokens, size.experts});
  Values shifts = seeded_values(size.tokens * size.experts, 0);
  std::vector<int> places(size.experts);
  std::iota(places.begin(), places.end(), 0);
  std::mt19937 random(size.tokens);
  const int64_t first = size.favourites > 0 ? size.experts - size.favourites : 0;
  for (int64_t token = 0; token < size.tokens; ++token) {
    std::shuffle(places.begin() + first, places.end(), random);
    for (int64_t i = 0; i < size.experts; ++i) {
      float& shift = shifts[token * size.experts + i];
      shift = static_cast<float>(places[i] % 17) / 8 - 1 - shift;
    }
  }
  Device& device = rig.context.device;
  device.launch(Convert{upload(device, shifts, DType::F32, logits.value.shape()).matrix(),
                        logits.value.matrix(), true});
  return logits;
}

Weight* frozen_weight(Rig& rig, const Shape& shape) {
  Weight& weight = rig.frozen_weight();
  weight.shape = shape;
  weight.value = rig.constant(DType::BF16, shape);
  return &weight;
}

/// Three samples and some padding. The loss is weighted up, so that its gradient counts.
void begin_balancing(Rig& rig, const MixtureCase& size) {
  static const std::array<std::string, 1> kTerms{ops::kAuxLoss};
  ops::Context& context = rig.context;
  context.bounds = {{.count = 3, .length = size.tokens / 3, .end = size.tokens - 4}, 4};
  context.loss_terms = kTerms;
  context.loss_sum = context.device.zeros(DType::F64, {2});
  context.loss_scale = 256;
  context.routers = {size.experts, size.top_k, context.loss_scale,
                     context.device.zeros(DType::F64, {1, size.experts})};
  ops::begin_router_sums(context);
}

void end_balancing(Rig& rig) {
  ops::end_router_sums(rig.context, true);
  rig.result(rig.context.routers.load);
  rig.context.loss_sum = rig.context.loss_sum.view(1, {1});
}

void mix(Rig& rig, const MixtureCase& size) {
  const Variable logits = separated_logits(rig, size);
  const Variable x = rig.input({size.tokens, size.features});
  const auto adapters = std::make_shared<std::array<ops::LowRank, 2>>();
  const auto layer = [&](int64_t parts, int64_t outputs, int64_t inputs) {
    const Shape shape{size.experts * parts * outputs, inputs};
    const int64_t rank = size.adapter_rank;
    ops::ExpertLinear linear{
        {size.frozen || rank > 0 ? frozen_weight(rig, shape) : rig.weight(shape)}};
    if (rank == 0) return linear;
    ops::LowRank& adapter = adapters->at(parts - 1);
    adapter = {
        rig.weight({size.experts * parts * rank, inputs}), rig.weight({shape[0], rank}), {}, 0.25F};
    for (int64_t part = 0; part < parts; ++part) adapter.runs.push_back({part * outputs, outputs});
    linear.adapter = &adapter;
    return linear;
  };
  const ops::Experts experts{layer(2, size.hidden, size.features),
                             layer(1, size.features, size.hidden), size.top_k, size.renormalize};
  if (size.balanced) begin_balancing(rig, size);
  // The op only points to the adapters, so the node that runs after its own holds them.
  const Variable held = rig.context.result(x.value, [&rig, adapters, grad = x.grad](Tensor own) {
    grad->add(rig.context.device, std::move(own));
  });
  rig.output(ops::mixture_of_experts(rig.context, held, logits, experts));
  if (size.balanced) end_balancing(rig);
}

/// The results of Route.
struct Routed {
  Routed(Device& device, const Matrix& logits, int64_t top_k, bool renormalize)
      : probabilities(device.empty(DType::F32, {logits.rows, logits.cols})),
        weights(device.empty(DType::F32, {logits.rows * top_k})),
        picks(device.empty(DType::I32, weights.shape())),
        rows(device.empty(DType::I32, weights.shape())),
        row_tokens(device.empty(DType::I32, weights.shape())),
        offsets(device.empty(DType::I32, {logits.cols + 1})),
        routing{logits.rows,
                logits.cols,
                top_k,
                renormalize,
                probabilities.data<float>(),
                picks.data<int32_t>(),
                rows.data<int32_t>(),
                offsets.data<int32_t>(),
                row_tokens.data<int32_t>(),
                weights.data<float>()} {
    device.launch(Route{logits, routing});
  }

  Tensor probabilities, weights, picks, rows, row_tokens, offsets;
  Routing routing;
};

void route(Rig& rig, const RouterCase& size) {
  Device& device = rig.context.device;
  const Window logits(rig, rig.context.dtype, size.tokens, size.experts, 1);
  const Routed routed(device, logits.view, size.top_k, size.top_k % 2 == 0);
  const Tensor starts = integers(rig, size.sample_starts);
  const SampleBounds samples{.count = starts.count() - 1, .starts = starts.data<int32_t>()};
  const Tensor sums = device.zeros(DType::F64, {samples.count, 2 * size.experts});
  const Tensor load = device.zeros(DType::F64, {size.experts});
  const Tensor loss = device.zeros(DType::F64, {1});
  for (double* counted : {doubles(load), static_cast<double*>(nullptr)}) {
    device.launch(RouterSums{routed.routing, samples, doubles(sums), counted});
    device.launch(
        BalanceLoss{doubles(sums), samples.count, size.experts, size.top_k, doubles(loss)});
  }
  const Tensor grad_weights = rig.constant(DType::F32, routed.weights.shape());
  const Window grad(rig, rig.context.dtype, size.tokens, size.experts, 1);
  device.launch(RouteBackward{routed.routing, grad_weights.data<float>(), grad.view, samples,
                              doubles(sums), static_cast<float>(8 * size.tokens)});
  for (const Tensor& tensor : {routed.probabilities, routed.weights, routed.picks, routed.rows,
                               routed.row_tokens, routed.offsets, sums, load, loss, grad.whole})
    rig.result(tensor);
}

/// The first four tokens have logits that are not finite, which must harm no other token.
void mix_with_nan(Rig& rig) {
  ops::Context& context = rig.context;
  Values values = seeded_values(9 * 4, 3);
  std::ranges::copy(Values{NAN, NAN, NAN, NAN, 0, NAN, 1, -1, -INFINITY, -INFINITY, NAN, -INFINITY,
                           0, INFINITY, 1, INFINITY},
                    values.begin());
  const Tensor logits = upload(context.device, values, context.dtype, {9, 4});
  const Routed routed(context.device, logits.matrix(), 2, true);
  for (const Tensor& tensor : {routed.picks, routed.rows, routed.row_tokens, routed.offsets})
    rig.result(tensor);
  const ops::Experts experts{
      {{frozen_weight(rig, {4 * 16, 8})}}, {{frozen_weight(rig, {4 * 8, 8})}}, 2, true};
  const Variable out =
      ops::mixture_of_experts(context, context.variable(rig.constant(context.dtype, {9, 8})),
                              context.variable(logits), experts);
  rig.result(out.value.rows(4, 5));
}

void multiply_groups(Rig& rig, const GroupedCase& size, GroupedForm form) {
  std::vector<int32_t> starts{0};
  for (const int32_t rows : size.rows) starts.push_back(starts.back() + rows);
  const Tensor offsets = integers(rig, starts);
  const int64_t groups = std::ssize(size.rows);
  const DType dtype = rig.context.dtype;
  const bool into_stack = form == GroupedForm::TN;
  const int64_t height = form == GroupedForm::NT ? size.out_cols : size.a_cols;
  const int64_t width = form == GroupedForm::NT ? size.a_cols : size.out_cols;
  const Window a(rig, dtype, starts.back(), size.a_cols, size.margin);
  const Window by_row(rig, dtype, starts.back(), size.out_cols, size.margin);
  // A spare row follows each group's matrix.
  const Window stack(rig, into_stack && size.accumulate ? DType::F32 : dtype, groups * (height + 1),
                     width, size.margin);
  const Matrix first = stack.view.row_range(0, height);
  rig.context.device.launch(
      GroupedMatmul{a.view, into_stack ? by_row.view : first, into_stack ? first : by_row.view,
                    offsets.data<int32_t>(), groups, (height + 1) * first.stride, into_stack,
                    form == GroupedForm::NT, size.accumulate, size.accumulate ? 0.375F : 1.0F});
  rig.result(into_stack ? stack.whole : by_row.whole);
}

void add_rows(Cases& cases, int64_t rows, int64_t cols, int64_t margin) {
  cases.push_back(
      {fmt::format("experts' SwiGLU and sums, {} x {}", rows, cols), [=](Rig& rig) {
         Device& device = rig.context.device;
         const Window in(rig, rig.context.dtype, rows, 2 * cols, margin);
         const Window out(rig, rig.context.dtype, rows, cols, margin);
         const Window grad(rig, rig.context.dtype, rows, cols, margin);
         const Window sums(rig, rig.context.dtype, rows / 3, cols, margin);
         const Tensor weights = rig.constant(DType::F32, {rows + 1});
         const Tensor grad_weights = rig.constant(DType::F32, {rows + 1});
         const Tensor picked = rig.ids(rows + 1, static_cast<int32_t>(std::max<int64_t>(rows, 1)));
         device.launch(WeightedSwiGlu{in.view, out.view, floats(weights)});
         device.launch(
             WeightedSwiGluBackward{in.view, grad.view, floats(weights), floats(grad_weights)});
         device.launch(SumPicks{out.view, sums.view, picked.data<int32_t>(), 3});
         for (const Tensor& tensor : {out.whole, in.whole, grad.whole, grad_weights, sums.whole})
           rig.result(tensor);
       }});
}

}  // namespace

OpCase MixtureCase::op() const {
  return {fmt::format("experts, {} of {} for {} tokens of {}{}{}{}{}", top_k, experts, tokens,
                      features, renormalize ? ", renormalized" : "",
                      adapter_rank > 0 ? fmt::format(", adapter of rank {}", adapter_rank) : "",
                      frozen ? ", frozen" : "", balanced ? ", balanced" : ""),
          [size = *this](Rig& rig) { mix(rig, size); }};
}

OpCase RouterCase::op() const {
  return {fmt::format("experts' router, {} of {} for {} tokens", top_k, experts, tokens),
          [size = *this](Rig& rig) { route(rig, size); }};
}

OpCase GroupedCase::op(GroupedForm form) const {
  constexpr std::array kForms{"NT", "NN", "TN"};
  return {fmt::format("experts' matmul {}, {} groups, {} to {} columns",
                      kForms.at(static_cast<size_t>(form)), rows.size(), a_cols, out_cols),
          [size = *this, form](Rig& rig) { multiply_groups(rig, size, form); }};
}

void add_moe_cases(Cases& cases) {
  for (const MixtureCase& size : {
           MixtureCase{22, 4, 2, 16, 8, true, 0, 0, false, true},
           MixtureCase{19, 3, 2, 10, 7, false, 0, 0, false, true},
           MixtureCase{.tokens = 135,
           .experts = 3,
           .top_k = 1,
           .features = 8,
           .hidden = 8,
           .renormalize = false,
           .favourites = 1},
           MixtureCase{.tokens = 9,
           .experts = 7,
           .top_k = 2,
           .features = 8,
           .hidden = 8,
           .favourites = 3,
           .frozen = true},
           MixtureCase{.tokens = 13,
           .experts = 2,
           .top_k = 2,
           .features = 16,
           .hidden = 8,
           .adapter_rank = 4},
       })
    cases.push_back(size.op());
  cases.push_back({"experts, with logits that are not finite", mix_with_nan});
  for (const RouterCase& size :
       {RouterCase{300, 37, 8, {0, 5, 5, 200, 256, 297}}, RouterCase{3, kMaxExperts, 3, {0, 3}},
        RouterCase{250, 35, 35, {0, 128, 250}}, RouterCase{0, 4, 2, {0, 0}}})
    cases.push_back(size.op());
  for (const GroupedForm form : {GroupedForm::NT, GroupedForm::NN, GroupedForm::TN}) {
    // Wide enough for wgmma, and deep enough to go round its stages.
    const bool by_rows = form == GroupedForm::TN;
    const GroupedCase wide{
        {0, 1, by_rows ? 270 : 130}, by_rows ? 136 : 264, 264, 8, form != GroupedForm::NT};
    std::vector<int32_t> many(18);
    many[2] = many[17] = 3;
    for (const GroupedCase& size : {wide, GroupedCase{{70, 0, 2}, 4, 70, 1, true},
                                    GroupedCase{many, 70, 5, 8}, GroupedCase{{0, 0}, 8, 8}})
      cases.push_back(size.op(form));
  }
  add_rows(cases, 13, 264, 8);
  add_rows(cases, 10, 21, 1);
  add_rows(cases, 0, 8, 8);
}

}  // namespace trainer::testing
