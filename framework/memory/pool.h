#pragma once

#include <map>
#include <stdexcept>
#include <vector>

#include "framework/memory/arena.h"

namespace trainer {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One memory space, and the ledger of what lives in it.
///
/// A step that frees what it took lands on the same addresses the next time, and the backend is
/// asked for nothing more. A freed block may be reused at once by the compute stream: whoever used
/// it on another stream makes the compute stream wait first.
class Pool {
 public:
  Pool(kernels::Backend& backend, kernels::Space space) : space_(space), arena_(backend, space) {}

  std::byte* allocate(int64_t bytes, Use use = Use::Other);
  void free(std::byte* block, int64_t bytes, Use use = Use::Other) noexcept;
  /// Returns unused segments to the backend. No stream may still be using them.
  void trim() { arena_.trim(); }

  /// Notes each block that is allocated or freed from now on. `events` must outlive the pool.
  void record(std::vector<PoolEvent>& events) { events_ = &events; }
  /// Makes the next segment this one, so that a planned run lies in one piece, as its plan did.
  void expect(Placement placement) { arena_.expect(std::move(placement)); }
  /// Tells the blocks of the backward pass from others, for a placement to keep them apart.
  void set_in_backward(bool in_backward) { in_backward_ = in_backward; }
  /// The reserved memory beyond which `allocate` throws, as it does when the backend has no more.
  void set_limit(int64_t reserved_bytes) { arena_.set_limit(reserved_bytes); }
  /// Ends the message of an OutOfMemory.
  void set_remedy(std::string remedy) { remedy_ = std::move(remedy); }

  kernels::Space space() const { return space_; }
  int64_t live_bytes() const { return live_bytes_; }
  int64_t peak_bytes() const { return peak_bytes_; }
  /// As it stood when the peak was first reached.
  const Usage& peak_usage() const { return peak_usage_; }
  /// What it holds of the backend's memory now.
  int64_t reserved_bytes() const { return arena_.reserved_bytes(); }
  /// The peak of the reserved memory, fragmentation and alignment included.
  int64_t peak_reserved_bytes() const { return peak_reserved_bytes_; }
  void reset_peak();
  int64_t backend_allocations() const { return arena_.backend_allocations(); }

 private:
  kernels::Space space_;
  Arena arena_;
  std::vector<PoolEvent>* events_ = nullptr;
  bool in_backward_ = false;
  std::string remedy_;
  Usage usage_, peak_usage_;
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t peak_reserved_bytes_ = 0;
};

}  // namespace trainer
