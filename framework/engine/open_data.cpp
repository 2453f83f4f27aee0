#include "framework/engine/open_data.h"

#include "framework/engine/devices.h"
#include "framework/engine/stop_request.h"

namespace trainer::engine {

data::Options data_options(Job& job) {
  data::Options options = job.settings.data;
  options.work.threads = thread_count(job.settings, job.world);
  options.work.note = [&job](const std::string& line) { job.console.info("{}", line); };
  options.work.tick = [] {
    if (stop_requested()) throw StoppedAtStart{};
  };
  return options;
}

void agree_or_stop(const Job& job, const std::function<void()>& work) {
  int64_t stopped = 0;
  job.world.agree([&] {
    try {
      work();
    } catch (const StoppedAtStart&) {
      stopped = 1;
    }
  });
  job.world.sum({&stopped, 1});
  if (stopped > 0) throw StoppedAtStart{};
}

void open_data(Job& job, DataUse use) {
  for (const bool is_turn_of_root : {true, false}) {
    agree_or_stop(job, [&] {
      if (job.world.is_root() != is_turn_of_root) return;
      job.data = job.settings.mode == Mode::Plan ? job.recipe->plan_data(data_options(job))
                                                 : job.recipe->open_data(data_options(job), use);
    });
  }
}

}  // namespace trainer::engine
