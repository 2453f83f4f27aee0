#include "framework/transforms/fp8/convert.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "framework/nn/layers.h"
#include "framework/transforms/fp8/block_scaled.h"
#include "framework/transforms/fp8/tensor_scaled.h"

namespace trainer::fp8 {
namespace {

bool matches(const std::string& pattern, const nn::Linear& layer) {
  const auto fits = [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  return fits(layer.name()) ||
         std::any_of(layer.layer_names().begin(), layer.layer_names().end(), fits);
}

std::vector<std::string> quoted(std::vector<std::string> patterns) {
  for (std::string& pattern : patterns) pattern = fmt::format("'{}'", pattern);
  return patterns;
}

/// Why the layer stays as it is; empty if it need not.
std::string obstacle(const nn::Linear& layer, const Options& options) {
  for (const std::string& pattern : options.exclude) {
    if (!matches(pattern, layer)) continue;
    const bool fused = layer.layer_names().size() > 1;
    return fmt::format("fp8.exclude has '{}'{}", pattern,
                       fused ? ", and fused layers go together" : "");
  }
  if (layer.is_tied()) return "its weight is tied to another layer's";
  if (layer.is_router()) return "it is a router, whose rounding would choose other experts";
  if (layer.experts() > 0) {
    reject(
        "fp8.enabled: the grouped matmuls of experts, such as {}, do not run in FP8; leave them "
        "out with \"fp8.exclude=[{}{}'*.experts.*']\", or set fp8.enabled=false",
        layer.name(), fmt::join(quoted(options.exclude), ","), options.exclude.empty() ? "" : ",");
  }
  const int64_t in = layer.projection().in_features();
  const int64_t out = layer.projection().out_features();
  if (in % kMultiple == 0 && out % kMultiple == 0) return {};
  return fmt::format("its features ({} in, {} out) are not multiples of {}", in, out, kMultiple);
}

}  // namespace

Report convert(nn::Model& model, const Options& options, Scaling& scaling) {
  Report report{.unused_patterns = options.exclude};
  model.walk([&](nn::Module& module) {
    auto* layer = dynamic_cast<nn::Linear*>(&module);
    if (!layer) return;
    std::erase_if(report.unused_patterns,
                  [&](const std::string& pattern) { return matches(pattern, *layer); });
    if (const std::string reason = obstacle(*layer, options); !reason.empty()) {
      for (const std::string& name :
           layer->experts() > 0 ? std::vector{layer->name()} : layer->layer_names())
        report.skipped.emplace_back(name, reason);
      return;
    }
    if (options.has_block_scales()) {
      layer->set_matmul(make_block_scaled_matmul(options.recipe));
    } else {
      const int64_t index = scaling.add_layer(layer->name(), layer->weight());
      layer->set_matmul(make_tensor_scaled_matmul(scaling, index));
      layer->weight().quantizer = make_quantizer(scaling, index);
    }
    for (const std::string& name : layer->layer_names()) report.converted.push_back(name);
  });
  if (report.converted.empty()) {
    reject(
        "fp8.enabled: no layer can run in FP8{}; change the model's sizes or fp8.exclude, or set "
        "fp8.enabled=false",
        report.skipped.empty()
            ? ""
            : fmt::format(" ({}: {})", report.skipped[0].first, report.skipped[0].second));
  }
  return report;
}

}  // namespace trainer::fp8
