#pragma once

#include "framework/tensor/tensor.h"

namespace trainer::ops {

struct Qkv {
  Matrix q, k, v;
};

struct Heads {
  int64_t query, key_value, width;
  double scale = 0;  ///< Of the attention scores; 0 is 1 / sqrt(width).

  int64_t qkv_features() const { return (query + 2 * key_value) * width; }
  Qkv split(const Tensor& qkv) const {
    const Matrix all = qkv.matrix();
    const int64_t queries = query * width;
    const int64_t keys = key_value * width;
    return {all.col_range(0, queries), all.col_range(queries, keys),
            all.col_range(queries + keys, keys)};
  }
};

}  // namespace trainer::ops
