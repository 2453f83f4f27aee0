#include "kernels/cpu/backend.h"

#include <vector>

#include <sys/mman.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/task_queue.h"
#include "kernels/cpu/thread_pool.h"

namespace trainer::kernels::cpu {
namespace {

/// Only the communication stream runs behind the caller, so an event is a count of its tasks.
struct CpuEvent final : Event {
  explicit CpuEvent(int64_t count) : tasks(count) {}
  int64_t tasks;
};

class QueuedGroup final : public Collective {
 public:
  /// Without a queue, it runs inline as kernels do.
  QueuedGroup(std::shared_ptr<Collective> group, TaskQueue* queue)
      : group_(std::move(group)), queue_(queue) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }
  Stream stream() const override { return queue_ ? Stream::Communication : Stream::Compute; }
  void all_gather(std::span<const Buffer> buffers) override {
    submit([group = group_, list = keep(buffers)] { group->all_gather(list); });
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    submit([group = group_, list = keep(buffers)] { group->reduce_scatter(list); });
  }
  void all_reduce(std::span<const Buffer> buffers, Reduction reduction) override {
    submit(
        [group = group_, list = keep(buffers), reduction] { group->all_reduce(list, reduction); });
  }

  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    submit([=, group = group_] { group->exchange(peer, outgoing, incoming); });
  }
  void all_to_all(std::span<const Message> outgoing, std::span<const Message> incoming) override {
    submit([group = group_, out = keep(outgoing), in = keep(incoming)] {
      group->all_to_all(out, in);
    });
  }

 private:
  template <class T>
  static std::vector<T> keep(std::span<const T> list) {
    return {list.begin(), list.end()};
  }

  void submit(std::function<void()> task) { queue_ ? queue_->push(std::move(task)) : task(); }

  std::shared_ptr<Collective> group_;
  TaskQueue* queue_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, InstructionSet isa)
      : info_{.target = {DeviceKind::Cpu, threads},
              .name = "cpu",
              // Untouched pages cost nothing, and a large segment fragments less.
              .segment_bytes = 1L << 30},
        isa_(isa),
        pool_(threads) {}

  const DeviceInfo& info() const override { return info_; }

  void* allocate(Space /*space*/, int64_t bytes) override {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
    madvise(data, bytes, MADV_HUGEPAGE);     // only a hint
    return data;
  }
  void release(Space /*space*/, void* data, int64_t bytes) noexcept override {
    munmap(data, bytes);
  }

  void launch(const Kernel& kernel, void* workspace) override {
    const Team team{info_.target.threads, isa_, static_cast<float*>(workspace), pool_};
    std::visit([&](const auto& call) { run(call, team); }, kernel);
  }
  void copy(void* to, const void* from, int64_t bytes, Direction /*direction*/,
            Stream stream) override {
    if (stream == Stream::Communication) communication_.wait_for(communication_.pushed());
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  std::unique_ptr<Event> record(Stream stream) override {
    return std::make_unique<CpuEvent>(stream == Stream::Communication ? communication_.pushed()
                                                                      : 0);
  }
  void wait(Stream stream, const Event& event) override {
    if (stream != Stream::Communication) synchronize(event);
  }
  void synchronize(const Event& event) override {
    communication_.wait_for(static_cast<const CpuEvent&>(event).tasks);
  }

  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                      Stream stream) override {
    return std::make_unique<QueuedGroup>(std::move(host_group),
                                         stream == Stream::Compute ? nullptr : &communication_);
  }

 private:
  DeviceInfo info_;
  InstructionSet isa_;
  ThreadPool pool_;
  TaskQueue communication_;
};

}  // namespace

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    return InstructionSet::Avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::Avx2;
#endif
  return InstructionSet::Baseline;
}

std::unique_ptr<Backend> make_backend(int threads, InstructionSet isa) {
  return std::make_unique<CpuBackend>(threads, isa);
}

}  // namespace trainer::kernels::cpu
