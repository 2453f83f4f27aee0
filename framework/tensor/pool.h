#pragma once

#include <map>
#include <stdexcept>
#include <vector>

#include "kernels/api/backend.h"

namespace trainer {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A coalescing arena over one memory space, and the ledger of what lives in it.
///
/// Blocks go to the first gap that fits, oldest segment first. A step that frees what it took
/// therefore lands on the same addresses the next time, and the backend is asked for nothing more.
/// A freed block may be reused at once by the compute stream: whoever used it on another stream
/// makes the compute stream wait first.
class Pool {
 public:
  Pool(kernels::Backend& backend, kernels::Space space) : backend_(backend), space_(space) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  std::byte* take(int64_t bytes);
  void give_back(std::byte* block, int64_t bytes) noexcept;
  /// Returns unused segments to the backend. No stream may still be using them.
  void trim();

  kernels::Space space() const { return space_; }
  int64_t live_bytes() const { return live_bytes_; }
  int64_t peak_bytes() const { return peak_bytes_; }
  void reset_peak() { peak_bytes_ = live_bytes_; }
  int64_t backend_allocations() const { return backend_allocations_; }

 private:
  struct Segment {
    std::byte* base;
    int64_t bytes;
    std::map<int64_t, int64_t> gaps;  // offset to length

    std::byte* carve(int64_t length);
  };

  Segment& grow(int64_t bytes);

  kernels::Backend& backend_;
  kernels::Space space_;
  std::vector<Segment> segments_;
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t backend_allocations_ = 0;
};

}  // namespace trainer
