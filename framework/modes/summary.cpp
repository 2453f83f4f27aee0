#include "framework/modes/summary.h"

#include <array>
#include <fstream>

#include "framework/engine/devices.h"
#include "framework/engine/step.h"
#include "framework/runs/command_line.h"

namespace trainer::modes {
namespace {

/// Not from getrusage, whose peak includes that of the process that started this one.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return 1024 * std::stoll(line.substr(6));
  }
  return 0;
}

std::string describe_layout(const engine::Runtime& runtime, const engine::Resolved& spec) {
  const parallel::Layout& layout = runtime.layout;
  if (layout.ranks == 1) return "1 rank";
  std::string text = fmt::format("{} ranks", layout.ranks);
  if (layout.stages > 1) text += fmt::format(", {} stages", layout.stages);
  if (layout.tensor > 1) {
    text += fmt::format(", tensor{} parallel over {}",
                        spec.settings.parallel.sequence ? " and sequence" : "", layout.tensor);
  }
  if (layout.context > 1) text += fmt::format(", context parallel over {}", layout.context);
  if (layout.expert > 1) text += fmt::format(", expert parallel over {}", layout.expert);
  if (layout.fsdp_ranks() > 1) text += ", " + spec.config.find("fsdp.sharding_strategy")->text();
  return text;
}

Json describe_split(const Usage& usage) {
  Json split;
  for (size_t use = 0; use < kUseNames.size(); ++use) split[kUseNames[use]] = usage.bytes[use];
  return split;
}

/// What train.recompute=auto and train.micro_batch_size=auto came to.
void describe_choice(const engine::Resolved& spec, const parallel::Layout& layout, Json& summary) {
  constexpr std::array kNames{"none", "selective", "full", "none"};
  const engine::TrainOptions& train = spec.settings.train;
  summary["micro_batch_size"] = engine::batching_of(spec, layout).micro_size;
  summary["recompute"] = kNames.at(static_cast<size_t>(train.recompute));
  if (train.recompute == transforms::Recompute::Full && train.recompute_layers)
    summary["recompute_layers"] = *train.recompute_layers;
}

}  // namespace

void log_setup(const engine::Runtime& runtime, const engine::Resolved& spec,
               const engine::ShardedModel& model) {
  const kernels::DeviceInfo& info = runtime.device.info();
  const int threads = info.target.threads;
  const std::string gpu = info.has_memory ? info.name : "cuda";
  const std::string device =
      info.is_gpu() ? gpu : fmt::format("cpu, {} thread{}", threads, threads == 1 ? "" : "s");
  runtime.console.info("{}, {} parameters, {}; {} ({})", *spec.settings.model.recipe,
                       with_commas(engine::count_parameters(*model.module)),
                       name_of(engine::compute_dtype(spec.settings, runtime.device)),
                       describe_layout(runtime, spec), device);
}

Json describe_job(const engine::Runtime& runtime, const engine::Resolved& spec,
                  const engine::ShardedModel& model, const engine::Outcome& outcome) {
  Json summary{{"step", outcome.cursor.step},
               {"world_size", runtime.layout.ranks},
               {"parameters", engine::count_parameters(*model.module)},
               {"version", TRAINER_VERSION},
               {"arguments", runs::recorded_arguments(runtime.command)},
               {"attention", model.attention.cudnn ? "cudnn" : "native"}};
  if (spec.total_steps > 0) describe_choice(spec, runtime.layout, summary);
  for (const auto& transform : model.transforms) transform->describe(summary);
  if (!spec.lineage.commit.empty()) summary["pretrained_commit"] = spec.lineage.commit;
  summary["saves"] = Json::array();
  for (const engine::SaveTimes& save : outcome.saves) {
    summary["saves"].push_back({{"step", save.step},
                                {"seconds", save.seconds},
                                {"stall_seconds", save.stall_seconds},
                                {"wait_seconds", save.wait_seconds}});
  }
  return summary;
}

Json describe_rank(int rank, int64_t parameters, int64_t weight_bytes_read,
                   const std::vector<telemetry::Phase>& phases) {
  Json record{{"rank", rank},
              {"parameters", parameters},
              {"peak_rss_bytes", peak_resident_bytes()},
              {"weight_bytes_read", weight_bytes_read}};
  for (const telemetry::Phase& phase : phases) {
    record["phases"][phase.name] = {{"seconds", phase.seconds},
                                    {"device_peak_bytes", phase.device_peak_bytes},
                                    {"host_peak_bytes", phase.host_peak_bytes},
                                    {"device_split", describe_split(phase.device_split)},
                                    {"host_split", describe_split(phase.host_split)},
                                    {"device_footprint_bytes", phase.device_reserved_bytes},
                                    {"host_footprint_bytes", phase.host_reserved_bytes}};
  }
  return record;
}

void write_json(runs::RunFolder& folder, const std::string& file_name, const Json& record) {
  folder.write(file_name, record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

void write_summary(const engine::Runtime& runtime, const engine::Resolved& spec,
                   const engine::ShardedModel& model, const engine::Outcome& outcome,
                   const engine::Loaded& loaded, const telemetry::PhaseLog& phases) {
  Json summary = describe_job(runtime, spec, model, outcome);
  summary["run_id"] = runtime.folder.record().id;
  const Json own = describe_rank(runtime.world.rank(), engine::count_own_parameters(*model.module),
                                 loaded.bytes_read, phases.phases());
  for (const std::string& rank : runtime.world.gather(own.dump()))
    summary["ranks"].push_back(Json::parse(rank));
  write_json(runtime.folder, "summary.json", summary);
}

}  // namespace trainer::modes
