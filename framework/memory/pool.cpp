#include "framework/memory/pool.h"

#include <algorithm>

#include <fmt/format.h>

#include "framework/base/format.h"

namespace trainer {

std::byte* Pool::allocate(int64_t bytes, Use use) {
  if (bytes == 0) return nullptr;
  const BlockKind kind{round_up(bytes, kernels::kAlignment), use, in_backward_};
  std::byte* block = arena_.allocate(kind);
  if (!block) {
    throw OutOfMemory(
        fmt::format("out of {} memory: {} more was needed for {}, with {} in use ({}){}",
                    space_ == kernels::Space::Device ? "device" : "host", format_bytes(bytes),
                    kUseLabels.at(static_cast<size_t>(use)), format_bytes(live_bytes_),
                    to_string(usage_), remedy_));
  }
  if (events_) events_->push_back({block, kind, true});
  usage_[use] += bytes;
  live_bytes_ += bytes;
  if (live_bytes_ > peak_bytes_) {
    peak_bytes_ = live_bytes_;
    peak_usage_ = usage_;
  }
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, arena_.reserved_bytes());
  return block;
}

void Pool::free(std::byte* block, int64_t bytes, Use use) noexcept {
  if (bytes == 0) return;
  usage_[use] -= bytes;
  live_bytes_ -= bytes;
  const BlockKind kind{round_up(bytes, kernels::kAlignment), use};
  if (events_) events_->push_back({block, kind, false});
  arena_.free(block, kind.length);
}

void Pool::reset_peak() {
  peak_bytes_ = live_bytes_;
  peak_usage_ = usage_;
  peak_reserved_bytes_ = arena_.reserved_bytes();
}

}  // namespace trainer
