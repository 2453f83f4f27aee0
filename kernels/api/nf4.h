#pragma once

// NF4, QLoRA's 4-bit type, with the codes of bitsandbytes. Each block of 64 elements of a flattened
// matrix is scaled by its largest magnitude.

#include "kernels/api/matrix.h"

namespace trainer::kernels {

constexpr int kNf4Block = 64;
constexpr int kNf4Codes = 16;

struct Nf4Levels {
  float at[kNf4Codes];
};

/// The value of each code, before the block's scale.
TRAINER_SHARED constexpr Nf4Levels nf4_levels() {
  return {{-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
           -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
           0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
           0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F}};
}

/// A packed row is a series of groups of columns, each within one block. A group is this many I32
/// words: its block's scale as an F32, and then its codes, two to a byte, high half first.
TRAINER_SHARED constexpr int64_t nf4_words(int64_t group) { return 1 + ceil_div(group, 8); }

/// out[r][c] = the value of column first_col + c of packed row r.
struct Nf4Dequantize {
  Matrix packed, out;
  int64_t group = kNf4Block;  ///< A power of two, up to kNf4Block.
  int64_t first_col = 0;
};

}  // namespace trainer::kernels
