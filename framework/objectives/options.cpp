#include "framework/objectives/options.h"

#include "framework/base/error.h"

namespace trainer::objectives {

void Options::declare(config::Section section) {
  section.choice("objective", kind, {"lm", "dpo"},
                 "The loss: lm is the next token's cross-entropy, for pretraining and SFT; dpo is "
                 "direct preference optimization");
  section
      .add("z_loss", z_loss,
           "The weight of the mean squared logsumexp of the logits, which is added to the loss")
      .at_least(0);
  section
      .add("label_smoothing", label_smoothing,
           "In training, the probability that the cross-entropy spreads over the vocabulary")
      .at_least(0)
      .below(1);
  section.add("dpo_beta", dpo_beta, "DPO's beta: higher keeps the model nearer to its reference")
      .above(0);
}

void Options::require_defaults(std::string_view model) const {
  const char* key = kind != Kind::Lm      ? "objective"
                    : z_loss > 0          ? "z_loss"
                    : label_smoothing > 0 ? "label_smoothing"
                                          : nullptr;
  if (key) reject("train.{} is not for {}; remove the key", key, model);
}

}  // namespace trainer::objectives
