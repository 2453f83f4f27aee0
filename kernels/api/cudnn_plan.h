#pragma once

// Which attention calls go to cuDNN, and the workspace that is planned for them. Both follow from
// shapes alone, so a plan needs neither a GPU nor cuDNN.

#include <optional>
#include <string_view>

#include "kernels/api/attention.h"

namespace trainer::kernels::cuda {

/// Why cuDNN cannot serve this call; empty if it can.
inline std::string_view cudnn_obstacle(const Attention& call) {
  if (call.q.dtype != DType::BF16) return "cuDNN's attention takes bf16";
  if (call.cu_seqlens) return "cuDNN is not used for packed sequences";
  if (call.dropout.active()) return "cuDNN's dropout masks would differ from the CPU's";
  // Above 128 it depends on the GPU, which a job finds out by trying.
  if (call.head_dim % 8 != 0 || call.head_dim > 256)
    return "cuDNN's heads are multiples of 8, up to 256";
  if (call.past > 0 || call.seq_len < 2 || (!call.causal && call.window > 0))
    return "cuDNN is not used for this attention mask";
  return {};
}

inline bool runs_on_cudnn(const Attention& call) {
  return call.choice.cudnn && cudnn_obstacle(call).empty();
}

/// For cuDNN's own bookkeeping.
constexpr int64_t kCudnnBaseBytes = 1 << 20;

/// cuDNN's deterministic backward pass stores the gradient of every score. To bound that, a call
/// runs as equal slices of this many samples and key-value heads.
struct CudnnSlice {
  static constexpr int64_t kMaxScoreBytes = int64_t{1} << 30;

  /// None if the call is not cuDNN's, or one key-value head is already too much.
  static std::optional<CudnnSlice> of(const Attention& call) {
    if (!runs_on_cudnn(call)) return std::nullopt;
    const int64_t length = round_up(call.seq_len, 128);
    const int64_t group = call.heads / call.kv_heads;
    const int64_t scores = call.choice.deterministic ? 2 * group * length * length : 0;
    if (scores > kMaxScoreBytes) return std::nullopt;
    int64_t kv_heads = call.kv_heads;
    while (call.kv_heads % kv_heads != 0 || kv_heads * scores > kMaxScoreBytes) --kv_heads;
    int64_t batch = kv_heads < call.kv_heads ? 1 : call.batch;
    while (batch > 1 && (call.batch % batch != 0 || batch * kv_heads * scores > kMaxScoreBytes))
      --batch;
    // For each query: dQ in fp32, its head's own dK and dV in bf16, and two row sums.
    const int64_t sums = group * length * (8 * round_up(call.head_dim, 64) + 8);
    return CudnnSlice{batch, kv_heads, batch * kv_heads * (scores + sums) + kCudnnBaseBytes};
  }

  int64_t batch, kv_heads, workspace_bytes;
};

}  // namespace trainer::kernels::cuda
