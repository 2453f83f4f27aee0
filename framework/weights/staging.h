#pragma once

#include <array>
#include <span>

#include "framework/tensor/device.h"

namespace trainer::weights {

inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.data(), static_cast<size_t>(tensor.bytes())};
}

/// Waits for the compute stream when it goes, so that a failure cannot free host memory that a
/// queued copy still uses.
class CopyFence {
 public:
  explicit CopyFence(Device& device) : device_(device) {}
  CopyFence(const CopyFence&) = delete;
  CopyFence& operator=(const CopyFence&) = delete;
  ~CopyFence();

 private:
  Device& device_;
};

/// Two host buffers that take turns, so that the host works on one while the compute stream copies
/// the other. Tensors in host memory bypass them. On a meta device no callback runs.
class Staging {
 public:
  /// Takes at most `bytes` in all, and less if that is more than `largest_transfer` needs.
  Staging(Device& device, int64_t bytes, int64_t largest_transfer);

  Device& device() const { return device_; }
  /// The size of each buffer, which is a whole number of elements of any type.
  int64_t capacity() const { return halves_[0].buffer.bytes(); }
  /// A buffer that no copy is using, valid until the next call.
  std::span<std::byte> borrow(int64_t bytes);

  /// Sets `to`, which fits a buffer, to what `fill` writes. The copy is only queued.
  void upload(const Tensor& to, const std::function<void(std::span<std::byte>)>& fill);
  /// Hands all of `from` to `drain`, in order, a full buffer at a time.
  void download(const Tensor& from, const std::function<void(std::span<const std::byte>)>& drain);
  /// Waits for the queued copies.
  void finish();

 private:
  struct Half {
    Tensor buffer;
    std::unique_ptr<kernels::Event> copied;
  };

  Half& next();
  void settle(Half& half);

  Device& device_;
  std::array<Half, 2> halves_;
  size_t turn_ = 0;
  CopyFence fence_{device_};
};

}  // namespace trainer::weights
