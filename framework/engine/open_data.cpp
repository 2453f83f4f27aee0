#include "framework/engine/open_data.h"

#include <fmt/chrono.h>

#include "framework/comm/stop_request.h"
#include "framework/engine/devices.h"
#include "framework/pretrained/hub_data.h"

namespace trainer::engine {
namespace {

data::Splits read_data(const Origin& origin, Task& task, data::Options& options, DataUse use) {
  try {
    return task.open_data(options, use);
  } catch (const InputError& error) {
    if (use != DataUse::Train || !origin.resumes_older_rules()) throw;
    reject(
        "{}\nRelease 0.1, which saved {}, checked its data less. To continue on corrected data, "
        "add 'checkpoint.allow_change=[data]'",
        error.what(), origin.checkpoint->description());
  }
}

}  // namespace

void equip_data_options(const Runtime& runtime, const Origin& origin, DataUse use,
                        Settings& settings) {
  data::Options& options = settings.data;
  options.work.threads = thread_count(settings, runtime.world);
  options.work.note = [&console = runtime.console](const std::string& line) {
    console.info("{}", line);
  };
  options.work.tick = [] {
    if (comm::stop_requested()) throw comm::StoppedAtStart{};
  };
  options.today =
      runtime.world.ask_root([] { return fmt::format("{:%F}", fmt::gmtime(std::time(nullptr))); });
  options.fields.are_preferences = settings.train.objective.trains_on_preferences();
  fetch_hub_data(runtime.world, runtime.console,
                 origin.resuming ? origin.saved().config : config::Node::map(),
                 settings.mode == Mode::Prepare ? DataUse::Train : use, options);
}

data::Splits open_data(const Runtime& runtime, const Origin& origin, Task& task,
                       data::Options& options, DataUse use) {
  data::Splits splits;
  for (const bool is_turn_of_root : {true, false}) {
    comm::agree_or_stop(runtime.world, [&] {
      if (runtime.world.is_root() != is_turn_of_root) return;
      splits = read_data(origin, task, options, use);
    });
  }
  return splits;
}

}  // namespace trainer::engine
