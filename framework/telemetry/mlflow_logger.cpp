#include "framework/telemetry/mlflow_logger.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "framework/base/log.h"
#include "framework/base/stopwatch.h"

namespace trainer::telemetry {
namespace {

using State = Status::State;
using Seconds = std::chrono::duration<double>;

constexpr double kPeriodSeconds = 2, kMaxBackoffSeconds = 60;
constexpr double kCancelSeconds = 2;  // a call notices within one, unless the resolver hangs
constexpr int kAttemptsAtEnd = 3;
constexpr double kSecondsBetweenAttemptsAtEnd = 0.2;

void say(logging::Level level, const std::string& text) {
  logging::record(level, text);
  logging::show(level, text);
}

const char* status_for(State state) {
  if (state == State::Running) return "RUNNING";
  if (state == State::Finished) return "FINISHED";
  return state == State::Stopped ? "KILLED" : "FAILED";
}

}  // namespace

class MlflowLogger::Sender {
 public:
  Sender(MlflowSettings settings, MlflowJob job)
      : url_(settings.server.url), settings_(std::move(settings)), job_(std::move(job)) {}

  /// The thread's body.
  void run() {
    int attempts_left = kAttemptsAtEnd;
    for (double pause = kPeriodSeconds; !control_.is_cancelled;) {
      const State state = state_;
      const bool succeeded = attempt(state);
      if (state == State::Running) {
        pause = succeeded ? kPeriodSeconds : std::min(2 * pause, kMaxBackoffSeconds);
        wait(pause, [&] { return state_ != State::Running; });
        continue;
      }
      is_complete_ = succeeded;
      if (succeeded || --attempts_left == 0) break;
      wait(kSecondsBetweenAttemptsAtEnd, [&] { return control_.is_cancelled.load(); });
    }
    announce([&] { has_returned_ = true; });
  }

  /// Only the first end counts.
  void end(State state) {
    announce([&] {
      if (state_ == State::Running) state_ = state;
    });
  }
  void cancel() {
    announce([&] { control_.is_cancelled = true; });
  }
  /// Whether the thread has finished.
  bool wait_for_return(double seconds) {
    return wait(seconds, [&] { return has_returned_; });
  }
  bool is_cancelled() const { return control_.is_cancelled; }
  int64_t answers() const { return control_.answers; }

  void warn_if_incomplete() {
    if (is_complete_) return;
    const std::lock_guard lock(mutex_);
    say(logging::Level::Warning,
        fmt::format("MLflow at {} lacks some of this run ({}); repeat the command to send the rest",
                    url_, failure_.empty() ? "it answers too slowly" : failure_));
  }

 private:
  void announce(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  bool wait(double seconds, const std::function<bool()>& is_over) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, Seconds(seconds), is_over);
  }

  void send(State state) {
    if (!run_) run_.emplace(MlflowClient(settings_, control_), job_);
    if (!is_connected_) {
      run_->connect();
      if (const std::string page = run_->page(); std::exchange(page_, page) != page)
        say(logging::Level::Info, "MLflow run: " + page);
    }
    // A backlog may outlast the wait at the job's end, which must not leave the run as running.
    std::optional<State> told;
    do {
      if (const State now = state_; std::exchange(told, now) != now)
        run_->set_status(status_for(now));
    } while (run_->send_batch());
    if (state != State::Running) run_->set_status(status_for(state));  // with the final time
  }

  bool attempt(State state) {
    std::string failure;
    try {
      send(state);
    } catch (const nlohmann::json::exception&) {
      failure = "its answer is not MLflow's";  // the exception's message may quote the answer
    } catch (const std::exception& error) {
      failure = error.what();
    }
    is_connected_ = failure.empty();
    const std::lock_guard lock(mutex_);
    const bool was_failing = !std::exchange(failure_, failure).empty();
    if (control_.is_cancelled || state_ != State::Running) return is_connected_;
    if (!is_connected_ && !was_failing) {
      say(logging::Level::Warning,
          fmt::format("MLflow at {} gets no metrics for now ({}); training goes on, and they are "
                      "sent once it takes them",
                      url_, failure));
    }
    if (is_connected_ && was_failing) say(logging::Level::Info, "MLflow is up to date again");
    return is_connected_;
  }

  const std::string url_;
  MlflowClient::Control control_;
  // The thread's own.
  MlflowSettings settings_;
  MlflowJob job_;
  std::optional<MlflowRun> run_;
  std::string page_;
  bool is_connected_ = false;

  std::atomic<State> state_ = State::Running;
  std::atomic<bool> is_complete_ = false;
  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::string failure_;
  bool has_returned_ = false;
};

MlflowLogger::MlflowLogger(MlflowSettings settings, MlflowJob job,
                           std::function<double()> seconds_left)
    : sender_(std::make_shared<Sender>(std::move(settings), std::move(job))),
      seconds_left_(std::move(seconds_left)) {}

void MlflowLogger::start() {
  if (!thread_.joinable()) thread_ = std::thread([sender = sender_] { sender->run(); });
}

void MlflowLogger::on_status(const Status& status) {
  sender_->end(status.state);
  start();
}

void MlflowLogger::catch_up(State state, const std::function<bool()>& is_stopped) {
  sender_->end(state);
  start();
  Stopwatch idle;
  for (int64_t seen = 0; !sender_->wait_for_return(0.1);) {
    if (const int64_t answers = sender_->answers(); std::exchange(seen, answers) != answers)
      idle = {};
    if (is_stopped() ||
        std::min(seconds_left_(), kMaxWaitSeconds - idle.seconds()) < kCancelSeconds)
      return sender_->cancel();
  }
}

MlflowLogger::~MlflowLogger() {
  if (!thread_.joinable()) return;
  sender_->end(State::Failed);
  const double seconds = std::clamp(seconds_left_(), 2 * kCancelSeconds, kMaxWaitSeconds);
  if (!sender_->is_cancelled()) sender_->wait_for_return(seconds - kCancelSeconds);
  sender_->cancel();
  sender_->wait_for_return(kCancelSeconds) ? thread_.join() : thread_.detach();
  sender_->warn_if_incomplete();
}

}  // namespace trainer::telemetry
