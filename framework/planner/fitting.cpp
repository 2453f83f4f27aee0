#include "framework/planner/fitting.h"

#include <algorithm>
#include <cmath>

#include "framework/engine/batches.h"
#include "framework/transforms/recompute.h"

namespace trainer::planner {
namespace {

using engine::Settings;
using transforms::Recompute;

constexpr int64_t kNone = -1, kSelective = 0;  // the rungs above count the blocks that run twice

void set_rung(engine::TrainOptions& train, int64_t rung, int64_t blocks) {
  train.recompute = rung == kNone        ? Recompute::None
                    : rung == kSelective ? Recompute::Selective
                                         : Recompute::Full;
  train.recompute_layers = rung > 0 && rung < blocks ? std::optional(rung) : std::nullopt;
}

int64_t rung_of(const engine::TrainOptions& train, int64_t blocks) {
  if (train.recompute == Recompute::Full) return train.recompute_layers.value_or(blocks);
  return train.recompute == Recompute::Selective ? kSelective : kNone;
}

}  // namespace

Fitter::Fitter(const Subject& job, Judge judge)
    : dataset_(*job.spec.data.train),
      layout_(job.runtime.layout),
      judge_(std::move(judge)),
      blocks_(std::max<int64_t>(transforms::count_blocks(*job.spec.recipe->build()), 1)) {}

Candidate Fitter::least_recomputation(Settings settings, double too_slow) const {
  const auto at = [&](int64_t rung) {
    set_rung(settings.train, rung, blocks_);
    return Candidate{settings, judge_(settings, Depth::Rough)};
  };
  Candidate selective = at(kSelective);
  if (selective.trial.seconds > too_slow) return selective;
  if (selective.trial.device_excess <= 0) {
    Candidate none = at(kNone);
    return none.trial.device_excess <= 0 ? none : selective;
  }
  Candidate some = at(blocks_);
  if (some.trial.device_excess > 0) return some;
  // Each block saves as much as the next. A rough trial leaves out fragmentation.
  const double gaps = (settings.parallel.pipeline > 1 ? 0.025 : 0.01) *
                      static_cast<double>(some.trial.device_bytes - some.trial.device_excess);
  const double wanted =
      (static_cast<double>(selective.trial.device_excess) + gaps) /
      static_cast<double>(selective.trial.device_excess - some.trial.device_excess);
  const auto all = static_cast<double>(blocks_);
  const double rung = std::min(std::ceil(wanted * all), all);
  set_rung(some.settings.train, static_cast<int64_t>(rung), blocks_);
  some.trial.seconds = std::lerp(selective.trial.seconds, some.trial.seconds, rung / all);
  return some;
}

Candidate Fitter::confirm(Settings settings) const {
  for (int64_t stride = 1;; stride += 1 + stride / 2) {
    Trial trial = judge_(settings, Depth::Exact);
    const int64_t rung = rung_of(settings.train, blocks_);
    if (trial.device_excess <= 0 || rung >= blocks_) return {std::move(settings), std::move(trial)};
    set_rung(settings.train, rung + stride, blocks_);
  }
}

Candidate Fitter::fastest(Settings settings, bool may_shrink) const {
  std::vector<Candidate> hopeful;
  Candidate leanest;
  for (int64_t size = engine::Batching::choose(settings.train, layout_, dataset_).micro_size;;
       size = engine::even_micro_size(settings.train, layout_, size / 2)) {
    settings.train.micro_batch_size = size;
    leanest = least_recomputation(settings);
    if (leanest.trial.device_excess <= 0) hopeful.push_back(leanest);
    // Once half of the memory is free, a smaller micro-batch has nothing to gain.
    if (size == 1 || !may_shrink ||
        (leanest.settings.train.recompute == Recompute::None &&
         leanest.trial.device_bytes <= -leanest.trial.device_excess))
      break;
  }
  std::ranges::stable_sort(hopeful, {}, [](const Candidate& one) { return one.trial.seconds; });
  std::optional<Candidate> best;
  for (const Candidate& candidate : hopeful) {
    if (best && best->trial.seconds <= candidate.trial.seconds) break;
    Candidate exact = confirm(candidate.settings);
    if (exact.trial.device_excess > 0) continue;
    const bool held =
        rung_of(exact.settings.train, blocks_) == rung_of(candidate.settings.train, blocks_);
    if (!best || exact.trial.seconds < best->trial.seconds) best = std::move(exact);
    if (held) break;
  }
  return best ? *std::move(best) : confirm(leanest.settings);
}

Settings Fitter::enlarge(const Settings& given) const {
  constexpr double kWorthTheMemory = 0.99;
  const int64_t usual = engine::Batching::choose(given.train, layout_, dataset_).micro_size;
  for (const int64_t tokens : {32768, 16384}) {
    const int64_t size = engine::useful_micro_size(given.train, layout_, dataset_, tokens);
    if (size <= usual) break;
    Settings larger = given;
    larger.train.micro_batch_size = size;
    const Trial rough = judge_(larger, Depth::Rough);
    if (rough.device_excess <= 0 &&
        rough.seconds < kWorthTheMemory * judge_(given, Depth::Rough).seconds &&
        judge_(larger, Depth::Exact).device_excess <= 0)
      return larger;
  }
  return given;
}

std::vector<std::string> overrides_between(const Settings& given, const Settings& chosen,
                                           bool in_full) {
  const config::Node before = engine::to_config(given);
  const config::Node defaults = engine::to_config({});
  std::vector<std::string> words;
  for (const auto& [key, value] : config::leaves(engine::to_config(chosen))) {
    const bool is_of_layout = key.starts_with("parallel.") || key.starts_with("fsdp.shard") ||
                              key == "fsdp.cpu_offload" || key == "train.micro_batch_size" ||
                              key.starts_with("train.recompute");
    if (value == *before.find(key) && (!in_full || !is_of_layout || value == *defaults.find(key)))
      continue;
    // A shell may take brackets for a pattern.
    std::string text = value == config::Node::list() ? "null" : value.text();
    std::erase(text, ' ');
    words.push_back(fmt::format("{}={}", key, text));
  }
  return words;
}

}  // namespace trainer::planner
