#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace trainer::kernels::cpu {

/// Runs tasks in order on a thread that starts with the first task and sleeps when idle.
class TaskQueue {
 public:
  ~TaskQueue();

  void push(std::function<void()> task);
  int64_t pushed() const { return pushed_; }
  /// Returns when the first `count` tasks have run. Rethrows what a task threw.
  void wait_for(int64_t count);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int64_t pushed_ = 0;
  int64_t finished_ = 0;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace trainer::kernels::cpu
