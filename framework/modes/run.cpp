#include "framework/modes/run.h"

#include <csignal>

#include <unistd.h>

#include "framework/base/host_name.h"
#include "framework/base/log.h"
#include "framework/comm/stop_request.h"
#include "framework/engine/devices.h"
#include "framework/engine/origin.h"
#include "framework/modes/continuation.h"
#include "framework/modes/modes.h"
#include "framework/planner/hardware.h"
#include "framework/runs/command_line.h"

namespace trainer::modes {
namespace {

/// Prints a failure once, and makes sure that no rank is left waiting for this one.
ExitCode report(const std::exception& error, const comm::World& world) {
  const ExitCode code = dynamic_cast<const InputError*>(&error) ? kBadInput : kFailed;
  const bool shared = world.all_throw(error);
  if (shared && code == kBadInput) logging::fall_back_on({});  // a refused job leaves no folder
  if (!shared || world.is_root()) logging::error(error.what(), !shared);
  logging::flush();
  if (!shared) world.abort(code);
  // mpirun kills every rank when one fails, so none leaves before rank 0 has logged it.
  world.barrier();
  return code;
}

void start_log(const engine::Settings& settings, const comm::World& world,
               const std::vector<std::string>& command) {
  logging::configure(settings.log_level, world.rank());
  if (settings.mode == engine::Mode::Train && !settings.run_dir.value_or("").empty())
    logging::fall_back_on(settings.run_dir.value_or("") / runs::kLogsName);
  logging::debug(fmt::format("trainer {}, process {} on {}, local rank {} of {}, world size {}: {}",
                             TRAINER_VERSION, getpid(), own_host_name().data(), world.local_rank(),
                             world.local_size(), world.size(), runs::recorded_arguments(command)));
}

void log_placement(const Device& device, const parallel::Layout& layout) {
  logging::debug(
      fmt::format("device {}, {} CPU threads; pipeline stage {} of {}, tensor-parallel "
                  "rank {} of {}, data-parallel size {}",
                  device.info().name, device.info().target.threads, layout.stage(), layout.stages,
                  layout.tensor_rank(), layout.tensor, layout.data_ranks()));
}

parallel::Layout layout_of(const engine::Settings& settings, const comm::World& world) {
  const bool plans = settings.mode == engine::Mode::Plan;
  const auto per_node = plans ? static_cast<int>(settings.launcher.nproc) : world.local_size();
  const auto ranks =
      plans ? static_cast<int>(settings.plan.world_size.value_or(per_node)) : world.size();
  // Some modes shard nothing. A layout that does not fit is refused once the model tells which do.
  if (settings.mode == engine::Mode::Export || settings.mode == engine::Mode::Prepare ||
      !settings.parallel.fits(ranks))
    return {world.rank(), ranks, ranks};
  return settings.parallel.layout(settings.fsdp, world.rank(), ranks, per_node);
}

void prepare_pools(Device& device, const engine::Settings& settings) {
  if (const auto limit = settings.memory.limit_bytes()) device.device_pool().set_limit(*limit);
  device.device_pool().set_remedy(
      "; lower train.micro_batch_size, set train.recompute, fsdp.cpu_offload or optim.precision, "
      "or add ranks. mode=plan memory.limit=SIZE finds overrides that fit");
  device.host_pool().set_remedy(
      " (see fsdp.ram_efficient_loading, model.dist_ckpt_load_on_device, fsdp.cpu_offload and "
      "checkpoint.async)");
}

ExitCode run_mode(const engine::Runtime& runtime, const engine::Settings& settings) {
  switch (settings.mode) {
    case engine::Mode::Train:
      return train(runtime, settings);
    case engine::Mode::Eval:
      return eval(runtime, settings);
    case engine::Mode::Generate:
      return generate(runtime, settings);
    case engine::Mode::Plan:
      return plan(runtime, settings);
    case engine::Mode::Verify:
      return verify(runtime, settings);
    case engine::Mode::Export:
      return export_model(runtime, settings);
    case engine::Mode::Prepare:
      return prepare(runtime, settings);
  }
  throw std::logic_error("an unknown mode");
}

/// `corrupt` is the runtime's list.
ExitCode run_attempts(const engine::Runtime& runtime, const engine::Settings& settings,
                      std::vector<std::filesystem::path>& corrupt) {
  for (;;) {
    try {
      if (comm::stop_agreed(runtime.world)) throw comm::StoppedAtStart{};
      return run_mode(runtime, settings);
    } catch (const engine::TryAnotherCheckpoint& failed) {
      if (failed.corrupt) corrupt.push_back(*failed.corrupt);
    } catch (const comm::StoppedAtStart&) {
      explain_stop_at_start(runtime, settings);
      return stopped_code(settings);
    }
  }
}

}  // namespace

ExitCode run(const config::Node& config, const Recipes& recipes,
             const std::vector<std::string>& command) {
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit is then an error that we can report
  comm::World world;
  // These outlive a failure's report: the communication thread may still be using them.
  std::optional<Device> device;
  std::optional<parallel::Mesh> mesh;
  try {
    config::Node in_force = config;
    const std::string folder_note = runs::settle_run_dir(in_force);
    const engine::Settings settings = engine::read_settings(in_force, recipes);
    const bool tidies_up =
        settings.mode == engine::Mode::Train || settings.mode == engine::Mode::Prepare;
    tidies_up ? comm::catch_stop_signals() : comm::release_stop_signals();
    if (settings.mode == engine::Mode::Train)
      std::signal(SIGPIPE, SIG_IGN);  // a closed stderr loses no run
    try {
      comm::shielded_from_stop_signals(
          [&] { world = comm::World::join(settings.launcher.timeout); });
    } catch (const comm::StoppedAtStart&) {
      logging::show(logging::Level::Info, "stopped before every rank had started");
      return stopped_code(settings);
    }
    start_log(settings, world, command);
    if (settings.mode == engine::Mode::Plan && world.size() > 1) {
      world.agree([] {
        reject("mode=plan is one process; run it without a launcher, and set plan.world_size");
      });
    }
    parallel::Layout layout;
    world.agree([&] { layout = layout_of(settings, world); });
    device.emplace(engine::open_backend(planner::with_planned_device(settings), world));
    prepare_pools(*device, settings);
    log_placement(*device, layout);

    Console console;
    if (!folder_note.empty()) console.info("{}", folder_note);
    runs::RunFolder folder(settings.run_dir, settings.mode == engine::Mode::Train, in_force,
                           command, world, console);
    std::vector<std::filesystem::path> corrupt;
    const ExitCode code = run_attempts(
        {in_force, recipes, command, world, console, *device, layout, mesh, folder, corrupt},
        settings, corrupt);
    folder.settle_warnings();
    logging::debug(fmt::format("exit code {}", static_cast<int>(code)));
    logging::flush();
    world.barrier();
    return code;
  } catch (const std::exception& error) {
    return report(error, world);
  }
}

}  // namespace trainer::modes
