#pragma once

#include <span>

#include "framework/tensor/shape.h"
#include "framework/weights/source.h"
#include "kernels/api/dtype.h"

namespace trainer::weights {

/// Whether `box` has the axes of `shape` and lies within it.
bool fits(const Box& box, const Shape& shape);

/// Whether two boxes of one tensor have an element in common.
bool meet(const Box& a, const Box& b);

/// Throws a logic_error unless `box` fits `shape` and `out` is just large enough for it.
void check_read(const std::string& name, const Shape& shape, const Box& box, DType dtype,
                std::span<std::byte> out);

std::vector<float> read_floats(Source& source, const std::string& name, const Box& box);

inline std::vector<float> transposed(const std::vector<float>& values, int64_t rows, int64_t cols) {
  std::vector<float> result(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) result[col * rows + row] = values[row * cols + col];
  }
  return result;
}

/// Cuts `box` into smaller boxes of at most `limit` elements that follow each other in its packed
/// order. `first` counts the elements before a chunk.
void for_each_chunk(const Box& box, int64_t limit,
                    const std::function<void(const Box& chunk, int64_t first)>& visit);

}  // namespace trainer::weights
