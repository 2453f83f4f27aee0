#include "framework/engine/checkpointing.h"

#include <array>

#include "framework/base/format.h"
#include "framework/checkpoint/disk_check.h"
#include "framework/checkpoint/frozen.h"
#include "framework/checkpoint/shares.h"
#include "framework/checkpoint/store.h"
#include "framework/config/yaml.h"
#include "framework/engine/state.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;
using checkpoint::Removal;

/// How many multiples of `period` lie between the two steps.
int64_t multiples_between(int64_t first, int64_t last, int64_t period) {
  return period > 0 && last > first ? (last - 1) / period - first / period : 0;
}

}  // namespace

double guess_save_seconds(int64_t own_bytes, int64_t total_bytes) {
  constexpr double kRankBytesPerSecond = 200e6;
  constexpr double kFileSystemBytesPerSecond = 5e9;
  return std::max(static_cast<double>(own_bytes) / kRankBytesPerSecond,
                  static_cast<double>(total_bytes) / kFileSystemBytesPerSecond);
}

Checkpointing::Checkpointing(const Runtime& runtime, const CheckpointOptions& options,
                             const ShardedModel& model, Scalars run, const Cursor& cursor,
                             bool resuming)
    : runtime_(runtime),
      model_(model),
      run_(std::move(run)),
      cursor_(cursor),
      options_(options),
      writer_({runtime.folder.checkpoints(), options_.async, runtime.folder.record().id},
              runtime.device, runtime.world),
      retention_({options_.keep, options_.keep_every, options_.keep_best}),
      saved_step_(cursor.step) {
  const bool has_own = runtime.world.root_confirms([&] {
    for (const auto& [step, folder] : checkpoint::list(runtime.folder.checkpoints())) {
      retention_.add(step);
      if (!fs::exists(folder / checkpoint::kViewName)) views_.add(step);
    }
    return checkpoint::is_checkpoint(writer_.folder_of(saved_step_));
  });
  // A run that branches off another must not depend on that one's checkpoint to continue.
  if (resuming && !has_own) saved_step_ = -1;
  resumes_own_ = resuming && has_own;
}

void Checkpointing::prepare(int64_t last_step) {
  if (!options_.enabled) return;
  const State state = collect_state(runtime_, model_, run_, cursor_);
  const fs::path folder = runtime_.folder.checkpoints();
  std::array<int64_t, 2> own{};  // what changes, and what is frozen
  for (const Piece& piece : state.pieces)
    own.at(piece.frozen ? 1 : 0) += checkpoint::share_of(piece).count() * size_of(piece.dtype);
  for (const auto& text : state.scalars.texts)
    own[0] += runtime_.world.is_root() ? std::ssize(text.second) : 0;
  std::array<int64_t, 2> total = own;
  runtime_.world.sum(total);
  const bool has_frozen = total[1] > 0;
  const bool links = has_frozen && runtime_.world.root_confirms(
                                       [&] { return checkpoint::has_hard_links(folder); });
  if (links && resumes_own_ && writer_.continue_from(saved_step_, state)) own[1] = total[1] = 0;
  const int64_t own_bytes = own[0] + own[1];
  const int64_t total_bytes = total[0] + total[1];

  checkpoint::check_disk(folder, own_bytes, runtime_.world);
  if (has_frozen && !links) {
    runtime_.console.warn(
        "run.dir: {} has no hard links, so every save writes the frozen weights ({}) again",
        folder.string(), format_bytes(total[1]));
  }
  const int64_t once = links ? total[1] : 0;
  runtime_.world.agree([&] {
    if (runtime_.world.is_root()) check_space(total_bytes - once, once, last_step);
  });
  writer_.rehearse(state);

  expected_seconds_ = runtime_.folder.record().save_seconds;
  runtime_.world.broadcast(std::as_writable_bytes(std::span(&expected_seconds_, 1)));
  if (expected_seconds_ == 0) expected_seconds_ = guess_save_seconds(own_bytes, total_bytes);
  views_.start(runtime_.folder.checkpoints(), runtime_.folder.record().id);
}

void Checkpointing::check_space(int64_t bytes, int64_t once, int64_t last_step) const {
  const std::optional<int64_t> free = checkpoint::free_bytes(runtime_.folder.checkpoints());
  if (!free) return;
  const int64_t first_step = cursor_.step;
  const int64_t milestones = multiples_between(first_step, last_step, options_.keep_every);
  const int64_t saves =
      1 + std::max(milestones, multiples_between(first_step, last_step, options_.every));
  // An old checkpoint goes only once the new one is committed.
  const int64_t rotation = std::max<int64_t>(1, options_.keep + 1 - retention_.count());
  const int64_t certain = std::min(saves, rotation);
  const int64_t likely = options_.keep == 0 ? saves : rotation + milestones;
  const int64_t room = (*free - once) / bytes;
  if (room >= likely || (room >= saves && options_.every_minutes == 0)) return;
  const std::string message = fmt::format(
      "run.dir: {} has {} free, and this run {} {} x {}{} for checkpoints; free some space, {}or "
      "choose another run.dir",
      runtime_.folder.checkpoints().string(), format_bytes(*free),
      room < certain ? "needs" : "may need", room < certain ? certain : likely, format_bytes(bytes),
      once > 0 ? " and " + format_bytes(once) : "",
      room > 1 ? fmt::format("set checkpoint.keep={}, ", room - 1) : "");
  if (room < certain) throw std::runtime_error(message);
  runtime_.console.warn("{}", message);
}

bool Checkpointing::is_scheduled(int64_t step) const {
  return (options_.every > 0 && step % options_.every == 0) ||
         (options_.keep_every > 0 && step % options_.keep_every == 0);
}

bool Checkpointing::is_overdue() const {
  return options_.every_minutes > 0 && since_save_.seconds() >= 60 * options_.every_minutes;
}

void Checkpointing::save(const std::string& unlogged) {
  const int64_t step = cursor_.step;
  if (step == step_in_flight_) return;
  finish();
  since_save_ = {};
  if (!options_.enabled || step == saved_step_) return;
  views_.pause();
  runtime_.folder.follow();
  writer_.move_to(runtime_.folder.checkpoints());
  State state = collect_state(runtime_, model_, run_, cursor_);
  if (!unlogged.empty()) state.scalars.texts[kUnloggedMetrics] = unlogged;
  retention_.add(step);
  try {
    writer_.save(step, state, retention_.expired(step));
  } catch (...) {
    retention_.forget(step);
    throw;
  }
  step_in_flight_ = step;
  times_.push_back({.step = step, .stall_seconds = since_save_.seconds()});
  if (!options_.async) finish();
}

void Checkpointing::finish() {
  if (!step_in_flight_) return;
  const int64_t step = *std::exchange(step_in_flight_, std::nullopt);
  const Stopwatch watch;
  try {
    writer_.finish();
  } catch (...) {
    retention_.forget(step);
    throw;
  }
  const checkpoint::Writer::Result& result = writer_.last();
  saved_step_ = step;
  times_.back().wait_seconds = watch.seconds();
  times_.back().seconds = expected_seconds_ = result.seconds;
  runtime_.console.info("saved {}", config::quote_path(writer_.folder_of(step)));
  log_removals(result.removals);
  runtime_.folder.note_save(step, result.seconds);
  if (result.lacks_view) views_.add(step);
  views_.start(runtime_.folder.checkpoints(), runtime_.folder.record().id);
}

void Checkpointing::rescue(const std::string& unlogged) {
  if (!options_.enabled) return;
  if (runtime_.folder.replace_if_lost()) {
    saved_step_ = -1;
    retention_ = checkpoint::Retention({});
  }
  save(unlogged);
  finish();
}

void Checkpointing::log_removals(const std::vector<Removal>& removals) {
  for (const auto& [step, outcome, reason] : removals) {
    const std::string folder = config::quote_path(writer_.folder_of(step));
    if (outcome == Removal::Outcome::InUse) {
      runtime_.console.info("{} is being read, and stays until a later save", folder);
      continue;
    }
    retention_.forget(step);
    if (outcome == Removal::Outcome::Removed) {
      runtime_.console.info("removed {} (checkpoint.keep={})", folder, options_.keep);
    } else {
      runtime_.console.info("retention leaves {} alone: {}", folder, reason);
    }
  }
}

void Checkpointing::finish_views() {
  if (const std::string failure = views_.finish(); !failure.empty())
    runtime_.console.warn("a checkpoint resumes, but has no {}: {}", checkpoint::kViewName,
                          failure);
}

}  // namespace trainer::engine
