#pragma once

#include <memory>

#include "framework/memory/pool.h"
#include "framework/tensor/shape.h"

namespace trainer {

/// A shared handle to contiguous, uninitialised elements from a pool, which must outlive it.
/// A default one has no storage and tests false.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Pool& pool, DType dtype, Shape shape, Use use = Use::Other);

  explicit operator bool() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t count() const { return count_of(shape_); }
  int64_t bytes() const { return count() * size_of(dtype_); }
  kernels::Space space() const;
  /// The elements of the storage that it is a view of.
  int64_t storage_count() const;
  /// No other tensor sees this storage, so an op may overwrite it.
  bool is_sole_owner() const { return storage_.use_count() == 1; }

  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  /// The last axis as columns and all others as rows; absent if there is no storage.
  Matrix matrix() const;

  /// A view of `shape` that starts `first` elements in.
  Tensor view(int64_t first, Shape shape) const;
  /// A view of a range of the first axis.
  Tensor rows(int64_t first, int64_t length) const;

 private:
  struct Storage;

  std::shared_ptr<Storage> storage_;
  std::byte* data_ = nullptr;
  DType dtype_ = DType::F32;
  Shape shape_;
};

}  // namespace trainer
