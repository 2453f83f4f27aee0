#pragma once

#include <cstddef>

#include "kernels/api/dtype.h"

namespace trainer {

/// A row-major view of memory that someone else owns. A default one means "absent".
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  ///< Elements from one row to the next.

  TRAINER_SHARED explicit operator bool() const { return data != nullptr; }
  TRAINER_SHARED int64_t count() const { return rows * cols; }
  TRAINER_SHARED bool has_row(int64_t index) const { return index >= 0 && index < rows; }

  template <class T>
  TRAINER_SHARED T* row(int64_t index) const {
    return static_cast<T*>(data) + index * stride;
  }
  TRAINER_SHARED Matrix block(int64_t first_row, int64_t first_col, int64_t row_count,
                              int64_t col_count) const {
    return {static_cast<char*>(data) + (first_row * stride + first_col) * size_of(dtype), dtype,
            row_count, col_count, stride};
  }
  TRAINER_SHARED Matrix row_range(int64_t first, int64_t length) const {
    return block(first, 0, length, cols);
  }
  TRAINER_SHARED Matrix col_range(int64_t first, int64_t length) const {
    return block(0, first, rows, length);
  }
};

}  // namespace trainer
