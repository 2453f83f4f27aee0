#include "framework/engine/origin.h"

#include <algorithm>
#include <ranges>
#include <sstream>

#include "framework/checkpoint/folders.h"
#include "framework/checkpoint/store.h"
#include "framework/engine/state.h"
#include "framework/hub/id.h"
#include "framework/runs/command_line.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;

/// As rank 0 sees them, oldest first.
std::vector<checkpoint::Entry> list_checkpoints(const Runtime& runtime, const fs::path& folder) {
  std::istringstream listing(runtime.world.ask_root([&] {
    std::string lines;
    for (const auto& entry :
         folder.empty() ? std::vector<checkpoint::Entry>() : checkpoint::list(folder)) {
      lines += fmt::format("{} {}\n", entry.step, entry.folder.filename().string());
    }
    return lines;
  }));
  std::vector<checkpoint::Entry> entries;
  for (checkpoint::Entry entry{}; listing >> entry.step >> entry.folder;)
    entries.push_back({entry.step, folder / entry.folder});
  return entries;
}

bool is_step_folder(const Runtime& runtime, const fs::path& folder) {
  return runtime.world.root_confirms([&] { return checkpoint::is_checkpoint(folder); });
}

/// Looks for a checkpoint, and leaves what it opens in `origin`.
struct Search {
  void open(const fs::path& folder, bool may_fall_back = false) {
    origin.checkpoint_folder = folder;
    origin.may_fall_back = may_fall_back;
    reading_checkpoint(runtime, origin, [&] {
      origin.checkpoint = std::make_shared<checkpoint::Reader>(folder, runtime.world);
    });
  }

  void open_newest(const std::vector<checkpoint::Entry>& entries) {
    for (const checkpoint::Entry& entry : std::views::reverse(entries)) {
      if (std::ranges::count(runtime.corrupt_checkpoints, entry.folder) == 0)
        return open(entry.folder, rules.may_fall_back);
    }
    reject(
        "every checkpoint in {} is corrupt; restore one, or choose another run.dir to start afresh",
        runtime.folder.checkpoints().string());
  }

  /// `resume` is "never" or a step folder. Training from there must not bury later checkpoints.
  void open_requested(const std::string& resume, const std::vector<checkpoint::Entry>& entries) {
    const fs::path named =
        resume == "never" ? fs::path() : fs::weakly_canonical(fs::absolute(resume));
    const bool in_the_way =
        rules.trains && !entries.empty() && fs::weakly_canonical(entries.back().folder) != named;
    if (in_the_way) {
      // A requeued job runs the same command again, and must find its own progress, even if the
      // step that it began with is gone.
      open_newest(entries);
      if (runs::is_same_command(provenance_of(*origin.checkpoint).arguments, runtime.command))
        return;
    }
    if (!named.empty() && !is_step_folder(runtime, named)) {
      reject(
          "checkpoint.resume: {} is not a step folder; give auto, never, or a folder like "
          "RUN/checkpoints/step-00000010",
          resume);
    }
    if (in_the_way) {
      reject(
          "checkpoint.resume={} would train over {}; choose another run.dir, move the later "
          "checkpoints away, or set checkpoint.resume=auto",
          resume, entries.back().folder.string());
    }
    if (!named.empty()) open(named);
  }

  /// For a job that looks for the newest checkpoint of its run, and has found none.
  void check_may_start_without_checkpoint() {
    runtime.world.agree([&] {
      if (rules.trains && runtime.folder.record().saved_step > 0) {
        reject(
            "run.dir: this run saved step {}, but {} shows no checkpoint; restore or mount them, "
            "choose another run.dir, or add checkpoint.resume=never to start again from step 0",
            runtime.folder.record().saved_step, runtime.folder.checkpoints().string());
      }
      if (rules.needs_weights && settings.run_dir && settings.model.pretrained) {
        reject(
            "run.dir: {} has no checkpoint, so there are no trained weights to read; name a run "
            "that has one, or add checkpoint.resume=never to read model.pretrained",
            settings.run_dir->string());
      }
    });
  }

  void open_pretrained_run(const fs::path& pretrained) {
    const auto entries = list_checkpoints(runtime, pretrained / runs::kCheckpointsName);
    if (!entries.empty()) {
      open(entries.back().folder);
    } else if (is_step_folder(runtime, pretrained)) {
      open(pretrained);
    }
  }

  void note_resumption(bool is_in_folder) {
    origin.cursor = {origin.checkpoint->step(), samples_of(*origin.checkpoint)};
    const std::string& run_id = origin.checkpoint->run_id();
    origin.continues_run = is_in_folder || runtime.world.root_confirms([&] {
      return !run_id.empty() && run_id == runtime.folder.record().id;
    });
    const auto& texts = origin.checkpoint->scalars().texts;
    if (origin.continues_run && texts.contains(kUnloggedMetrics))
      origin.unlogged_metrics = texts.at(kUnloggedMetrics);
  }

  const Runtime& runtime;
  const Settings& settings;
  const OriginRules& rules;
  Origin& origin;
};

}  // namespace

transforms::Saved Origin::saved() const {
  return {checkpoint, kWeightPrefix, provenance_of(*checkpoint).config};
}

Origin find_origin(const Runtime& runtime, const Settings& settings, const OriginRules& rules) {
  Origin origin;
  Search search{runtime, settings, rules, origin};
  const auto entries =
      list_checkpoints(runtime, runtime.is_simulated() ? fs::path() : runtime.folder.checkpoints());
  if (settings.checkpoint.resume != "auto" && !runtime.is_simulated()) {
    search.open_requested(settings.checkpoint.resume, entries);
  } else if (!entries.empty()) {
    search.open_newest(entries);
  } else {
    search.check_may_start_without_checkpoint();
  }
  origin.resuming = origin.checkpoint != nullptr;
  if (settings.model.pretrained) {
    const config::Node resumed = origin.resuming ? origin.saved().config : config::Node::map();
    origin.pretrained_name =
        settle_name(runtime.world, *settings.model.pretrained, resumed.find("model.pretrained"));
  }
  if (origin.resuming) {
    search.note_resumption(!entries.empty());
  } else if (const std::optional<std::string>& name = origin.pretrained_name) {
    if (!hub::is_hub_id(*name)) search.open_pretrained_run(*name);
    if (!origin.checkpoint)
      origin.pretrained = std::make_shared<Pretrained>(runtime.world, runtime.console, *name);
  } else if (rules.needs_weights) {
    reject(
        "there are no weights to read{}; set run.dir to a run with a checkpoint, "
        "checkpoint.resume to a step folder, or model.pretrained",
        settings.run_dir ? fmt::format(" in {}", settings.run_dir->string()) : "");
  }
  return origin;
}

void reading_checkpoint(const Runtime& runtime, const Origin& origin,
                        const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    if (origin.checkpoint_folder.empty() || !runtime.world.all_throw(error)) throw;
    // Where flock fails, retention cannot tell that a checkpoint is being read.
    if (!is_step_folder(runtime, origin.checkpoint_folder)) {
      runtime.console.info("{} was removed while it was being read",
                           origin.checkpoint_folder.string());
      throw TryAnotherCheckpoint{};
    }
    if (!dynamic_cast<const CorruptInput*>(&error) || !origin.may_fall_back) throw;
    runtime.console.warn("CORRUPT CHECKPOINT, skipped and kept: {}", error.what());
    throw TryAnotherCheckpoint{origin.checkpoint_folder};
  }
}

}  // namespace trainer::engine
