#include <cmath>

#include "framework/checkpoint/writer.h"
#include "framework/config/yaml.h"
#include "framework/engine/continuation.h"
#include "framework/engine/evaluate.h"
#include "framework/engine/metrics.h"
#include "framework/engine/modes.h"
#include "framework/engine/profile.h"
#include "framework/engine/report.h"
#include "framework/engine/resume.h"
#include "framework/engine/state.h"
#include "framework/engine/step.h"
#include "framework/engine/stop_request.h"
#include "framework/engine/summary.h"

namespace trainer::engine {
namespace {

bool is_multiple(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

bool validates_after(const Job& job, int64_t step) {
  return job.data.validation &&
         (step == total_steps(job) || is_multiple(step, job.settings.train.eval_every));
}

std::filesystem::path metrics_path(const Job& job) { return job.folder.path() / "metrics.jsonl"; }

class TrainingLoop {
 public:
  explicit TrainingLoop(Job& job)
      : job_(job),
        settings_(job.settings),
        total_(total_steps(job)),
        last_(std::min(total_, settings_.train.stop_at_step.value_or(total_))),
        saved_step_(job.cursor.step),
        stepper_(job),
        profile_(job, last_),
        writer_({job.folder.checkpoints(), settings_.checkpoint.keep, settings_.checkpoint.async},
                job.device, job.world) {
    job.world.agree([&] {
      if (job.world.is_root()) metrics_.emplace(metrics_path(job), job.cursor.step);
    });
  }

  /// False if it was told to stop early.
  bool run() {
    // A first guess at a save, for the time limit: weights and moments to a slow disk.
    save_seconds_ = 12.0 * static_cast<double>(count_parameters(job_)) / 200e6;
    if (settings_.checkpoint.enabled) writer_.rehearse(collect_state(job_));
    // A run that branches off another must not depend on that one's checkpoint to continue.
    if (job_.resuming && !has_own_checkpoint()) {
      saved_step_ = -1;
      save();
    }
    bool validated = !owes_validation(job_, job_.cursor.step) || validate();
    Votes votes = vote();
    while (job_.cursor.step < last_ && !votes.stop) {
      take_step();
      const int64_t step = job_.cursor.step;
      validated = !validates_after(job_, step) || validate();
      votes = vote();
      if (votes.saved) finish_save();
      if (votes.save_is_due || is_multiple(step, settings_.checkpoint.every)) {
        report("Running");
        save();
        votes = vote();  // it may have taken long
      }
    }
    save();
    finish_save();
    profile_.write_if_due(true);
    report(job_.cursor.step >= total_ && validated ? "Finished" : "Stopped");
    return job_.cursor.step >= last_ && validated;
  }

 private:
  /// What depends on a clock or a signal, and so must be agreed between ranks.
  struct Votes {
    bool stop, save_is_due, saved;
  };

  bool has_own_checkpoint() const {
    return job_.world.root_confirms(
        [&] { return std::filesystem::exists(writer_.folder_of(saved_step_)); });
  }

  Votes vote() const {
    const double minutes = settings_.checkpoint.every_minutes;
    const double reserve = 2 * step_seconds_ + validation_seconds_ +
                           (settings_.checkpoint.enabled ? 2 * save_seconds_ : 0);
    // With no step behind it, a job tries one: otherwise a short limit would never get anywhere.
    const bool out_of_time = step_seconds_ > 0 && seconds_since_process_start() + reserve >=
                                                      settings_.train.time_limit_seconds();
    std::array<int64_t, 3> counts{stop_requested() || out_of_time,
                                  minutes > 0 && since_save_.seconds() >= 60 * minutes,
                                  writer_.ready()};
    job_.world.sum(counts);
    return {counts[0] > 0, counts[1] > 0, counts[2] == job_.world.size()};
  }

  /// Bad data deep in a file must not cost the steps that came before it.
  StepResult step_or_save(double lr) {
    try {
      StepResult result{};
      profile_.around_step([&] { result = stepper_.step(lr); });
      return result;
    } catch (const InputError&) {
      save();
      finish_save();
      report("Failed on bad data");
      throw;
    }
  }

  void take_step() {
    const Stopwatch watch;
    const double lr = settings_.optim.lr_at(job_.cursor.step + 1, total_);
    const StepResult result = step_or_save(lr);
    const double seconds = watch.seconds();
    const int64_t step = job_.cursor.step;
    if (!std::isfinite(result.loss) || !std::isfinite(result.grad_norm)) fail_on(result);

    step_seconds_ = step_seconds_ == 0 ? seconds : 0.9 * step_seconds_ + 0.1 * seconds;
    const auto tokens =
        static_cast<double>(settings_.train.global_batch_size * job_.data.train->seq_len());
    if (metrics_)
      metrics_->add({step, result.loss, result.grad_norm, lr, seconds, tokens / seconds,
                     job_.cursor.samples, result.flops.total() / seconds / 1e12,
                     result.flops.seconds_at(job_.device.info().peak_flops) / seconds});
    job_.console.progress({step, total_, result.loss, tokens / step_seconds_,
                           static_cast<double>(last_ - step) * step_seconds_},
                          step == last_);
    profile_.write_if_due(false);
  }

  void report(std::string_view state) {
    write_report(job_, metrics_ ? metrics_->history() : History(), state);
  }

  void fail_on(const StepResult& result) {
    finish_save();
    report("Diverged");
    job_.world.agree([&] {
      throw std::runtime_error(
          fmt::format("step {} has loss {} and gradient norm {}, so it was not applied and the "
                      "checkpoints are as they were; "
                      "lower optim.lr, or look at the data and the weights",
                      job_.cursor.step, result.loss, result.grad_norm));
    });
  }

  /// False if a stop request cut it short. The next job then makes it up.
  bool validate() {
    finish_save();  // or the host's peak would depend on the disk's speed
    const Stopwatch watch;
    const std::optional<Evaluation> result = evaluate(job_);
    if (!result) return false;
    validation_seconds_ = watch.seconds();
    if (metrics_)
      metrics_->add_validation(job_.cursor.step, result->loss, result->tokens, result->scores);
    std::string line = fmt::format("validation loss {:.4f}", result->loss);
    for (const Score& score : result->scores)
      line += fmt::format(", {} {:.4g}", score.name, score.value);
    job_.console.info("step {}: {}", job_.cursor.step, line);
    return true;
  }

  void save() {
    if (!settings_.checkpoint.enabled || job_.cursor.step == saved_step_) return;
    finish_save();
    since_save_ = {};
    if (metrics_) metrics_->sync();  // so no checkpoint is ahead of the log
    saved_step_ = job_.cursor.step;
    writer_.save(saved_step_, collect_state(job_));
    saving_ = true;
    job_.saves.push_back({.step = saved_step_, .stall_seconds = since_save_.seconds()});
    if (!settings_.checkpoint.async) finish_save();
  }

  void finish_save() {
    if (!std::exchange(saving_, false)) return;
    const Stopwatch watch;
    writer_.finish();
    job_.saves.back().wait_seconds = watch.seconds();
    job_.saves.back().seconds = save_seconds_ = writer_.last_seconds();
    job_.console.info("saved {}", config::quote_path(writer_.folder_of(saved_step_)));
  }

  Job& job_;
  const Settings& settings_;
  int64_t total_, last_, saved_step_;
  Stepper stepper_;
  Profile profile_;
  checkpoint::Writer writer_;
  std::optional<MetricsLog> metrics_;  // on rank 0
  bool saving_ = false;
  Stopwatch since_save_;
  double step_seconds_ = 0, validation_seconds_ = 0, save_seconds_ = 0;
};

void open_folder(Job& job) {
  job.folder.create();
  job.folder.claim();
  set_aside_damaged(job);
  job.resolved.set("run.dir", job.folder.path().string());
  job.folder.write("config.yaml", config::to_yaml(job.resolved));
  job.console.info("run folder: {}", config::quote_path(job.folder.path()));
}

}  // namespace

int64_t total_steps(const Job& job) {
  const TrainOptions& train = job.settings.train;
  if (train.steps) return *train.steps;
  const double samples = train.epochs.value_or(1) * static_cast<double>(job.data.train->size());
  // From the cursor, since the steps so far may have had another batch size.
  const int64_t left =
      std::max<int64_t>(0, static_cast<int64_t>(std::ceil(samples)) - job.cursor.samples);
  return job.cursor.step + ceil_div(left, train.global_batch_size);
}

bool owes_validation(const Job& job, int64_t step) {
  if (!job.resuming || job.folder.path().empty() || !validates_after(job, step)) return false;
  return job.world.root_confirms([&] { return lacks_validation(metrics_path(job), step); });
}

ExitCode train(Job& job) {
  if (job.resuming && !job.optimizer) return kDone;  // train.steps=0 only tries the load
  open_folder(job);
  const int64_t first_step = job.cursor.step;
  bool reached_end = true;
  in_phase(job, "train", [&] {
    if (!job.optimizer) return;
    const Batching batching = batching_of(job, *job.data.train);
    job.console.info("{} samples of {} tokens; a step takes {}, as {} x {} on each rank",
                     with_commas(job.data.train->size()), job.data.train->seq_len(),
                     batching.global_size, batching.micro_batches, batching.micro_size);
    reached_end = TrainingLoop(job).run();
  });
  write_summary(job, "summary.json");

  if (!reached_end && job.cursor.step == first_step) throw StoppedAtStart{};
  if (!reached_end || job.cursor.step < total_steps(job)) explain_stop(job);
  if (!reached_end) return kStopped;
  if (job.settings.generate.after_training && job.optimizer) {
    job.console.result(job.settings.generate.prompt);
    generate(job);
    job.console.result("\n");
  }
  return kDone;
}

}  // namespace trainer::engine
