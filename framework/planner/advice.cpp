#include "framework/planner/advice.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "framework/base/format.h"

namespace trainer::planner {
namespace {

/// These change the results, so no search picks them.
std::string other_means(const Subject& job) {
  const optim::Options& optim = job.spec.settings.optim;
  if (optim.precision == optim::Precision::Fp32 && optim.name == optim::Algorithm::AdamW)
    return "set optim.precision=bf16, ";
  if (optim.grad_precision == optim::Precision::Fp32 && job.hardware.is_gpu())
    return "set optim.grad_precision=bf16, ";
  return {};
}

std::string host_need(const Subject& job, const Candidate& candidate) {
  return fmt::format("{} of host memory on each node",
                     format_bytes(ranks_on_node(job) * candidate.trial.host_bytes));
}

Advice recommend(const Subject& job, const Candidate& candidate, int trials) {
  const std::vector<std::string> words = overrides_between(job.spec.settings, candidate.settings);
  return {
      words, trials,
      fmt::format("These overrides fit, in {}{}:\n  {}", format_bytes(candidate.trial.device_bytes),
                  candidate.settings.fsdp.cpu_offload ? " with " + host_need(job, candidate) : "",
                  fmt::join(words, " "))};
}

}  // namespace

int64_t ranks_on_node(const Subject& job) {
  return std::min<int64_t>(job.runtime.layout.ranks, job.hardware.speeds.node_size);
}

std::string explain_failure(const Subject& job, const LayoutSearch& search) {
  std::string even;
  if (const std::optional<Candidate>& leanest = search.leanest) {
    const std::vector<std::string> words = overrides_between(job.spec.settings, leanest->settings);
    even = fmt::format(
        ": {}{}{}a rank needs at least {}{}", words.empty() ? "" : "even with ",
        fmt::join(words, " "), words.empty() ? "" : ", ", format_bytes(leanest->trial.device_bytes),
        leanest->settings.fsdp.cpu_offload ? ", and " + host_need(job, *leanest) : "");
  }
  const int ranks = job.runtime.layout.ranks;
  return fmt::format(
      "No layout, micro-batch, recomputation or offloading fits on {} rank{}{}.\nAdd ranks{}, {}or "
      "lower data.seq_len.",
      ranks, ranks == 1 ? "" : "s", even, job.runtime.is_simulated() ? " with plan.world_size" : "",
      other_means(job));
}

Advice advise(const Subject& job, const Budget& budget) {
  int trials = 0;
  const Fitter fitter(job, [&](const engine::Settings& settings, Depth depth) {
    ++trials;
    return try_stages(job, settings, job.runtime.layout.at_stage(0), budget, depth);
  });
  Candidate near = fitter.fastest(job.spec.settings, true);
  if (near.needs_sync_saves()) {
    near.settings.checkpoint.async = false;
    near = fitter.confirm(near.settings);
  }
  if (near.trial.fits()) return recommend(job, near, trials);
  const LayoutSearch search = search_layouts(job, budget, 1);
  trials += search.trials;
  if (search.best.empty()) return {std::nullopt, trials, explain_failure(job, search)};
  return recommend(job, search.best.front(), trials);
}

}  // namespace trainer::planner
