#include "framework/parallel/partition.h"

#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>

#include "framework/nn/moe.h"
#include "framework/nn/token_tables.h"

namespace trainer::parallel {
namespace {

constexpr int kMaxTensorRanks = 1024;

/// The places of the units at which a stage may begin.
std::vector<size_t> layers_of(const nn::Model& model) {
  std::vector<size_t> places;
  for (size_t unit = 0; unit < model.units().size(); ++unit) {
    if (model.units()[unit]->stage_input_width() > 0) places.push_back(unit);
  }
  return places;
}

std::string split_obstacle(const nn::Model& model, int parts) {
  for (const nn::Unit* unit : model.units()) {
    if (parts == 1) break;
    if (std::string reason = unit->split_obstacle(parts); !reason.empty()) return reason;
  }
  return {};
}

std::string obstacle(const nn::Model& model, const Options& options, int ranks) {
  const int64_t layers = std::ssize(layers_of(model));
  if (const std::string reason = split_obstacle(model, static_cast<int>(options.tensor));
      !reason.empty())
    return fmt::format("parallel.tensor={}: {}", options.tensor, reason);
  if (options.pipeline > std::max<int64_t>(layers, 1)) {
    if (layers == 0)
      return fmt::format("parallel.pipeline={}: this model has no stages", options.pipeline);
    return fmt::format("parallel.pipeline={}: the model has {} layers at which a stage can begin",
                       options.pipeline, layers);
  }
  if (ranks % (options.tensor * options.pipeline) == 0) return {};
  return fmt::format("parallel.tensor={} x parallel.pipeline={} takes a multiple of {} ranks",
                     options.tensor, options.pipeline, options.tensor * options.pipeline);
}

std::string divisors_of(int64_t number) {
  std::vector<int64_t> all;
  for (int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) all.push_back(divisor);
  }
  return fmt::format("{}{}", all.size() > 1 ? "one of " : "", fmt::join(all, ", "));
}

/// Both come out of the `ranks` that tensor and pipeline parallelism leave.
void check_context_and_experts(nn::Model& model, const Options& options, int64_t ranks) {
  const std::string left =
      fmt::format("the job's {} data-parallel rank{}", ranks, ranks == 1 ? "" : "s");
  if (options.context > 1 && !nn::TokenTables::of(model))
    reject("parallel.context={}: only a language model's tokens can be divided; set it to 1",
           options.context);
  if (ranks % options.context != 0)
    reject("parallel.context={} does not divide {}; add ranks, or set it to {}", options.context,
           left, divisors_of(ranks));
  if (options.expert == 1) return;
  const std::vector<nn::Moe*> layers = nn::Moe::all_of(model);
  if (layers.empty())
    reject("parallel.expert={}: this model has no experts; set it to 1", options.expert);
  const int64_t experts = layers.front()->spec().experts;
  if (const int64_t common = std::gcd(ranks, experts); common % options.expert != 0) {
    reject("parallel.expert={} must divide both {} and the model's {} experts; set it to {}",
           options.expert, left, experts, divisors_of(common));
  }
}

/// A line of overrides for each, which also narrows the other axes if they no longer fit.
std::string working_layouts(const nn::Model& model, const Options& options, int ranks) {
  const int max_stages = std::max(static_cast<int>(layers_of(model).size()), 1);
  std::string lines;
  for (int tensor = 1; tensor <= std::min(ranks, kMaxTensorRanks); ++tensor) {
    if (ranks % tensor != 0 || !split_obstacle(model, tensor).empty()) continue;
    for (int stages = 1; stages <= max_stages; ++stages) {
      if (ranks / tensor % stages != 0) continue;
      lines += fmt::format("\n  parallel.tensor={} parallel.pipeline={}", tensor, stages);
      for (const auto& [key, size] :
           {std::pair{"context", options.context}, {"expert", options.expert}}) {
        const int64_t fitting = std::gcd<int64_t>(size, ranks / tensor / stages);
        if (fitting != size) lines += fmt::format(" parallel.{}={}", key, fitting);
      }
      if (stages > 1 && stages * options.interleave > max_stages) lines += " parallel.interleave=1";
    }
  }
  return lines;
}

/// Spare layers go to the middle: the first stage keeps the most activations, and the last has the
/// head.
std::vector<int64_t> equal_stages(int64_t layers, int stages) {
  std::vector<int64_t> counts(stages, layers / stages);
  for (int64_t spare = 0; spare < layers % stages; ++spare) ++counts[(spare + 1) % (stages - 1)];
  return counts;
}

}  // namespace

void check_layout(nn::Model& model, const Options& options, int ranks) {
  if (const std::string reason = obstacle(model, options, ranks); !reason.empty()) {
    reject("{}; on {} rank{}, use one of:{}", reason, ranks, ranks == 1 ? "" : "s",
           working_layouts(model, options, ranks));
  }
  check_context_and_experts(model, options, ranks / (options.tensor * options.pipeline));
  // One stage has no use for the list, so a pipelined run's config also serves a single rank.
  if (options.pipeline == 1) return;
  const int64_t layers = std::ssize(layers_of(model));
  const int64_t chunks = options.pipeline * options.chunks();
  if (chunks > layers) {
    reject(
        "parallel.interleave={}: {} stages would need {} layers, and the model has {}; set it to "
        "at most {}",
        options.interleave, options.pipeline, chunks, layers, layers / options.pipeline);
  }
  const std::vector<int64_t>& counts = options.stage_layers;
  if (counts.empty()) return;
  const auto in_range = [&](int64_t count) { return count >= 1 && count <= layers; };
  if (std::ssize(counts) != chunks || !std::all_of(counts.begin(), counts.end(), in_range) ||
      std::accumulate(counts.begin(), counts.end(), int64_t{0}) != layers) {
    reject(
        "parallel.stage_layers: [{}] does not give each of {} {} some of the model's {} "
        "layers; set it to [], or to counts such as [{}]",
        fmt::join(counts, ","), chunks, options.chunks() > 1 ? "chunks" : "stages", layers,
        fmt::join(equal_stages(layers, static_cast<int>(chunks)), ","));
  }
}

void split_layers(nn::Model& model, const Layout& layout) {
  for (nn::Moe* layer : nn::Moe::all_of(model))
    layer->keep_experts({layout.expert_rank(), layout.expert});
  if (layout.tensor == 1) return;
  for (nn::Unit* unit : model.units()) unit->split({layout.tensor_rank(), layout.tensor});
}

std::vector<std::span<nn::Unit* const>> chunks_of_stage(const nn::Model& model,
                                                        const Options& options,
                                                        const Layout& layout) {
  if (layout.stages == 1) return {model.units()};
  const std::vector<size_t> layers = layers_of(model);
  const auto all = static_cast<int>(layout.stages * options.chunks());
  const std::vector<int64_t> counts =
      options.stage_layers.empty() ? equal_stages(std::ssize(layers), all) : options.stage_layers;
  const auto start_of = [&](int chunk) -> size_t {
    if (chunk == 0) return 0;
    if (chunk == all) return model.units().size();
    return layers[std::accumulate(counts.begin(), counts.begin() + chunk, int64_t{0})];
  };
  std::vector<std::span<nn::Unit* const>> chunks;
  for (int chunk = layout.stage(); chunk < all; chunk += layout.stages)
    chunks.push_back(
        std::span(model.units()).subspan(start_of(chunk), start_of(chunk + 1) - start_of(chunk)));
  return chunks;
}

}  // namespace trainer::parallel
