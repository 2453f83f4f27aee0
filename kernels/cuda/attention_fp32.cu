// Attention in plain fp32 arithmetic, for any type, alignment and head size. Four threads share a
// row of a 32 x 32 tile, a pack each. A head wider than kSlice is split among several launches.

#include "kernels/cuda/attention.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kTile = 32;
constexpr int kLanesPerRow = kTile / kPack;
constexpr int kSliceTiles = 4;
constexpr int kSlice = kSliceTiles * kTile;
// Left to itself, the compiler spills registers to fit more.
[[maybe_unused]] constexpr int kBlocksAtOnce = 2;
constexpr int kAttentionThreads = kTile * kLanesPerRow;

struct Scratch {
  alignas(16) float left[kTile][kTile + 4];  // the padding spreads rows over the banks
  alignas(16) float right[kTile][kTile + 4];
  KeptScores<kTile, kTile> kept;
};

__device__ __forceinline__ int own_row() { return thread_in_block() / kLanesPerRow; }
__device__ __forceinline__ int own_col() { return thread_in_block() % kLanesPerRow * kPack; }

/// This thread's pack of the tile that starts at (top, left); 0 outside the matrix.
__device__ __forceinline__ Pack own_pack(const Matrix& matrix, int top, int left) {
  return top + own_row() < matrix.rows ? load(matrix, top + own_row(), left + own_col()) : Pack{};
}

/// sum += left times right, once every thread has written its part of them. They may be written
/// again when this returns.
__device__ __forceinline__ void multiply_tiles(Pack& sum) {
  const auto& scratch = shared<Scratch>();
  __syncthreads();
#pragma unroll 8
  for (int k = 0; k < kTile; ++k) {
    sum = sum + read_pack(&scratch.right[k][own_col()]) * scratch.left[own_row()][k];
  }
  __syncthreads();
}

/// The dot products of a tile of a's rows with a tile of b's.
__device__ __forceinline__ Pack dot_products(const Matrix& a, int a_top, const Matrix& b,
                                             int b_top) {
  auto& scratch = shared<Scratch>();
  Pack sum{};
  for (int left = 0; left < a.cols; left += kTile) {
    write_pack(&scratch.left[own_row()][own_col()], own_pack(a, a_top, left));
    const Pack turned = own_pack(b, b_top, left);
#pragma unroll
    for (int i = 0; i < kPack; ++i) scratch.right[own_col() + i][own_row()] = turned[i];
    multiply_tiles(sum);
  }
  return sum;
}

/// Up to kSlice columns of a tile of results.
struct Slice {
  /// Adds `weights` times a tile of the matrix's rows.
  __device__ __forceinline__ void add(const Pack& weights, const Matrix& matrix, int top) {
    auto& scratch = shared<Scratch>();
    write_pack(&scratch.left[own_row()][own_col()], weights);
#pragma unroll
    for (int tile = 0; tile < kSliceTiles; ++tile) {
      if (left + tile * kTile >= matrix.cols) continue;
      write_pack(&scratch.right[own_row()][own_col()], own_pack(matrix, top, left + tile * kTile));
      multiply_tiles(sums[tile]);
    }
  }

  __device__ __forceinline__ void scale(float factor) {
#pragma unroll
    for (Pack& sum : sums) sum = sum * factor;
  }

  __device__ __forceinline__ void write(const Matrix& matrix, int top, float factor) const {
    if (top + own_row() >= matrix.rows) return;
#pragma unroll
    for (int tile = 0; tile < kSliceTiles; ++tile) {
      store(matrix, top + own_row(), left + tile * kTile + own_col(), sums[tile] * factor);
    }
  }

  int left;
  Pack sums[kSliceTiles];
};

/// What dropout multiplies this thread's scores by. The barriers in the matmuls that precede and
/// follow a call keep one tile's draw apart from the next.
template <bool RowsAreKeys>
__device__ __forceinline__ Pack dropout_factors(const Attention& call, Head head, int first_query,
                                                int first_key) {
  if (!call.dropout.active()) return pack_of([](int /*i*/) { return 1.0F; });
  auto& kept = shared<Scratch>().kept;
  kept.draw(call, head, first_query, first_key);
  __syncthreads();
  const float scale = call.dropout.kept_scale();
  return pack_of([&](int i) {
    const int col = own_col() + i;
    return (RowsAreKeys ? kept.keeps(col, own_row()) : kept.keeps(own_row(), col)) ? scale : 0.0F;
  });
}

__global__ void __launch_bounds__(kAttentionThreads, kBlocksAtOnce)
    attend(Attention call, Band longest, TileOrder order, int left) {
  const OwnTile own = order.last_first(call);
  if (own.is_empty()) return;
  const Head key_head = own.head.key_head(call).with_past(call);
  const Band band = band_of(longest, own.head, key_head);
  const Matrix q = own.head.in(call.q, call);
  const Matrix k = key_head.in(call.k, call);
  const Matrix v = key_head.in(call.v, call);
  const int query = own.first + own_row();

  Slice out{left, {}};
  float peak = kBelowAnyScore;
  float mass = 0.0F;
  const Streamed keys = Streamed::keys(band, own.first, kTile, kTile);
  for (int first_key = keys.first; first_key < keys.end; first_key += kTile) {
    const Pack dots = dot_products(q, own.first, k, first_key);
    const Pack scores = pack_of([&](int i) {
      return band.has(query, first_key + own_col() + i) ? dots[i] * call.scale : -kInfinity;
    });
    const float raised =
        fmaxf(peak, across_lanes<kLanesPerRow>(fold(scores, Greatest{}), Greatest{}));
    const Pack weights = pack_of([&](int i) { return fast_exp(scores[i] - raised); });
    const float fade = fast_exp(peak - raised);
    peak = raised;
    mass = mass * fade + total(weights);
    out.scale(fade);
    out.add(weights * dropout_factors<false>(call, own.head, own.first, first_key), v, first_key);
  }
  mass = across_lanes<kLanesPerRow>(mass, Plus{});
  out.write(own.head.in(call.out, call), own.first, 1.0F / mass);
  if (own_col() == 0 && query < band.queries) {
    call.log_sum_exp[own.head.first_query(call) + query] = peak + logf(mass);
  }
}

__global__ void __launch_bounds__(kAttentionThreads, kBlocksAtOnce)
    query_gradients(AttentionBackward backward, Band longest, TileOrder order,
                    const float* corrections, int left) {
  const Attention& call = backward.forward;
  const OwnTile own = order.last_first(call);
  if (own.is_empty()) return;
  const Head key_head = own.head.key_head(call);
  const Band band = band_of(longest, own.head, key_head);
  const Matrix q = own.head.in(call.q, call);
  const Matrix grad_out = own.head.in(backward.grad_out, call);
  const Matrix k = key_head.in(call.k, call);
  const Matrix v = key_head.in(call.v, call);
  const int query = own.first + own_row();
  const int64_t entry = own.head.first_query(call) + lesser(query, band.queries - 1);
  const float log_sum_exp = call.log_sum_exp[entry];
  const float correction = corrections[entry];

  Slice grad_q{left, {}};
  const Streamed keys = Streamed::keys(band, own.first, kTile, kTile);
  for (int first_key = keys.first; first_key < keys.end; first_key += kTile) {
    const Pack dots = dot_products(q, own.first, k, first_key);
    const Pack pulls = dot_products(grad_out, own.first, v, first_key);
    const Pack factors = dropout_factors<false>(call, own.head, own.first, first_key);
    const Pack grad_scores = pack_of([&](int i) {
      if (!band.has(query, first_key + own_col() + i)) return 0.0F;
      return fast_exp(dots[i] * call.scale - log_sum_exp) * (pulls[i] * factors[i] - correction);
    });
    grad_q.add(grad_scores, k, first_key);
  }
  grad_q.write(own.head.in(backward.grad_q, call), own.first, call.scale);
}

__global__ void __launch_bounds__(kAttentionThreads, kBlocksAtOnce)
    key_gradients(AttentionBackward backward, Band longest, TileOrder order,
                  const float* corrections, int left) {
  const Attention& call = backward.forward;
  const OwnTile own = order.first_first(call);
  if (own.is_empty()) return;
  const Band band = band_of(longest, own.head, own.head);
  const Matrix k = own.head.in(call.k, call);
  const Matrix v = own.head.in(call.v, call);
  const int key = own.first + own_row();
  const auto group = static_cast<int>(call.heads / call.kv_heads);

  Slice grad_k{left, {}};
  Slice grad_v{left, {}};
  const Streamed queries = Streamed::queries(band, own.first, kTile, kTile);
  for (int member = 0; member < group; ++member) {
    const Head head{own.head.sequence, own.head.index * group + member};
    const Matrix q = head.in(call.q, call);
    const Matrix grad_out = head.in(backward.grad_out, call);
    const Matrix all_log_sums = as_row(call.log_sum_exp + head.first_query(call), band.queries);
    const Matrix all_corrections = as_row(corrections + head.first_query(call), band.queries);
    for (int first_query = queries.first; first_query < queries.end; first_query += kTile) {
      const int query = first_query + own_col();
      const Pack dots = dot_products(k, own.first, q, first_query);
      const Pack pulls = dot_products(v, own.first, grad_out, first_query);
      const Pack factors = dropout_factors<true>(call, head, first_query, own.first);
      const Pack log_sums = load(all_log_sums, 0, query);
      const Pack correction = load(all_corrections, 0, query);
      const Pack weights = pack_of([&](int i) {
        return band.has(query + i, key) ? fast_exp(dots[i] * call.scale - log_sums[i]) : 0.0F;
      });
      grad_v.add(weights * factors, grad_out, first_query);
      grad_k.add(weights * (pulls * factors + correction * -1.0F), q, first_query);
    }
  }
  grad_k.write(own.head.in(backward.grad_k, call), own.first, call.scale);
  grad_v.write(own.head.in(backward.grad_v, call), own.first, 1.0F);
}

Grid grid_of(const TileOrder& order) {
  return {order.blocks(), kAttentionThreads, sizeof(Scratch)};
}

}  // namespace

void attend_in_fp32(const Attention& call, Queue queue) {
  const TileOrder queries(call, call.heads, kTile);
  for (int left = 0; left < call.head_dim; left += kSlice) {
    launch(attend, grid_of(queries), queue, call, call.band(), queries, left);
  }
}

void attend_in_fp32(const AttentionBackward& call, const float* corrections, Queue queue) {
  const Attention& forward = call.forward;
  const TileOrder queries(forward, forward.heads, kTile);
  const TileOrder keys(forward, forward.kv_heads, kTile);
  for (int left = 0; left < forward.head_dim; left += kSlice) {
    launch(query_gradients, grid_of(queries), queue, call, forward.band(), queries, corrections,
           left);
    launch(key_gradients, grid_of(keys), queue, call, forward.band(), keys, corrections, left);
  }
}

}  // namespace trainer::kernels::cuda
