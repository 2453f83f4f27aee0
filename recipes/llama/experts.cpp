#include "recipes/llama/experts.h"

namespace trainer::recipes {

void ExpertsConfig::declare(config::Section model) {
  model.add(count_key, count, "The experts of each mixture-of-experts (MoE) layer")
      .at_least(1)
      .at_most(kernels::kMaxExperts);
  model.add("num_experts_per_tok", top_k, "The experts to which the router sends each token")
      .at_least(1)
      .at_most(kernels::kMaxExperts);
  model
      .add("router_aux_loss_coef", aux_loss_coef,
           "The weight of the routers' auxiliary load-balancing loss")
      .at_least(0);
}

void ExpertsConfig::declare_renormalization(config::Section model) {
  model.add("norm_topk_prob", renormalize, "The weights of a token's experts sum to 1");
}

void ExpertsConfig::translate(config::Node& pretrained) const {
  for (const char* key : {"num_experts", "num_local_experts"}) {
    if (const config::Node* given = pretrained.find(key); given && key != count_key)
      pretrained.set(count_key, config::Node(*given));
  }
}

nn::Moe::Spec ExpertsConfig::spec(std::string name, int64_t expert_width) const {
  if (top_k > count)
    reject("model.num_experts_per_tok: {} is more than model.{} ({}); change either", top_k,
           count_key, count);
  return {.name = std::move(name),
          .expert_width = expert_width,
          .experts = count,
          .top_k = top_k,
          .aux_loss_weight = aux_loss_coef,
          .renormalize = renormalize};
}

}  // namespace trainer::recipes
