#include "framework/nn/moe.h"

#include <fmt/core.h>

#include "framework/ops/tensor_parallel.h"

namespace trainer::nn {
namespace {

Linear::Spec stacked(const Moe::Spec& spec, const char* name,
                     const std::vector<std::string>& layers, int64_t in, int64_t out) {
  Linear::Spec all{.name = fmt::format("{}.experts.{}", spec.name, name),
                   .in_features = in,
                   .init = spec.init,
                   .experts = spec.experts};
  for (int64_t expert = 0; expert < spec.experts; ++expert) {
    for (const std::string& layer : layers)
      all.fused.push_back({fmt::format("{}.experts.{}.{}", spec.name, expert, layer), out});
  }
  return all;
}

}  // namespace

Moe::Moe(const Spec& spec)
    : spec_(spec),
      router_(add<Linear>(Linear::Spec{.name = spec.name + ".gate",
                                       .in_features = spec.width,
                                       .out_features = spec.experts,
                                       .init = spec.init,
                                       .is_router = true})),
      gate_up_(add<Linear>(
          stacked(spec, "gate_up_proj", {spec.gate, spec.up}, spec.width, spec.expert_width))),
      down_(add<Linear>(stacked(spec, "down_proj", {spec.down}, spec.expert_width, spec.width))) {
  if (spec.top_k < 1 || spec.top_k > spec.experts || spec.experts > kernels::kMaxExperts)
    throw std::logic_error(
        fmt::format("{} cannot choose {} of {} experts", spec.name, spec.top_k, spec.experts));
}

Variable Moe::operator()(ops::Context& context, Variable x) const {
  x = ops::enter_tensor_parallel(context, std::move(x));
  const ops::Experts experts{gate_up_.as_experts(), down_.as_experts(), spec_.top_k,
                             spec_.renormalize, layer_};
  return ops::leave_tensor_parallel(
      context, ops::mixture_of_experts(context, x, router_(context, x), experts));
}

std::string Moe::split_obstacle(int parts) const {
  if (spec_.expert_width >= parts) return {};
  return fmt::format("the model's experts have only {} features", spec_.expert_width);
}

void Moe::split(const Slice& slice) {
  for (Parameter* parameter : router_.parameters())
    parameter->tensor_sharding = Parameter::TensorSharding::Partial;
  gate_up_.make_column_parallel(slice);
  down_.make_row_parallel(slice);
}

void Moe::keep_experts(const Slice& slice) {
  for (Linear* layer : {&gate_up_, &down_}) {
    for (Parameter* parameter : layer->parameters()) parameter->keep_experts(slice);
  }
}

std::vector<Moe*> Moe::all_of(Module& model) {
  std::vector<Moe*> all;
  model.walk([&](Module& module) {
    auto* moe = dynamic_cast<Moe*>(&module);
    if (!moe) return;
    moe->layer_ = std::ssize(all);
    all.push_back(moe);
  });
  return all;
}

}  // namespace trainer::nn
