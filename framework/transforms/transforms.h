#pragma once

// The list of transforms, and what they mean for a checkpoint. The engine knows no more of them.

#include "framework/transforms/options.h"
#include "framework/transforms/transform.h"
#include "framework/weights/peft_adapter.h"

namespace trainer::transforms {

using Transforms = std::vector<std::unique_ptr<Transform>>;

/// In the order in which they apply.
Transforms make_transforms(const Options& options, const RecomputePolicy& recompute,
                           const std::vector<std::string>& freeze);

/// Rejects options that this GPU cannot run.
void check_gpu(const Options& options, const kernels::DeviceInfo& gpu);

/// Whether a transform adds this tensor to a model, so that no pretrained file has it.
bool is_added(const std::string& tensor);

/// Whether the last tensor-parallel rank may need more memory than the first.
bool may_burden_last_tensor_rank(const Options& options);

/// Rejects transforms that exclude each other.
void check_options(const Options& options);

/// Whether Options::source_types has any effect.
bool needs_source_types(const Options& options);
/// Those of the tensors whose names begin with `prefix`.
SourceTypes types_in(const weights::Source& source, const std::string& prefix);

/// `source` with each weight in the form that `model` stores, quantized or not.
std::shared_ptr<weights::Source> in_stored_form(std::shared_ptr<weights::Source> source,
                                                const std::string& prefix, nn::Model& model);

/// A checkpoint, or a model with a PEFT adapter, that a job starts from.
struct Saved {
  std::shared_ptr<weights::Source> tensors;
  std::string prefix;  ///< Of its weights' names.
  config::Node config;
};

/// Gives the keys that `config` leaves out their saved values, where those shaped the weights.
Options inherit(Options options, const Saved& saved, const config::Node& config);

/// The first such key that differs from its saved value, as in "lora.rank: 8 -> 4"; empty if none.
std::string change_since(const Saved& saved, const Options& options);

/// Rejects a change under which the saved tensors would not fit the model.
void check_resumable(const Saved& saved, const Options& options);

/// Whether a new run with these options trains the saved adapters further, and does not merge them.
bool continues_adapters(const Saved& saved, const Options& options);

/// The keys under which `model` would have this adapter. If none would do, it logs why and gives
/// none.
config::Node config_of_adapter(const weights::PeftAdapter& adapter, nn::Model& model,
                               Console& console);

/// The saved tensors as the weights of a new run, whose options may differ.
std::shared_ptr<weights::Source> as_start_of_new_run(const Saved& saved, const Options& options,
                                                     nn::Model& model, Console& console);

}  // namespace trainer::transforms
