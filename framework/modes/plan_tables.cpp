#include "framework/modes/plan_tables.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "framework/base/format.h"
#include "framework/parallel/fsdp.h"
#include "framework/planner/advice.h"
#include "framework/planner/estimate.h"

namespace trainer::modes {

std::string stage_table(const std::vector<planner::Simulation>& stages) {
  constexpr const char* kRow = "{:<8}{:>8}{:>18}{:>14}{:>14}{:>14}\n";
  std::string table = fmt::format(fmt::runtime(kRow), "stage", "rank", "parameters", "device peak",
                                  "host peak", "sent per step");
  for (const planner::Simulation& stage : stages) {
    table += fmt::format(
        fmt::runtime(kRow), stage.layout.stage(), stage.layout.rank, with_commas(stage.parameters),
        format_bytes(stage.peak_phase().device_peak_bytes),
        format_bytes(
            std::ranges::max(stage.phases, {}, &telemetry::Phase::host_peak_bytes).host_peak_bytes),
        format_bytes(std::llround(stage.step.sent_bytes)));
  }
  return table + "\n";
}

std::string shard_table(const planner::Simulation& rank) {
  const parallel::Layout& layout = rank.layout;
  const auto share_of = [&](int shard) {
    int64_t count = 0;
    const auto add = [&](const std::vector<Shape>& slices, const parallel::Layout& among) {
      for (const Shape& shape : slices)
        count += count_of(with_rows(shape, parallel::shard_of(shape[0], among).rows));
    };
    parallel::Layout owner = layout;
    owner.rank = shard * layout.tensor;
    add(rank.slices, owner);
    add(rank.expert_slices, owner.of_experts());
    return count;
  };
  std::string table = fmt::format(
      "{:<16}{:>18}{}{}\n", "shard", "parameters",
      layout.tensor > 1 ? fmt::format(" on tensor-parallel rank {}", layout.tensor_rank()) : "",
      layout.stages > 1 ? fmt::format(" of stage {}", layout.stage()) : "");
  for (int first = 0, last = 0; first < layout.shards; first = last + 1) {
    const int64_t share = share_of(first);
    // Shares never grow with the rank, so the end of a run can be searched for.
    last = first;
    for (int stride = layout.shards; stride > 0; stride /= 2) {
      while (last + stride < layout.shards && share_of(last + stride) == share) last += stride;
    }
    table += fmt::format("{:<16}{:>18}\n",
                         first == last ? std::to_string(first) : fmt::format("{}-{}", first, last),
                         with_commas(share));
  }
  if (layout.replicas() > 1)
    table += fmt::format("and the same in each of {} replicas\n", layout.replicas());
  return table + "\n";
}

std::string peak_table(const planner::Simulation& rank) {
  std::vector<std::string> lines{fmt::format("rank {}", rank.layout.rank)};
  lines.insert(lines.end(), kUseLabels.begin(), kUseLabels.end());
  lines.insert(lines.end(), {"peak", "reserved"});
  for (std::string& line : lines) line = fmt::format("{:<16}", line);
  const auto add_column = [&](const std::string& title, const Usage& split, int64_t peak,
                              int64_t reserved) {
    std::vector<int64_t> cells(split.bytes.begin(), split.bytes.end());
    cells.insert(cells.end(), {peak, reserved});
    lines[0] += fmt::format("{:>15}", title);
    for (size_t i = 0; i < cells.size(); ++i)
      lines[i + 1] += fmt::format("{:>15}", cells[i] > 0 ? format_bytes(cells[i]) : "-");
  };
  for (const telemetry::Phase& phase : rank.phases) {
    if (phase.device_peak_bytes + phase.host_peak_bytes == 0) continue;
    add_column(phase.name + ": device", phase.device_split, phase.device_peak_bytes,
               phase.device_reserved_bytes);
    add_column(phase.name + ": host", phase.host_split, phase.host_peak_bytes,
               phase.host_reserved_bytes);
  }
  std::string table;
  for (const std::string& line : lines) table += line + "\n";
  return table + "\n";
}

std::string layout_table(const planner::Subject& job,
                         const std::vector<planner::Candidate>& layouts) {
  constexpr const char* kRow = "{:>10}{:>14}{:>6}{:>12}{:>14}  {}\n";
  std::string table = fmt::format(fmt::runtime(kRow), "step", "tokens/s", "MFU", "device",
                                  "host of node", "overrides");
  for (const auto& [settings, trial] : layouts) {
    const planner::Estimate estimate = planner::estimate(job, settings, trial.stages);
    table +=
        fmt::format(fmt::runtime(kRow), duration_text(estimate.step_seconds),
                    with_commas(std::llround(estimate.tokens_per_s)),
                    estimate.mfu > 0 ? fmt::format("{:.0f}%", 100 * estimate.mfu) : "-",
                    format_bytes(trial.device_bytes),
                    format_bytes(planner::ranks_on_node(job) * trial.host_bytes),
                    fmt::join(planner::overrides_between(job.spec.settings, settings, true), " "));
  }
  return table + "\n";
}

std::string duration_text(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", 1e3 * seconds);
  if (seconds < 600) return fmt::format("{:.3g} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 2 * 86400) return fmt::format("{:.1f} hours", seconds / 3600);
  return fmt::format("{:.1f} days", seconds / 86400);
}

}  // namespace trainer::modes
