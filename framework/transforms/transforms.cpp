#include "framework/transforms/transforms.h"

#include "framework/transforms/fp8/transform.h"
#include "framework/transforms/freeze.h"
#include "framework/transforms/lora_transform.h"
#include "framework/transforms/recompute.h"

namespace trainer::transforms {
namespace {

class ActivationCheckpointing final : public Transform {
 public:
  explicit ActivationCheckpointing(const RecomputePolicy& policy) : policy_(policy) {}

  void apply(nn::Model& model, Device& /*device*/, Console& /*console*/) override {
    checkpoint_activations(model, policy_);
  }

 private:
  RecomputePolicy policy_;
};

}  // namespace

Transforms make_transforms(const Options& options, const RecomputePolicy& recompute,
                           const std::vector<std::string>& freeze) {
  Transforms all;
  all.push_back(make_lora(options.lora, options.source_types));
  all.push_back(make_freeze(freeze));
  all.push_back(std::make_unique<ActivationCheckpointing>(recompute));
  all.push_back(fp8::make_transform(options.fp8));
  return all;
}

void check_options(const Options& options) {
  if (options.lora.enabled() && options.lora.base == LoraOptions::Base::Nf4 &&
      options.fp8.enabled) {
    reject(
        "lora.base=nf4 and fp8.enabled both quantize the frozen layers; set fp8.enabled=false, or "
        "lora.base=auto");
  }
}

void check_gpu(const Options& options, const kernels::DeviceInfo& gpu) {
  fp8::check_gpu(options.fp8, gpu);
}

// An adapter's dropout widens a row-parallel layer's input to its place among all features.
bool may_burden_last_tensor_rank(const Options& options) {
  return options.lora.enabled() && options.lora.dropout > 0;
}

}  // namespace trainer::transforms
