#include "framework/modes/report.h"

#include <numeric>
#include <sstream>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "framework/config/yaml.h"
#include "framework/engine/devices.h"
#include "framework/io/output_file.h"
#include "framework/modes/summary.h"
#include "framework/runs/command_line.h"
#include "framework/telemetry/report_page.h"

namespace trainer::modes {
namespace {

/// The largest peaks of any rank, on rank 0.
std::vector<telemetry::ReportPage::Memory> largest_peaks(
    const engine::Runtime& runtime, const std::vector<telemetry::Phase>& phases) {
  std::vector<telemetry::ReportPage::Memory> peaks;
  peaks.reserve(phases.size() + 1);
  for (const telemetry::Phase& phase : phases)
    peaks.push_back({phase.name, phase.device_peak_bytes, phase.host_peak_bytes});
  peaks.push_back({"train", runtime.device.device_pool().peak_bytes(),
                   runtime.device.host_pool().peak_bytes()});
  std::string own;
  for (const auto& peak : peaks) own += fmt::format("{} {} ", peak.device_bytes, peak.host_bytes);
  for (const std::string& rank : runtime.world.gather(own)) {
    std::istringstream numbers(rank);
    for (auto& peak : peaks) {
      int64_t device = 0;
      int64_t host = 0;
      numbers >> device >> host;
      peak = {peak.name, std::max(peak.device_bytes, device), std::max(peak.host_bytes, host)};
    }
  }
  return peaks;
}

/// What the pool held at its peak in training, on the rank where that was highest. For rank 0.
Usage usage_at_largest_peak(const comm::World& world, const Pool& pool) {
  Usage largest;
  int64_t largest_total = 0;
  for (const std::string& rank :
       world.gather(fmt::format("{}", fmt::join(pool.peak_usage().bytes, " ")))) {
    std::istringstream numbers(rank);
    Usage usage;
    for (int64_t& bytes : usage.bytes) numbers >> bytes;
    if (const int64_t total = std::reduce(usage.bytes.begin(), usage.bytes.end());
        total > largest_total) {
      largest = usage;
      largest_total = total;
    }
  }
  return largest;
}

std::vector<telemetry::ReportPage::Memory> memory_by_use(const engine::Runtime& runtime) {
  const Usage device = usage_at_largest_peak(runtime.world, runtime.device.device_pool());
  const Usage host = usage_at_largest_peak(runtime.world, runtime.device.host_pool());
  std::vector<telemetry::ReportPage::Memory> uses;
  for (size_t use = 0; use < kUseLabels.size(); ++use) {
    if (device.bytes[use] + host.bytes[use] > 0)
      uses.push_back({kUseLabels[use], device.bytes[use], host.bytes[use]});
  }
  return uses;
}

std::vector<std::pair<std::string, std::string>> facts_of(const engine::Runtime& runtime,
                                                          const engine::Resolved& spec,
                                                          const engine::ShardedModel& model) {
  const int ranks = runtime.world.size();
  std::string precision(name_of(engine::compute_dtype(spec.settings, runtime.device)));
  const size_t converted = describe_job(runtime, spec, model, {})["fp8"]["converted"].size();
  if (converted > 0) precision += fmt::format(", FP8 in {} layers", converted);
  return {{"Model", fmt::format("{}, {} parameters", spec.settings.model.recipe.value_or(""),
                                with_commas(engine::count_parameters(*model.module)))},
          {"Batch", fmt::format("{} samples of {} tokens", spec.settings.train.global_batch_size,
                                with_commas(spec.data.train->seq_len()))},
          {"Device",
           fmt::format("{}, {} rank{}", runtime.device.info().name, ranks, ranks > 1 ? "s" : "")},
          {"Precision", precision},
          {"Folder", runtime.folder.path().string()},
          {"Version", "trainer " TRAINER_VERSION}};
}

}  // namespace

Report::Report(const engine::Runtime& runtime, const engine::Resolved& spec,
               const engine::ShardedModel& model, const telemetry::PhaseLog& phases)
    : runtime_(runtime), spec_(spec), model_(model), phases_(phases) {}

void Report::on_status(const telemetry::Status& status) {
  constexpr std::array kStates{"Running", "Finished", "Stopped", "Diverged", "Failed"};
  const auto by_phase = largest_peaks(runtime_, phases_.phases());
  const auto by_use = memory_by_use(runtime_);
  runtime_.folder.follow();
  if (!runtime_.world.is_root()) return;
  const std::filesystem::path path = runtime_.folder.path() / "report.html";
  const telemetry::ReportPage page{
      .title = path.lexically_normal().parent_path().filename(),
      .status = fmt::format("{} at step {} of {}, on {:%Y-%m-%d at %H:%M} UTC",
                            kStates.at(static_cast<size_t>(status.state)), with_commas(status.step),
                            with_commas(spec_.total_steps), fmt::gmtime(std::time(nullptr))),
      .history = status.history,
      .memory_by_phase = by_phase,
      .memory_by_use = by_use,
      .facts = facts_of(runtime_, spec_, model_),
      .command = config::quote_for_shell(runtime_.command.at(0)) + " " +
                 runs::recorded_arguments(runtime_.command),
      .config = config::to_yaml(runtime_.folder.config())};
  try {
    replace_file(path, telemetry::to_html(page));
  } catch (const std::system_error& error) {
    runtime_.console.warn("the report is not up to date: {}", error.what());
  }
}

}  // namespace trainer::modes
