// What the engine learns of a machine, on made-up ones.

#include <set>

#include "framework/base/cgroups.h"
#include "framework/base/error.h"
#include "framework/base/machine_memory.h"
#include "framework/engine/checkpointing.h"
#include "framework/engine/gpu_choice.h"
#include "tests/support/support.h"

namespace trainer::engine {
namespace {

using testing::check_mentions;
using testing::message_of;
using testing::TempDir;
using Numbers = std::vector<int64_t>;

TEST_CASE("ranks take the GPUs that they see in order, and make way for one that has no choice") {
  CHECK(assign_gpus({{{9, 4, 7}}, {{9, 4, 7}}}) == Numbers{9, 4});
  CHECK(assign_gpus({{{1, 2}}, {{2, 3}}, {{1}}}) == Numbers{2, 3, 1});
  check_mentions(message_of<InputError>([] {
                   assign_gpus({{{1, 2}}, {{3, 4}}, {{1, 2}}, {{2, 1}}});
                 }),
                 {"3 ranks", "2 GPUs"});
}

TEST_CASE("ranks with different host ids share a GPU only if they must") {
  CHECK(assign_gpus({{{1, 2}, "a"}, {{1, 2}, "b"}}) == Numbers{1, 2});
  CHECK(assign_gpus({{{1}, "a"}, {{1}, "b"}}) == Numbers{1, 1});
  CHECK_THROWS_AS(assign_gpus({{{1}, "a"}, {{1}, "b"}, {{1}, "b"}}), InputError);
}

TEST_CASE("a GPU's device file is found by its bus id") {
  const TempDir root;
  root.write("proc/driver/nvidia/gpus/0001:3b:00.0/information",
             "Model: \t\t NVIDIA H100\nBus Location: \t 0001:3b:00.0\nDevice Minor: \t 5\n");
  root.write("dev/nvidia0", "");
  CHECK(!may_open_gpu(0x13B00, root.path()));
  root.write("dev/nvidia5", "");
  CHECK(may_open_gpu(0x13B00, root.path()));
  CHECK(!may_open_gpu(0x3B00, root.path()));
}

Numbers sizes_of(const std::vector<MemoryCap>& caps) {
  Numbers sizes;
  std::set<std::string> ids;
  for (const MemoryCap& cap : caps) {
    sizes.push_back(cap.bytes);
    CHECK(ids.insert(cap.id).second);
  }
  return sizes;
}

TEST_CASE("memory is capped by the machine and by each cgroup above, whatever is in use") {
  const TempDir root;
  CHECK(memory_caps(root.path()).empty());
  root.write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  2 kB\n");
  root.write("proc/self/cgroup", "0::/job/step/task\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.current", "4999\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/step/task/memory.max", "3000\n");
  CHECK(sizes_of(memory_caps(root.path())) == Numbers{1024000, 3000, 5000});

  // Version 1, in a container that has its own group mounted as the root.
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  CHECK(sizes_of(memory_caps(root.path())) == Numbers{1024000, 7000});
}

TEST_CASE("a save is guessed to take minutes when many ranks share a 70B model") {
  constexpr int64_t kBytes = 12 * 70'000'000'000;
  CHECK(guess_save_seconds(kBytes, kBytes) == doctest::Approx(4200));
  CHECK(guess_save_seconds(kBytes / 64, kBytes) == doctest::Approx(168));
}

TEST_CASE("CPU quotas are read from each cgroup above, in either version") {
  const TempDir root;
  const auto quotas = [&] {
    std::vector<double> found;
    for (const Cgroup& group : cgroups("cpu", root.path()))
      found.push_back(cpu_quota(group).value_or(0));
    return found;
  };
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  CHECK(quotas() == std::vector{0.0, 2.5, 0.0});

  root.write("proc/self/cgroup", "5:cpu,cpuacct:/job\n3:cpuset:/other\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "200000\n");
  root.write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "50000\n");
  CHECK(quotas() == std::vector{4.0, 0.0});
}

}  // namespace
}  // namespace trainer::engine
