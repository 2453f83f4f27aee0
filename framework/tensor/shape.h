#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace trainer {

using Shape = std::vector<int64_t>;

int64_t count_of(const Shape& shape);
/// The same shape with another first extent.
Shape with_rows(Shape shape, int64_t rows);
/// As in "[768, 3072]".
std::string to_string(const Shape& shape);

/// A rectangular part of a tensor. Its elements, wherever they are held, are packed row-major.
struct Box {
  Shape offset;
  Shape extent;

  static Box full(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

  int64_t count() const { return count_of(extent); }
  /// `length` of this box's rows, from its `first`.
  Box rows(int64_t first, int64_t length) const;
  /// Empty (count 0) if they do not meet.
  Box intersect(const Box& other) const;

  bool operator==(const Box&) const = default;
};

/// Walks `inner`, which lies within `outer`, as the longest runs that are contiguous in both.
/// Positions are in elements from the start of each box.
void for_each_run(
    const Box& outer, const Box& inner,
    const std::function<void(int64_t in_outer, int64_t in_inner, int64_t count)>& visit);

}  // namespace trainer
