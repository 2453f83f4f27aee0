#include "framework/transforms/fp8/transform.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/transforms/fp8/convert.h"

namespace trainer::fp8 {
namespace {

void log_report(const Report& report, Console& console) {
  console.info("FP8: {} layers converted, {} skipped", report.converted.size(),
               report.skipped.size());
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [name, reason] : report.skipped) by_reason[reason].push_back(name);
  for (auto& [reason, names] : by_reason) {
    const size_t more = names.size() > 3 ? names.size() - 3 : 0;
    names.resize(names.size() - more);
    console.info("  skipped {}{}: {}", fmt::join(names, ", "),
                 more > 0 ? fmt::format(" and {} more", more) : "", reason);
  }
  for (const std::string& pattern : report.unused_patterns) {
    console.warn(
        "fp8.exclude: '{}' matches no layer; a pattern covers the whole name, as '*.mlp.*' does",
        pattern);
  }
}

class Fp8 final : public transforms::Transform {
 public:
  explicit Fp8(Options options) : options_(std::move(options)) {}

  void apply(nn::Model& model, Device& device, Console& console) override {
    if (!options_.enabled) return;
    scaling_ = std::make_unique<Scaling>(options_, device);
    report_ = convert(model, options_, *scaling_);
    log_report(report_, console);
  }

  void restore(weights::Source& checkpoint, Console& console) override {
    if (!scaling_ || options_.recipe != Recipe::Delayed) {
      const auto is_ours = [](const std::string& name) { return name.starts_with("fp8/"); };
      if (std::ranges::any_of(checkpoint.names(), is_ours)) {
        console.info(
            "the checkpoint's FP8 scales are left behind, as this job has no delayed scaling");
      }
      return;
    }
    const auto notes = scaling_->restore([&](const std::string& name) {
      const auto shape = checkpoint.shape_of(name);
      std::vector<float> values(shape ? count_of(*shape) : 0);
      if (shape)
        checkpoint.read(name, Box::full(*shape), DType::F32,
                        std::as_writable_bytes(std::span(values)));
      return values;
    });
    for (const std::string& note : notes) console.info("{}", note);
  }

  void before_passes(kernels::Collective& everyone) override {
    if (scaling_) scaling_->measure_weights(everyone);
  }

  void before_update(kernels::Collective& everyone) override {
    if (scaling_) scaling_->update(everyone);
  }

  void publish(int replicas, int replica, std::vector<Piece>& pieces) override {
    if (scaling_)
      std::ranges::move(scaling_->snapshot(replicas, replica), std::back_inserter(pieces));
  }

  void describe(nlohmann::ordered_json& summary) const override {
    summary["fp8"] = {{"converted", report_.converted},
                      {"skipped", nlohmann::ordered_json::object()}};
    for (const auto& [name, reason] : report_.skipped) summary["fp8"]["skipped"][name] = reason;
  }

 private:
  Options options_;
  std::unique_ptr<Scaling> scaling_;  // null without FP8
  Report report_;
};

}  // namespace

std::unique_ptr<transforms::Transform> make_transform(const Options& options) {
  return std::make_unique<Fp8>(options);
}

void check_gpu(const Options& options, const kernels::DeviceInfo& gpu) {
  if (options.enabled && !gpu.has_fp8) {
    reject("fp8.enabled: {} has no FP8 (it takes compute capability 8.9); set fp8.enabled=false",
           gpu.name);
  }
  if (options.enabled && options.has_block_scales() && !gpu.has_fp8_blocks) {
    reject(
        "fp8.recipe: {} has no FP8 matmul with row or block scales (it takes compute capability "
        "9.0, and a build with CUDA 12.9); set fp8.recipe=current",
        gpu.name);
  }
}

}  // namespace trainer::fp8
