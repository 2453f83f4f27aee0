#pragma once

// The list of transforms, and what they mean for a checkpoint. The engine knows no more of them.

#include "framework/transforms/options.h"
#include "framework/transforms/transform.h"

namespace trainer::transforms {

using Transforms = std::vector<std::unique_ptr<Transform>>;

/// In the order in which they apply.
Transforms make_transforms(const Options& options, Recompute recompute,
                           const std::vector<std::string>& freeze);

/// Rejects options that this GPU cannot run.
void check_gpu(const Options& options, const kernels::DeviceInfo& gpu);

/// Whether a transform adds this tensor to a model, so that no pretrained file has it.
bool is_added(const std::string& tensor);

/// Whether the last tensor-parallel rank may need more memory than the first.
bool may_burden_last_tensor_rank(const Options& options);

/// A checkpoint that a job starts from.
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

/// The saved tensors as the weights of a new run, whose options may differ.
std::shared_ptr<weights::Source> as_start_of_new_run(const Saved& saved, const Options& options,
                                                     nn::Model& model, Console& console);

}  // namespace trainer::transforms
