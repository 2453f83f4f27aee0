#include "tests/cuda/emulator/threads.h"

#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <sanitizer/common_interface_defs.h>

#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/streams.h"

namespace trainer::emulator {
namespace {

namespace context = boost::context;

constexpr unsigned kMaxThreads = 1024;
constexpr size_t kDefaultSharedBytes = 48 << 10;

struct Stack {
  const void* bottom = nullptr;
  size_t size = 0;
};

/// Runs `jump`, which leaves for another stack and later returns, with AddressSanitizer told.
template <class Jump>
void visit([[maybe_unused]] Stack other, Jump jump) {
#ifdef __SANITIZE_ADDRESS__
  void* frames = nullptr;
  __sanitizer_start_switch_fiber(&frames, other.bottom, other.size);
  jump();
  __sanitizer_finish_switch_fiber(frames, nullptr, nullptr);
#else
  jump();
#endif
}

/// The stack that a new fiber was entered from.
Stack arrive() {
  Stack origin;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &origin.bottom, &origin.size);
#endif
  return origin;
}

enum class State : uint8_t { Ready, AtWarp, AtBarrier, Done };

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
  int64_t group;
};

/// A fiber that plays the same thread of every block. It never ends, so it is never destroyed.
class Thread {
 public:
  explicit Thread(unsigned index) {
    context::protected_fixedsize_stack stacks(128 << 10);
    const context::stack_context memory = stacks.allocate();
    stack_ = {static_cast<char*>(memory.sp) - memory.size, memory.size};
    // Staggered, or the tops of all the stacks would compete for the same few cache lines.
    const size_t stagger = index % 16 * size_t{256};
    const context::preallocated top(static_cast<char*>(memory.sp) - stagger, memory.size - stagger,
                                    memory);
    other_ = context::fiber(std::allocator_arg, top, stacks, [this](context::fiber&& scheduler) {
      scheduler_stack_ = arrive();
      other_ = std::move(scheduler);
      for (;;) {
        (*body)();
        if (!copies.empty()) fault("a thread ended with copies in flight");
        pause(State::Done);
      }
      return std::move(other_);
    });
  }

  void resume() {
    visit(stack_, [this] { jump(); });
  }
  void pause(State reason) {
    state = reason;
    visit(scheduler_stack_, [this] { jump(); });
  }

  const std::function<void()>* body = nullptr;
  State state = State::Done;
  Exchange exchange = nullptr;
  void* record = nullptr;
  std::vector<Copy> copies;
  int64_t closed_groups = 0;
  bool unpublished = false;

 private:
  void jump() { other_ = std::move(other_).resume(); }

  context::fiber other_;  ///< Whichever of this thread and the scheduler is not running.
  Stack stack_, scheduler_stack_;
};

std::array<Thread*, kMaxThreads> threads;
const GuardedBytes* block_memory = nullptr;
std::map<const void*, size_t> raised_shared_limits;

Thread& current() { return *threads[threadIdx.x]; }

template <class Visit>
void in_order(unsigned count, Visit visit_index) {
  const bool forward = settings().order == Order::Forward;
  for (unsigned i = 0; i < count; ++i) visit_index(forward ? i : count - 1 - i);
}

/// Runs a warp until each lane has ended or reached the block's barrier.
void run_warp(unsigned first) {
  for (;;) {
    int waiting = 0;
    in_order(kLanes, [&](unsigned lane) {
      threadIdx.x = first + lane;
      if (current().state == State::Ready) current().resume();
      waiting += current().state == State::AtWarp ? 1 : 0;
    });
    if (waiting == 0) return;
    std::array<void*, kLanes> records{};
    for (int lane = 0; lane < kLanes; ++lane) {
      Thread& thread = *threads[first + lane];
      if (thread.state != State::AtWarp || thread.exchange != threads[first]->exchange) {
        fault("only some lanes of a warp reached an instruction that needs them all");
      }
      records[lane] = thread.record;
      thread.state = State::Ready;
    }
    threads[first]->exchange(records.data());
  }
}

void run_block(const std::function<void()>& body) {
  fill_with_nan(block_memory->data(), block_memory->size());
  for (unsigned waiting = blockDim.x; waiting > 0;) {
    if (waiting < blockDim.x) fault("only some threads of a block reached a barrier");
    for (unsigned i = 0; i < blockDim.x; ++i) {
      if (!threads[i]) threads[i] = new Thread(i);
      threads[i]->body = &body;
      threads[i]->state = State::Ready;
    }
    in_order(blockDim.x / kLanes, [](unsigned warp) { run_warp(warp * kLanes); });
    waiting = 0;
    for (unsigned i = 0; i < blockDim.x; ++i) waiting += threads[i]->state != State::Done ? 1 : 0;
  }
}

const GuardedBytes& memory_of_size(size_t bytes) {
  static auto* const by_size = new std::map<size_t, GuardedBytes>;
  return by_size->try_emplace(bytes, bytes, 16).first->second;
}

}  // namespace

cudaError_t enqueue_grid(const void* kernel, unsigned blocks, unsigned threads_per_block,
                         size_t shared_bytes, cudaStream_t stream, std::function<void()> body) {
  touch_device();
  if (blocks == 0 || threads_per_block == 0 || threads_per_block > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  if (threads_per_block % kLanes != 0) fault("a block with a partial warp is not emulated");
  if (shared_bytes > raised_shared_limits.try_emplace(kernel, kDefaultSharedBytes).first->second) {
    return cudaErrorInvalidValue;
  }
  enqueue(stream, [=, body = std::move(body)] {
    gridDim = {blocks, 1, 1};
    blockDim = {threads_per_block, 1, 1};
    block_memory = &memory_of_size(shared_bytes);
    in_order(blocks, [&](unsigned block) {
      blockIdx.x = block;
      run_block(body);
    });
    if (!block_memory->margins_are_intact()) fault("a kernel wrote shared memory out of bounds");
  });
  return cudaSuccess;
}

void* shared_memory(size_t bytes) {
  if (bytes > block_memory->size()) fault("a kernel uses more shared memory than it was given");
  return block_memory->data();
}

bool is_shared(const void* first, size_t bytes) { return block_memory->holds(first, bytes); }

void meet_block() { current().pause(State::AtBarrier); }

void meet_warp(Exchange exchange, void* record) {
  current().exchange = exchange;
  current().record = record;
  current().pause(State::AtWarp);
}

void defer_copy(void* to, const void* from, size_t bytes) {
  fill_with_nan(to, bytes);
  current().copies.push_back({to, from, bytes, current().closed_groups});
}

void close_deferred_copies() { ++current().closed_groups; }

void finish_deferred_copies(int pending) {
  constexpr std::array<std::byte, 16> kZeros{};
  std::vector<Copy>& copies = current().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current().closed_groups - pending; ++copy)
    std::memcpy(copy->to, copy->from ? copy->from : kZeros.data(), copy->bytes);
  copies.erase(copies.begin(), copy);
  current().unpublished = true;
}

bool& has_unpublished_copies() { return current().unpublished; }

}  // namespace trainer::emulator

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  using namespace trainer::emulator;
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) fault("this attribute is not emulated");
  if (value < 0 || value > (settings().capability == 90 ? 227 : 99) << 10)
    return cudaErrorInvalidValue;
  raised_shared_limits[func] = value;
  return cudaSuccess;
}
