#include "framework/engine/trainer.h"

#include <array>
#include <cmath>

#include "framework/comm/stop_request.h"
#include "framework/engine/evaluate.h"
#include "framework/engine/step.h"
#include "framework/telemetry/metrics.h"

namespace trainer::engine {
namespace {

using Ending = Outcome::Ending;
using State = telemetry::Status::State;

bool validates_after(const Resolved& spec, int64_t step) {
  const int64_t period = spec.settings.train.eval_every;
  return spec.data.validation &&
         (step == 0 || step == spec.total_steps || (period > 0 && step % period == 0));
}

std::filesystem::path metrics_path(const Runtime& runtime) {
  return runtime.folder.path() / runs::kMetricsName;
}

class Trainer {
 public:
  Trainer(const Runtime& runtime, const Origin& origin, const Resolved& spec, ShardedModel& model,
          Scalars run, std::span<telemetry::Callback* const> callbacks)
      : runtime_(runtime),
        origin_(origin),
        spec_(spec),
        model_(model),
        callbacks_(callbacks),
        stepper_(runtime, spec, model, origin.cursor),
        saves_(runtime, spec.settings.checkpoint, model, std::move(run), stepper_.cursor(),
               origin.resuming) {
    runtime.world.agree([&] {
      if (!runtime.world.is_root()) return;
      // A job that starts at step 0 validates it again.
      metrics_.emplace(metrics_path(runtime), origin.cursor.step > 0 ? origin.cursor.step : -1,
                       origin.unlogged_metrics, saves_.retention());
    });
  }

  Outcome run() {
    saves_.prepare(spec_.last_step());
    try {
      const Ending ending = take_steps();
      return {ending, stepper_.cursor(), saves_.times(), has_prepared_};
    } catch (const std::exception& error) {
      if (runtime_.world.all_throw(error)) keep_what_is_sound();
      throw;
    }
  }

 private:
  /// What depends on a clock, a signal or one rank's disk, and so must be agreed between ranks.
  struct Votes {
    bool signalled, out_of_time, save_is_due, saved;
  };

  Ending take_steps() {
    save();  // of a branch, which has no checkpoint of its own yet
    if (const std::optional<Ending> interrupted = compute_reference()) return *interrupted;
    bool validated = !owes_validation(runtime_, origin_, spec_) || validate();
    Votes votes = vote();
    while (stepper_.cursor().step < spec_.last_step() && !votes.signalled && !votes.out_of_time) {
      take_step();
      const int64_t step = stepper_.cursor().step;
      validated = !validates_after(spec_, step) || validate();
      votes = vote();
      if (votes.saved) saves_.finish();
      if (votes.save_is_due || saves_.is_scheduled(step)) {
        report(State::Running);
        save();
        votes = vote();  // it may have taken long
      }
    }
    save();
    saves_.finish();
    vote();  // on whether the log is complete
    const bool finished = stepper_.cursor().step >= spec_.total_steps && validated;
    report(finished ? State::Finished : State::Stopped);
    if (finished) runtime_.folder.note_finished();
    if (stepper_.cursor().step < spec_.last_step() || !validated)
      return votes.signalled ? Ending::Signalled : Ending::OutOfTime;
    if (!votes.signalled) saves_.finish_views();
    return Ending::Reached;
  }

  /// If the job has to stop first, it saves what it has computed, and says why it stopped.
  std::optional<Ending> compute_reference() {
    Votes votes{};
    const auto must_stop = [&] {
      votes = vote();
      // Each job computes some, or a short time limit would never get anywhere.
      return std::exchange(has_prepared_, true) && (votes.signalled || votes.out_of_time);
    };
    const bool done =
        complete_reference(runtime_, spec_, model_, stepper_.cursor().step, must_stop);
    if (has_prepared_) saves_.mark_unsaved();
    if (done) return std::nullopt;
    save();
    saves_.finish();
    report(State::Stopped);
    return votes.signalled ? Ending::Signalled : Ending::OutOfTime;
  }

  /// A failure must not cost the steps that came before it, nor be hidden by a second one.
  void keep_what_is_sound() {
    const auto attempt = [&](const std::function<void()>& work) {
      try {
        work();
      } catch (const std::exception& error) {
        if (!runtime_.world.all_throw(error)) throw;
        runtime_.console.warn("{}", error.what());
      }
    };
    attempt([&] { saves_.finish(); });
    if (is_sound_) attempt([&] { saves_.rescue(synced_log()); });
    attempt([&] { report(has_diverged_ ? State::Diverged : State::Failed); });
  }

  /// Throws if the log could not be written, or the folder is lost.
  Votes vote() const {
    // With no step behind it, a job tries one: otherwise a short limit would never get anywhere.
    const double reserve = step_seconds_ == 0 ? 0
                                              : 2 * step_seconds_ + validation_seconds_ +
                                                    2 * saves_.expected_seconds();
    const std::exception_ptr log_failure = metrics_ ? metrics_->failure() : nullptr;
    std::array<int64_t, 6> counts{
        comm::stop_requested(),
        comm::seconds_since_process_start() + reserve >= spec_.settings.train.time_limit_seconds(),
        saves_.is_overdue(),
        saves_.has_ended(),
        log_failure != nullptr,
        folder_is_lost_};
    runtime_.world.sum(counts);
    if (counts[5] > 0) runtime_.folder.follow();
    if (counts[4] > 0) {
      runtime_.world.agree([&] {
        if (log_failure) std::rethrow_exception(log_failure);
      });
    }
    return {counts[0] > 0, counts[1] > 0, counts[2] > 0, counts[3] == runtime_.world.size()};
  }

  void take_step() {
    const int64_t step = stepper_.cursor().step + 1;
    const double lr = spec_.settings.optim.lr_at(step, spec_.total_steps);
    stepper_.check_next_batch();
    for (telemetry::Callback* callback : callbacks_) callback->on_step_begin(step);
    const Stopwatch watch;
    is_sound_ = false;
    const StepResult result = stepper_.step(lr);
    const double seconds = watch.seconds();
    if (!std::isfinite(result.loss) || !std::isfinite(result.grad_norm)) {
      diverge(fmt::format("step {} has loss {} and gradient norm {}, so it was not applied", step,
                          std::abs(result.loss), std::abs(result.grad_norm)));  // not "-nan"
    }
    is_sound_ = true;

    step_seconds_ = step_seconds_ == 0 ? seconds : 0.9 * step_seconds_ + 0.1 * seconds;
    const int64_t samples = stepper_.cursor().samples;
    const telemetry::StepMetrics metrics{
        .step = step,
        .loss = result.loss,
        .grad_norm = result.grad_norm,
        .lr = lr,
        .step_time_s = seconds,
        .tokens_per_s = static_cast<double>(result.batch.tokens) / seconds,
        .samples = samples,
        .tflops_per_s = result.flops.total() / seconds / 1e12,
        .mfu = result.flops.seconds_at(runtime_.device.info().peak_flops) / seconds,
        .tokens = result.batch.tokens,
        .target_tokens = result.batch.targets,
        .epoch = static_cast<double>(samples) / static_cast<double>(spec_.data.train->size()),
        .loss_terms = result.loss_terms};
    if (may_log()) metrics_->add(metrics);
    for (telemetry::Callback* callback : callbacks_) callback->on_step_end(metrics);
  }

  /// The open log may by now be that of a job that has taken the folder over.
  bool may_log() {
    folder_is_lost_ = runtime_.folder.is_lost();
    return metrics_ && !folder_is_lost_;
  }

  void report(State state) {
    const telemetry::History none;
    for (telemetry::Callback* callback : callbacks_)
      callback->on_status({state, stepper_.cursor().step, metrics_ ? metrics_->history() : none});
  }

  /// The weights are suspect, and a checkpoint of them would stand before the good ones.
  void diverge(const std::string& symptom) {
    is_sound_ = false;
    has_diverged_ = true;
    runtime_.world.agree([&] {
      throw std::runtime_error(symptom +
                               " and the checkpoints are as they were; lower optim.lr, or look at "
                               "the data and the weights");
    });
  }

  /// False if a stop request interrupted it. The next job then makes it up.
  bool validate() {
    saves_.finish();  // or the host's peak would depend on the disk's speed
    const Stopwatch watch;
    const std::optional<telemetry::Evaluation> result = evaluate(runtime_, spec_, model_);
    if (!result) return false;
    if (!std::isfinite(result->loss)) {
      diverge(fmt::format("step {} has validation loss {}, so it was not saved",
                          stepper_.cursor().step, result->loss));
    }
    validation_seconds_ = watch.seconds();
    if (may_log())
      metrics_->add_validation(stepper_.cursor().step, result->loss, result->tokens,
                               result->scores);
    for (telemetry::Callback* callback : callbacks_)
      callback->on_validation(stepper_.cursor().step, *result);
    return true;
  }

  /// So that no checkpoint is ahead of the log. Returns the lines that the log did not take.
  std::string synced_log() {
    if (!metrics_) return {};
    metrics_->sync();
    return metrics_->unlogged();
  }

  void save() { saves_.save(synced_log()); }

  const Runtime& runtime_;
  const Origin& origin_;
  const Resolved& spec_;
  ShardedModel& model_;
  std::span<telemetry::Callback* const> callbacks_;
  Stepper stepper_;
  Checkpointing saves_;
  std::optional<telemetry::MetricsLog> metrics_;  // on rank 0
  bool is_sound_ = true;  // whether the state is that of a completed, finite step
  bool has_diverged_ = false;
  bool has_prepared_ = false;
  bool folder_is_lost_ = false;
  double step_seconds_ = 0, validation_seconds_ = 0;
};

}  // namespace

Outcome run_training(const Runtime& runtime, const Origin& origin, const Resolved& spec,
                     ShardedModel& model, Scalars run,
                     std::span<telemetry::Callback* const> callbacks) {
  return Trainer(runtime, origin, spec, model, std::move(run), callbacks).run();
}

bool owes_validation(const Runtime& runtime, const Origin& origin, const Resolved& spec) {
  const int64_t step = origin.cursor.step;
  if (runtime.folder.path().empty() || !validates_after(spec, step)) return false;
  if (step == 0) return true;
  return runtime.world.root_confirms(
      [&] { return telemetry::lacks_validation(metrics_path(runtime), step); });
}

}  // namespace trainer::engine
