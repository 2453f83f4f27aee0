// The twin of wgmma. A group's sums change only when the warp waits for it, and its operands in
// shared memory must be the same then as when it started.

#include <deque>
#include <utility>
#include <vector>

#include "tests/cuda/emulator/broken.h"
#include "tests/cuda/emulator/hardware.h"

namespace trainer::kernels::cuda {
namespace {

using emulator::fault;
using emulator::kLanes;
using emulator::record_of;

constexpr int kDepth = 16;

/// A matrix descriptor with the 128-byte swizzle.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start((bits & 0x3FFF) * 16),
        leading((bits >> 16 & 0x3FFF) * 16),
        stride((bits >> 32 & 0x3FFF) * 16) {
    if (bits >> 46 != 1 << 16) fault("only wgmma's 128-byte swizzle is emulated");
  }

  /// `count` x kDepth values from row `first` on, by depth. Transposed, rows run along memory.
  std::vector<uint16_t> read(int first, int count, bool transposed) const {
    std::vector<uint16_t> values(kDepth * count);
    const auto* base = static_cast<const std::byte*>(emulator::shared_memory(0));
    for (int k = 0; k < kDepth; ++k) {
      for (int row = first; row < first + count; ++row) {
        const size_t address =
            start + (transposed ? row / 64 * leading + row % 64 * 2 + k / 8 * stride + k % 8 * 128
                                : row / 8 * stride + row % 8 * 128 + k * 2);
        std::memcpy(&values[k * count + row - first], base + (address ^ (address >> 3 & 0x70)), 2);
      }
    }
    return values;
  }

  size_t start, leading, stride;
};

struct LaneCall {
  float* sum;
  int cols;
  const uint32_t* fragments;
  WgmmaOperand a, b;
  bool add;
};

/// One warp's 16 rows of a wgmma.
class WarpCall {
 public:
  WarpCall(void* const* records, int warp)
      : call_(record_of<LaneCall>(records, 0)), first_row_(warp % 4 * 16), b_(read_b()) {
    a_ = call_.fragments ? std::vector<uint16_t>(16 * kDepth) : read_a();
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto& own = record_of<LaneCall>(records, lane);
      sums_[lane] = own.sum;
      for (int i = 0; own.fragments && i < 8; ++i) {
        const int k = lane % 4 * 2 + i % 2 + i / 4 * 8;
        a_[k * 16 + lane / 4 + i / 2 % 2 * 8] = own.fragments[i / 2] >> (16 * (i % 2));
      }
    }
  }

  void finish() const {
    if (read_b() != b_ || (!call_.fragments && read_a() != a_))
      fault("shared memory changed under a wgmma");
    const int cols = call_.cols;
    std::vector<float> product(16 * cols);
    for (int row = 0; row < 16; ++row) {
      for (int k = 0; k < kDepth; ++k) {
        const float factor = Bf16{a_[k * 16 + row]}.widen();
        for (int col = 0; col < cols; ++col)
          product[row * cols + col] += factor * Bf16{b_[k * cols + col]}.widen();
      }
    }
    if (emulator::is_broken("mma")) product[3 * cols + 5] = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < cols / 2; ++i) {
        const float term =
            product[(lane / 4 + i % 4 / 2 * 8) * cols + i / 4 * 8 + lane % 4 * 2 + i % 2];
        sums_[lane][i] = call_.add ? sums_[lane][i] + term : term;
      }
    }
  }

 private:
  std::vector<uint16_t> read_a() const {
    return Descriptor(call_.a.descriptor).read(first_row_, 16, call_.a.by_depth);
  }
  std::vector<uint16_t> read_b() const {
    return Descriptor(call_.b.descriptor).read(0, call_.cols, call_.b.by_depth);
  }

  LaneCall call_;
  int first_row_;
  std::vector<uint16_t> b_, a_;
  float* sums_[kLanes];
};

struct WarpQueue {
  std::vector<WarpCall> open;
  std::deque<std::vector<WarpCall>> closed;
};

int current_warp() { return static_cast<int>(threadIdx.x) / kLanes; }

WarpQueue& queue() {
  static WarpQueue queues[32];
  return queues[current_warp()];
}

}  // namespace

void start_wgmma(float* sum, int cols, const uint32_t* fragments, WgmmaOperand a, WgmmaOperand b,
                 bool add) {
  if (emulator::settings().capability != 90) fault("this GPU has no wgmma");
  if (emulator::has_unpublished_copies()) fault("wgmma reads copies that no proxy fence followed");
  LaneCall own{sum, cols, fragments, a, b, add};
  emulator::meet_warp(
      [](void* const* records) { queue().open.emplace_back(records, current_warp()); }, &own);
}

void close_wgmma_group() {
  emulator::meet_warp(
      [](void* const* /*records*/) { queue().closed.push_back(std::exchange(queue().open, {})); },
      nullptr);
}

void finish_wgmma_groups(int pending) {
  emulator::meet_warp(
      [](void* const* records) {
        for (; std::ssize(queue().closed) > record_of<int>(records, 0);
             queue().closed.pop_front()) {
          for (const WarpCall& call : queue().closed.front()) call.finish();
        }
      },
      &pending);
}

}  // namespace trainer::kernels::cuda
