#include "framework/optim/options.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "framework/nn/name_patterns.h"

namespace trainer::optim {

void Group::declare(config::Section section) {
  section.add("match", match, "A shell pattern of tensor names").required();
  section.add("lr_scale", lr_scale, "Multiplies the learning rate").at_least(0).at_most(1e6);
  section.add("weight_decay", weight_decay, "In place of optim.weight_decay")
      .at_least(0)
      .at_most(1000);
}

void Options::declare(config::Section section) {
  section.choice("name", name, {"adamw", "muon"},
                 "The optimizer; muon is Muon on the blocks' matrices and AdamW on the rest");
  section.add("lr", lr, "The peak learning rate").at_least(0).at_most(1000);
  section.add("betas", betas, "AdamW's decay rates of the first and second moment")
      .at_least(0)
      .below(1);
  section.add("eps", eps, "AdamW's epsilon, which is added to the root of the second moment")
      .at_least(1e-30)
      .at_most(1);
  section
      .add("weight_decay", weight_decay,
           "Decoupled weight decay, for tensors of two or more dimensions")
      .at_least(0)
      .at_most(1000);
  section.list("groups", groups,
               "Parameter groups, each {match: PATTERN, lr_scale: X, weight_decay: Y}; a tensor "
               "takes the first whose shell pattern matches its name");
  section.choice("schedule", schedule, {"cosine", "linear", "wsd", "constant"},
                 "The learning rate schedule after warm-up; wsd (warmup-stable-decay) holds it, "
                 "then falls linearly");
  section
      .add("warmup_steps", warmup_steps, "Steps over which the learning rate rises linearly to lr")
      .at_least(0);
  section
      .add("warmup_fraction", warmup_fraction,
           "The warm-up as a share of the run's steps, rounded up; above 0, it replaces "
           "warmup_steps")
      .at_least(0)
      .at_most(1);
  section.add("min_lr", min_lr, "The learning rate that the schedule falls to").at_least(0);
  section.add("decay_fraction", decay_fraction, "The share of the run over which wsd falls")
      .above(0)
      .at_most(1);
  section.choice("precision", precision, {"fp32", "bf16"},
                 "The dtype of master weights and optimizer state; bf16 halves them, with "
                 "stochastic rounding");
  section.choice("grad_precision", grad_precision, {"fp32", "bf16"},
                 "The dtype in which linear layers' gradients are accumulated and "
                 "reduce-scattered; bf16 halves their memory and traffic");
}

Rates Options::rates_of(const std::string& tensor, size_t dimensions) const {
  const double usual_decay = dimensions >= 2 ? weight_decay : 0;
  for (const Group& group : groups) {
    if (nn::matches(group.match, tensor))
      return {group.lr_scale, group.weight_decay.value_or(usual_decay)};
  }
  return {1, usual_decay};
}

int64_t Options::steps_of_warmup(int64_t total_steps) const {
  if (warmup_fraction == 0) return warmup_steps;
  return static_cast<int64_t>(std::ceil(warmup_fraction * static_cast<double>(total_steps)));
}

double Options::lr_at(int64_t step, int64_t total_steps) const {
  // The fall goes by the steps already taken, so that even the last step learns.
  const auto now = static_cast<double>(step - 1);
  const auto end = static_cast<double>(total_steps);
  const int64_t warmup = steps_of_warmup(total_steps);
  auto decay_start = static_cast<double>(warmup);
  if (step < warmup) return lr * static_cast<double>(step) / decay_start;
  if (schedule == Schedule::Wsd) decay_start = std::max(decay_start, end * (1 - decay_fraction));
  if (schedule == Schedule::Constant || now <= decay_start) return lr;
  const double progress = std::min(1.0, (now - decay_start) / (end - decay_start));
  const double left =
      schedule == Schedule::Cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return min_lr + (lr - min_lr) * left;
}

}  // namespace trainer::optim
