#pragma once

// Where a model may differ from the weights that it starts from: a vocabulary can grow, and a tied
// output head can be untied. Each `model` node holds the keys under that name.

#include "framework/pretrained/pretrained.h"

namespace trainer {

/// Whether a new run can make the weights for `ours` of those for `theirs`.
bool can_derive_weights(const std::string& key, const config::Node& ours,
                        const config::Node& theirs, bool is_transformers);

/// The keys of `saved_model` that the data settled, and that `config` leaves open. They must hold
/// on a resume, though a later release finds more tokens in the same tokenizer.
config::Node keys_settled_by_data(const config::Node& saved_model, const config::Node& config);

/// Tells `pretrained` how its config.json, translated to `model`, says that its weights are stored.
void note_stored_layout(Pretrained& pretrained, const config::Node& model);

/// The keys that the stored weights decide against config.json. Collective. With `may_fetch`, it
/// downloads the weights if it needs them.
config::Node keys_settled_by_weights(Pretrained& pretrained, const Architecture& architecture,
                                     const config::Node& config, bool may_fetch, Console& console);

/// Whether `model` has larger tensors than the weights of `saved_model`.
bool outgrows(nn::Model& model, const config::Node& saved_model);

/// `source`, whose weights are of `saved_model`, with its tensors grown to the sizes of `model`.
std::shared_ptr<weights::Source> grown_to_fit(std::shared_ptr<weights::Source> source,
                                              const config::Node& saved_model, nn::Model& model,
                                              Console& console);

}  // namespace trainer
