#include "kernels/cpu/thread_pool.h"

#include <csignal>

#include <unistd.h>

#include "tests/support/support.h"

namespace trainer::kernels::cpu {
namespace {

/// Runs two parts that can only end side by side, and returns the worker's thread.
pthread_t meet_worker(ThreadPool& pool) {
  std::atomic<pthread_t> worker{};
  pool.run(2, [&](int part) {
    if (part == 1) worker = pthread_self();
    while (!worker) std::this_thread::yield();
  });
  return worker;
}

TEST_CASE("each part runs once, and has ended when the kernel has") {
  ThreadPool pool(4);
  std::vector<int> runs(4);
  for (int round = 0; round < 400; ++round)
    pool.run(1 + round % 4, [&](int part) { ++runs[part]; });
  CHECK(runs == std::vector{400, 300, 200, 100});
}

TEST_CASE("a worker that has gone to sleep is woken") {
  ThreadPool pool(2);
  const pthread_t worker = meet_worker(pool);
  usleep(30'000);
  CHECK(meet_worker(pool) == worker);
}

TEST_CASE("a kernel does not wait for a worker that gets no core") {
  static std::atomic<bool> is_held;
  static std::atomic<bool> may_go;
  ThreadPool pool(2);
  const pthread_t worker = meet_worker(pool);
  usleep(30'000);  // so that it holds no lock
  std::signal(SIGUSR2, [](int) {
    for (is_held = true; !may_go;) usleep(100);
  });
  REQUIRE(pthread_kill(worker, SIGUSR2) == 0);
  while (!is_held) std::this_thread::yield();
  std::vector<pthread_t> ran_on(2);
  pool.run(2, [&](int part) { ran_on[part] = pthread_self(); });
  may_go = true;
  CHECK(ran_on == std::vector(2, pthread_self()));
}

}  // namespace
}  // namespace trainer::kernels::cpu
