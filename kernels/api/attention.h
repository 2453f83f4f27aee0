#pragma once

// The kernels of attention. The rules in kernels.h hold for them.

#include "kernels/api/matrix.h"
#include "kernels/api/random.h"

namespace trainer::kernels {

/// Row p of the F32 `table` is cos(a) | sin(a), with a[i] = float(p) * frequencies[i] in fp32.
struct RopeTable {
  const float* frequencies;
  Matrix table;
};

/// Rotates each head (table.cols wide) of `x` in place, pairing element i with i + width / 2.
/// Row r has position r % seq_len.
struct Rope {
  Matrix x, table;
  int64_t seq_len;
  bool inverse = false;
};

/// Causal attention with grouped queries. Rows are batch * seq_len; q and out are heads * head_dim
/// wide, k and v kv_heads * head_dim. Dropout's position is head * seq_len + query, and its feature
/// is the key.
struct Attention {
  int64_t batch, seq_len, heads, kv_heads, head_dim;
  float scale;
  Matrix q, k, v, out;
  float* log_sum_exp;  ///< Written: [batch][heads][seq_len], of the scaled scores.
  Dropout dropout;
};

struct AttentionBackward {
  Attention forward;
  Matrix grad_out, grad_q, grad_k, grad_v;
};

}  // namespace trainer::kernels
