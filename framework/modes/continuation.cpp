#include "framework/modes/continuation.h"

#include "framework/base/log.h"
#include "framework/comm/launcher.h"
#include "framework/config/yaml.h"
#include "framework/runs/command_line.h"

namespace trainer::modes {
namespace {

/// The program, behind whatever starts as many ranks again.
std::string program_of(const engine::Runtime& runtime, const engine::Settings& settings) {
  std::string program = config::quote_for_shell(runtime.command.at(0));
  const int ranks = runtime.world.size();
  if (ranks == settings.launcher.nproc) return program;
  const comm::Launcher launcher = comm::find_launcher();
  if (launcher == comm::Launcher::Mpi) {
    return fmt::format("{} -n {} {}", comm::under_srun() ? "srun --mpi=pmix" : "mpirun", ranks,
                       program);
  }
  if (launcher == comm::Launcher::Srun) return fmt::format("srun -n {} {}", ranks, program);
  if (launcher == comm::Launcher::Torchrun && ranks == runtime.world.local_size())
    return fmt::format("torchrun --standalone --nproc-per-node {} --no-python {}", ranks, program);
  return program;  // only the launcher knows its nodes
}

}  // namespace

ExitCode stopped_code(const engine::Settings& settings) {
  return settings.mode == engine::Mode::Train && !settings.checkpoint.enabled ? kFailed : kStopped;
}

void explain_stop_at_start(const engine::Runtime& runtime, const engine::Settings& settings) {
  const std::string start =
      fmt::format("stopped with nothing to save; to continue: {} ", program_of(runtime, settings));
  // The typed arguments may hold secrets, which no file may.
  logging::show(logging::Level::Info, start + runs::typed_arguments(runtime.command));
  logging::record(logging::Level::Info, start + runs::recorded_arguments(runtime.command));
}

void explain_stop(const engine::Runtime& runtime, const engine::Settings& settings, int64_t step) {
  if (!settings.checkpoint.enabled) {
    runtime.console.info("stopped after step {}, which is lost as checkpoint.enabled is false",
                         step);
    return;
  }
  const int64_t goal = settings.train.stop_at_step.value_or(step);
  runtime.console.info(
      "stopped after step {}; to continue: {} {}{}", step, program_of(runtime, settings),
      config::quote_override("conf", (runtime.folder.path() / runs::kConfigName).string()),
      goal > step ? fmt::format(" train.stop_at_step={}", goal) : "");
}

}  // namespace trainer::modes
