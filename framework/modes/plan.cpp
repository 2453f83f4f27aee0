#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/format.h"
#include "framework/engine/step.h"
#include "framework/modes/idle_settings.h"
#include "framework/modes/modes.h"
#include "framework/modes/plan_tables.h"
#include "framework/modes/summary.h"
#include "framework/planner/advice.h"
#include "framework/planner/auto_recompute.h"
#include "framework/planner/estimate.h"
#include "framework/planner/self_test.h"

namespace trainer::modes {
namespace {

using planner::Budget;
using planner::Candidate;

constexpr size_t kLayoutsShown = 5;

std::string size_text(double bytes) { return format_bytes(std::llround(bytes)); }

std::string step_text(const engine::Resolved& spec, const planner::Simulation& rank) {
  if (spec.total_steps == 0) return {};
  const engine::Batching batching = engine::batching_of(spec, rank.layout);
  return fmt::format(
      "In a step of {} micro-batches of {} samples, rank {} does {:.4g} FLOPs, sends {} to other "
      "ranks, and copies {} to and from its host.\n",
      batching.micro_batches, batching.micro_size, rank.layout.rank, rank.flops.total(),
      size_text(rank.step.sent_bytes), size_text(rank.step.copied_bytes));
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
  return runtime.device.info().is_gpu()
             ? "Not counted: the CUDA context, cuBLASLt's code and NCCL's buffers on the device; "
               "the program, MPI and the data on the host.\n"
             : "Not counted: the program, MPI and the data. On the CPU, both pools take the same "
               "memory.\n";
}

Json describe_stage(const planner::Simulation& stage) {
  Json rank = describe_rank(stage.layout.rank, stage.parameters, 0, stage.phases);
  rank["step"] = {{"flops", stage.flops.total()},
                  {"sent_bytes", std::llround(stage.step.sent_bytes)},
                  {"copied_bytes", std::llround(stage.step.copied_bytes)}};
  return rank;
}

// Each of the next three returns a part of the plan's text, and adds the same to `record`.

std::string tell_memory(const planner::Subject& job, const engine::Resolved& spec,
                        const planner::Trial& trial, Json& record) {
  for (const planner::Simulation& stage : trial.stages)
    record["ranks"].push_back(describe_stage(stage));
  const planner::Simulation& peak_rank =
      *std::ranges::max_element(trial.stages, {}, &planner::Simulation::reserved_bytes);
  const int64_t saved = checkpoint_bytes(trial.stages);
  const int64_t on_node = planner::ranks_on_node(job) * trial.host_bytes;
  record["fullest_rank"] = peak_rank.layout.rank;
  record["checkpoint_bytes"] = saved;

  std::string text = trial.stages.size() > 1 ? stage_table(trial.stages) : "";
  text += shard_table(peak_rank) + peak_table(peak_rank) + step_text(spec, peak_rank);
  if (saved > 0) text += fmt::format("A checkpoint's tensors take {}.\n", format_bytes(saved));
  if (job.hardware.is_gpu()) {
    record["node_host_bytes"] = on_node;
    const int64_t ranks = planner::ranks_on_node(job);
    text += fmt::format("A node with {} rank{} needs {} of host memory.\n", ranks,
                        ranks == 1 ? "" : "s", format_bytes(on_node));
  }
  return text + uncounted(job.runtime) + "\n";
}

std::string tell_time(const planner::Subject& job, const Candidate& plan, Json& record) {
  const planner::Estimate estimate = planner::estimate(job, plan.settings, plan.trial.stages);
  const double step = estimate.step_seconds;
  const int ranks = job.runtime.layout.ranks;
  record["estimated_step_seconds"] = step;
  Json& details = record["estimate"] = {{"device", job.hardware.device.name},
                                        {"tokens_per_s", estimate.tokens_per_s}};
  std::string text = fmt::format("Estimate for {} x {}, not a measurement: {} a step, {} tokens/s",
                                 ranks, job.hardware.device.name, duration_text(step),
                                 with_commas(std::llround(estimate.tokens_per_s)));
  if (ranks > 1)
    text += fmt::format(" ({} a rank)", with_commas(std::llround(estimate.tokens_per_s / ranks)));
  if (estimate.mfu > 0) {
    details["mfu"] = estimate.mfu;
    text += fmt::format(", MFU {:.0f}%", 100 * estimate.mfu);
  }

  const kernels::meta::Tally& tally = estimate.slowest;
  std::vector<std::string> shares;
  for (const auto& [key, label, seconds] :
       {std::tuple{"matmul", "matmuls", tally.matmul_seconds},
        {"attention", "attention", tally.attention_seconds},
        {"other_kernels", "other kernels", tally.other_seconds},
        {"optimizer", "optimizer", tally.optimizer_seconds},
        {"communication", "exposed communication", tally.communication_seconds},
        {"copies", "exposed host copies", tally.copy_seconds},
        {"bubble", "pipeline bubble", step - tally.seconds()}}) {
    details["seconds"][key] = seconds;
    if (seconds >= 0.005 * step)
      shares.push_back(fmt::format("{} {:.0f}%", label, 100 * seconds / step));
  }
  text += fmt::format(".\nThe step's time: {}.\n", fmt::join(shares, ", "));

  // Data that a plan does not read stands as one sample, which says nothing of an epoch's length.
  if (!plan.settings.train.steps && job.spec.data.train->size() <= 1) return text + "\n";
  const int64_t steps = std::max<int64_t>(job.spec.total_steps - job.origin.cursor.step, 0);
  const double seconds = step * static_cast<double>(steps);
  const double hours = seconds * ranks / 3600;
  details["run_seconds"] = seconds;
  details["device_hours"] = hours;
  return text +
         fmt::format("{} steps would take {}, or {} {}-hours, without validation and saves.\n\n",
                     with_commas(steps), duration_text(seconds),
                     hours < 10 ? fmt::format("{:.2g}", hours) : with_commas(std::llround(hours)),
                     job.hardware.is_gpu() ? "GPU" : "rank");
}

std::string tell_verdict(const planner::Subject& job, const Budget& budget,
                         const planner::Trial& trial, Json& record) {
  const bool has_limit = budget.device_bytes != Budget::kUnlimited;
  if (!has_limit && trial.fits()) return {};
  record["limit"] = {{"bytes", has_limit ? Json(budget.device_bytes) : Json()},
                     {"fits", trial.fits()}};
  if (trial.fits()) {
    return fmt::format("It fits in {}, with {} to spare.\n", format_bytes(budget.device_bytes),
                       format_bytes(-trial.device_excess));
  }
  const planner::Advice advice = planner::advise(job, budget);
  record["limit"]["overrides"] = advice.overrides ? Json(*advice.overrides) : Json();
  record["limit"]["trials"] = advice.trials;
  if (trial.device_excess <= 0) {
    return fmt::format("It does not fit in a node's {} of host memory (plan.host_memory). {}\n",
                       format_bytes(job.hardware.host_bytes), advice.text);
  }
  return fmt::format("It needs {}, and does not fit in {}. {}\n", format_bytes(trial.device_bytes),
                     format_bytes(budget.device_bytes), advice.text);
}

/// The job's own layout, with what train.recompute=auto would choose in a run.
Candidate plan_as_given(const planner::Subject& job, const Budget& budget) {
  const auto attempt = [&](const engine::Settings& settings) {
    return Candidate{settings, planner::try_stages(job, settings, job.runtime.layout, budget,
                                                   planner::Depth::Exact)};
  };
  Candidate plain = attempt(job.spec.settings);
  if (!planner::chooses_recomputation(job.spec)) return plain;
  const engine::Settings chosen =
      planner::choose_for_plan(job, budget, plain.trial.device_excess <= 0);
  return planner::describe_choice(plain.settings, chosen).empty() ? plain : attempt(chosen);
}

void check_searchable(const engine::Resolved& spec, const Budget& budget) {
  if (budget.device_bytes == Budget::kUnlimited && !spec.settings.plan.gpu)
    reject("plan.search: there is no device to search for; add plan.gpu=h100, or another GPU");
  if (spec.total_steps == 0) reject("plan.search: the job takes no step; raise train.steps");
}

std::string tell_search(const planner::Subject& job, const planner::LayoutSearch& search,
                        Json& record) {
  record["search"]["trials"] = search.trials;
  for (const auto& [settings, trial] : search.best) {
    record["search"]["layouts"].push_back(
        {{"overrides", planner::overrides_between(job.spec.settings, settings, true)},
         {"estimated_step_seconds", trial.seconds},
         {"device_bytes", trial.device_bytes},
         {"node_host_bytes", planner::ranks_on_node(job) * trial.host_bytes}});
  }
  return fmt::format(
      "\nThe fastest layouts that fit, with estimated times. The plan above is the first one's.\n"
      "{}{}\n",
      layout_table(job, search.best),
      fmt::join(planner::overrides_between(job.spec.settings, search.best.front().settings, true),
                " "));
}

}  // namespace

ExitCode plan(const engine::Runtime& runtime, const engine::Settings& settings) {
  const bool writes_json = !runtime.folder.path().empty();
  if (writes_json) runs::check_holds_no_other_plan(runtime.folder.path());
  const planner::Hardware hardware =
      planner::planned_hardware(settings.plan, runtime.device.info());
  const engine::Origin origin = engine::find_origin(runtime, settings, {});
  const engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Plan);
  telemetry::PhaseLog phases(runtime.device);
  engine::ShardedModel model = engine::build(runtime, spec, phases);
  if (!settings.plan.search) log_setup(runtime, spec, model);
  warn_of_idle_settings(runtime, spec);
  model.attention = planner::wanted_attention(runtime, spec);
  const planner::Subject job{runtime, origin, spec, model.attention, hardware};
  const Budget budget = planner::planned_budget(settings, hardware, runtime.layout.ranks);

  planner::LayoutSearch search;
  if (settings.plan.search) {
    check_searchable(spec, budget);
    search = planner::search_layouts(job, budget, kLayoutsShown);
    if (search.best.empty()) throw std::runtime_error(planner::explain_failure(job, search));
  }
  const Candidate plan = settings.plan.search ? search.best.front() : plan_as_given(job, budget);
  engine::Resolved planned = spec;
  planned.settings = plan.settings;
  Json record = describe_job(runtime, planned, model, {});
  record["micro_batch_size"] = engine::batching_of(planned, plan.trial.stages[0].layout).micro_size;

  std::string text =
      fmt::format("{} parameters\n\n", with_commas(engine::count_parameters(*model.module)));
  text += tell_memory(job, planned, plan.trial, record);
  if (!settings.plan.gpu && !settings.plan.search) {
    text += fmt::format("{}To see {}how long it takes, add plan.gpu=h100, or another GPU.\n",
                        hardware.is_gpu() ? "" : "This plan is for the CPU. ",
                        settings.memory.limit_bytes() ? "" : "whether it fits and ");
  } else if (spec.total_steps > 0) {
    text += tell_time(job, plan, record);
  }
  if (const std::string choice = planner::describe_choice(spec.settings, plan.settings);
      !settings.plan.search && !choice.empty())
    text += fmt::format("train.recompute=auto comes to {}.\n", choice);
  text += tell_verdict(job, budget, plan.trial, record);
  if (settings.plan.search) text += tell_search(job, search, record);
  runtime.console.result(text);

  if (!writes_json) return kDone;
  runtime.folder.create();
  write_json(runtime.folder, "plan.json", record);
  runtime.console.info("wrote {}", (runtime.folder.path() / "plan.json").string());
  return kDone;
}

}  // namespace trainer::modes
