#include "framework/tensor/tensor.h"

#include <fmt/core.h>

namespace trainer {

struct Tensor::Storage {
  Storage(Pool& owner, int64_t size, Use purpose)
      : pool(owner), bytes(size), use(purpose), block(owner.allocate(size, purpose)) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { pool.free(block, bytes, use); }

  Pool& pool;
  int64_t bytes;
  Use use;
  std::byte* block;
};

Tensor::Tensor(Pool& pool, DType dtype, Shape shape, Use use)
    : dtype_(dtype), shape_(std::move(shape)) {
  storage_ = std::make_shared<Storage>(pool, bytes(), use);
  data_ = storage_->block;
}

kernels::Space Tensor::space() const { return storage_->pool.space(); }

int64_t Tensor::storage_count() const { return storage_->bytes / size_of(dtype_); }

Matrix Tensor::matrix() const {
  if (!storage_) return {};
  const int64_t cols = shape_.empty() ? 1 : shape_.back();
  return {data_, dtype_, cols == 0 ? 0 : count() / cols, cols, cols};
}

Tensor Tensor::view(int64_t first, Shape shape) const {
  if (first < 0 || first + count_of(shape) > count()) {
    throw std::logic_error(fmt::format("a view of {} at element {} does not fit in a tensor of {}",
                                       to_string(shape), first, to_string(shape_)));
  }
  Tensor part;
  part.storage_ = storage_;
  part.data_ = data_ + first * size_of(dtype_);
  part.dtype_ = dtype_;
  part.shape_ = std::move(shape);
  return part;
}

Tensor Tensor::rows(int64_t first, int64_t length) const {
  return view(first * count_of(with_rows(shape_, 1)), with_rows(shape_, length));
}

}  // namespace trainer
