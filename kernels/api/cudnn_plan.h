#pragma once

// Which attention calls go to cuDNN, and the workspace that is planned for them. Both follow from
// shapes alone, so a plan needs neither a GPU nor cuDNN.

#include <algorithm>
#include <optional>
#include <string_view>

#include "kernels/api/attention.h"

namespace trainer::kernels::cuda {

/// Why cuDNN cannot serve this call; empty if it can.
inline std::string_view cudnn_obstacle(const Attention& call) {
  if (call.q.dtype != DType::BF16) return "cuDNN's attention takes bf16";
  if (call.cu_seqlens && !call.choice.packed)
    return "cuDNN is not used for the packed samples of context parallelism";
  if (call.dropout.active()) return "cuDNN's dropout masks would differ from the CPU's";
  // Above 128 it depends on the GPU, which a job finds out by trying.
  if (call.head_dim % 8 != 0 || call.head_dim > 256)
    return "cuDNN's heads are multiples of 8, up to 256";
  if (call.past > 0 || call.seq_len < 2 || (!call.causal && call.window > 0))
    return "cuDNN is not used for this attention mask";
  return {};
}

/// Whether cuDNN is chosen for calls of this kind. It may still leave one that is packed too
/// finely.
inline bool suits_cudnn(const Attention& call) {
  return call.choice.cudnn && cudnn_obstacle(call).empty();
}

/// For cuDNN's own bookkeeping.
constexpr int64_t kCudnnBaseBytes = 1 << 20;

/// The tensors of a graph.
enum CudnnOperand : uint8_t { kLogSumExp, kQ, kK, kV, kOut, kGradOut, kGradQ, kGradK, kGradV };
constexpr int kCudnnOperands = kGradV + 1;

/// How a packed call reaches cuDNN. The graph has a fixed number of sequences, of which the last
/// are empty. Its workspace is these parts, in order.
struct CudnnPacking {
  explicit CudnnPacking(const Attention& call)
      : sequences(round_up(std::max<int64_t>(call.limits.rows / 256, 1), 32)),
        index_bytes(round_up(4 * sequences + 8 * kCudnnOperands * offsets_stride(), 256)),
        log_sum_exp_bytes(round_up(4 * call.limits.rows * call.heads, 256)),
        key_gradient_bytes(
            call.heads > call.kv_heads ? round_up(4 * call.limits.rows * call.k.cols, 256) : 0),
        // For each row: dQ in fp32 at q's stride, each query head's own dK and dV, and a row sum.
        backward_bytes(
            4 * call.limits.rows *
            (call.q.stride + (key_gradient_bytes > 0 ? 2 * call.q.cols : 0) + call.heads)) {}

  /// Shorter sequences than this holds are left to the native kernels.
  bool holds(const Attention& call) const {
    return call.batch <= sequences && call.seq_len <= call.limits.seq_len &&
           call.q.rows <= call.limits.rows;
  }
  int64_t offsets_stride() const { return sequences + 2; }  // a multiple of 16 bytes
  int64_t forward_workspace() const { return index_bytes + log_sum_exp_bytes + kCudnnBaseBytes; }
  int64_t backward_workspace() const {
    return forward_workspace() + key_gradient_bytes + backward_bytes;
  }

  int64_t sequences;
  int64_t index_bytes;        ///< Each sequence's length, and its offset in each operand.
  int64_t log_sum_exp_bytes;  ///< cuDNN has them as [row][head].
  /// With grouped queries, cuDNN's workspace grows with the stride of dK and dV. So it writes them
  /// compactly, and they are copied out.
  int64_t key_gradient_bytes;
  int64_t backward_bytes;
};

/// cuDNN's deterministic backward pass stores the gradient of every score. To bound that, a call
/// runs as equal slices of this many samples and key-value heads.
struct CudnnSlice {
  static constexpr int64_t kMaxScoreBytes = int64_t{1} << 30;

  /// Of an unpacked call. None if one key-value head is already too much.
  static std::optional<CudnnSlice> of(const Attention& call) {
    const int64_t length = round_up(call.seq_len, 128);
    const int64_t group = call.heads / call.kv_heads;
    const int64_t scores = call.choice.deterministic ? 2 * group * length * length : 0;
    if (scores > kMaxScoreBytes) return std::nullopt;
    int64_t kv_heads = call.kv_heads;
    while (call.kv_heads % kv_heads != 0 || kv_heads * scores > kMaxScoreBytes) --kv_heads;
    int64_t batch = kv_heads < call.kv_heads ? 1 : call.batch;
    while (batch > 1 && (call.batch % batch != 0 || batch * kv_heads * scores > kMaxScoreBytes))
      --batch;
    // For each query: its head's own dK and dV in bf16, and two row sums. Without stored scores, dQ
    // is added up in fp32, and the kernels of GPUs without wgmma keep dK and dV in fp32 too.
    const int64_t per_feature = call.choice.deterministic ? 4 : 12;
    const int64_t sums = group * length * (per_feature * round_up(call.head_dim, 64) + 8);
    return CudnnSlice{batch, kv_heads, batch * kv_heads * (scores + sums) + kCudnnBaseBytes};
  }

  int64_t batch, kv_heads, workspace_bytes;
};

/// The workspace of cuDNN's backward pass for calls of this kind; none if they have the native one.
inline std::optional<int64_t> cudnn_backward_bytes(const Attention& call) {
  if (!suits_cudnn(call)) return std::nullopt;
  if (call.cu_seqlens) {
    // The deterministic pass would store scores as if every sequence were the longest.
    if (call.choice.deterministic) return std::nullopt;
    return CudnnPacking(call).backward_workspace();
  }
  const std::optional<CudnnSlice> slice = CudnnSlice::of(call);
  return slice ? std::optional(slice->workspace_bytes) : std::nullopt;
}

inline bool runs_on_cudnn(const Attention& call) {
  return suits_cudnn(call) && (!call.cu_seqlens || CudnnPacking(call).holds(call));
}

inline bool runs_on_cudnn(const AttentionBackward& call) {
  return runs_on_cudnn(call.forward) && cudnn_backward_bytes(call.forward);
}

}  // namespace trainer::kernels::cuda
