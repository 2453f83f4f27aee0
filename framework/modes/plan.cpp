#include <algorithm>

#include <nlohmann/json.hpp>

#include "framework/base/format.h"
#include "framework/engine/step.h"
#include "framework/modes/idle_settings.h"
#include "framework/modes/modes.h"
#include "framework/modes/summary.h"
#include "framework/planner/search.h"
#include "framework/planner/self_test.h"

namespace trainer::modes {
namespace {

std::string size_text(double bytes) { return format_bytes(std::llround(bytes)); }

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
        size_text(stage.traffic.sent_bytes));
  }
  return table + "\n";
}

/// A line for each run of shards that own equally many parameters.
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

/// A column for each pool of each phase that has any tensor.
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

std::string step_text(const engine::Resolved& spec, const planner::Simulation& rank) {
  if (spec.total_steps == 0) return {};
  const engine::Batching batching = engine::batching_of(spec, rank.layout);
  return fmt::format(
      "In a step of {} micro-batches of {} samples, rank {} does {:.4g} FLOPs, sends {} to other "
      "ranks, and "
      "copies {} to and from its host.\n",
      batching.micro_batches, batching.micro_size, rank.layout.rank, rank.flops.total(),
      size_text(rank.traffic.sent_bytes), size_text(rank.traffic.copied_bytes));
}

int64_t checkpoint_bytes(const std::vector<planner::Simulation>& stages) {
  std::map<std::string, int64_t> tensors;
  for (const planner::Simulation& stage : stages)
    tensors.insert(stage.saved_tensors.begin(), stage.saved_tensors.end());
  int64_t total = 0;
  for (const auto& [name, bytes] : tensors) total += bytes;
  return total;
}

std::string uncounted(const engine::Runtime& runtime) {
  return runtime.device.info().target.kind == kernels::DeviceKind::Cuda
             ? "Not counted: the CUDA context, cuBLASLt's code and NCCL's buffers on the device; "
               "the program, MPI and the data on the host.\n"
             : "Not counted: the program, MPI and the data. On the CPU, both pools take the same "
               "memory.\n";
}

/// Also adds the verdict to `record`.
std::string judge(const planner::Subject& job, int64_t needed, Json& record) {
  const std::optional<int64_t> limit = job.spec.settings.memory.limit_bytes();
  if (!limit) return "To see whether it fits, add a budget such as memory.limit=80GiB.\n";
  const bool fits = needed <= *limit;
  record["limit"] = {{"bytes", *limit}, {"fits", fits}};
  if (fits) {
    return fmt::format("It fits in {}, with {} to spare.\n", format_bytes(*limit),
                       format_bytes(*limit - needed));
  }
  const planner::Fit fit = planner::search_settings(job, *limit);
  record["limit"]["overrides"] = fit.found ? Json(fit.overrides) : Json();
  record["limit"]["trials"] = fit.trials;
  return fmt::format("It needs {}, and does not fit in {}. {}\n", format_bytes(needed),
                     format_bytes(*limit), fit.advice());
}

Json describe_stage(const planner::Simulation& stage) {
  Json rank = describe_rank(stage.layout.rank, stage.parameters, 0, stage.phases);
  rank["step"] = {{"flops", stage.flops.total()},
                  {"sent_bytes", std::llround(stage.traffic.sent_bytes)},
                  {"copied_bytes", std::llround(stage.traffic.copied_bytes)}};
  return rank;
}

}  // namespace

ExitCode plan(const engine::Runtime& runtime, const engine::Settings& settings) {
  const bool writes_json = !runtime.folder.path().empty();
  if (writes_json) runs::check_holds_no_other_plan(runtime.folder.path());
  const engine::Origin origin = engine::find_origin(runtime, settings, {});
  const engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Plan);
  telemetry::PhaseLog phases(runtime.device);
  engine::ShardedModel model = engine::build(runtime, spec, phases);
  log_setup(runtime, spec, model);
  warn_of_idle_settings(runtime, spec);
  model.attention = planner::wanted_attention(runtime, spec);
  const planner::Subject job{runtime, origin, spec, model.attention};

  std::vector<planner::Simulation> stages;
  Json record = describe_job(runtime, spec, model, {});
  for (int stage = 0; stage < runtime.layout.stages; ++stage) {
    stages.push_back(planner::simulate_stage(job, spec.settings, runtime.layout, stage));
    record["ranks"].push_back(describe_stage(stages.back()));
  }
  const planner::Simulation& peak_rank =
      *std::ranges::max_element(stages, {}, &planner::Simulation::reserved_bytes);
  const int64_t saved = checkpoint_bytes(stages);
  record["fullest_rank"] = peak_rank.layout.rank;
  record["checkpoint_bytes"] = saved;

  std::string text =
      fmt::format("{} parameters\n\n", with_commas(engine::count_parameters(*model.module)));
  if (stages.size() > 1) text += stage_table(stages);
  text += shard_table(peak_rank) + peak_table(peak_rank) + step_text(spec, peak_rank);
  if (saved > 0) text += fmt::format("A checkpoint's tensors take {}.\n", format_bytes(saved));
  text += uncounted(runtime) + "\n" + judge(job, peak_rank.reserved_bytes(), record);
  runtime.console.result(text);

  if (!writes_json) return kDone;
  runtime.folder.create();
  write_json(runtime.folder, "plan.json", record);
  runtime.console.info("wrote {}", (runtime.folder.path() / "plan.json").string());
  return kDone;
}

}  // namespace trainer::modes
