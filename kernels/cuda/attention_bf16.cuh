#pragma once

// Attention on tensor cores. Heads are padded with zeros to a width of 64, 128 or 256. Streamed
// tiles have two stages: the next one loads while this one is used. Exponents are in units of
// log 2.
//
// `Cores` does the matmuls, which may run behind the threads:
//   start_dot_products(sums, a, b)   sums = the warp's rows of a, times the transpose of b
//   start_adding(sums, a, b)         sums += a times b
//   finish<Pending>(sums...)         waits for all but the newest `Pending`, and so for `sums`
//   publish_tiles()                  comes between loading a tile and the barrier before its use

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace trainer::kernels::cuda {

struct Tiling {
  int step;            ///< Rows of a streamed tile.
  int blocks_at_once;  ///< On one multiprocessor.
};

template <class Cores>
constexpr int kOwnRows = Cores::kThreads / kWarp* kWarpRows;

template <class Cores>
using OwnRows = SharedTile<kOwnRows<Cores>, Cores::kWidth>;

/// A head's part of q, k, v, out or a gradient.
__device__ __forceinline__ HeadRows rows_of(Head head, const Matrix& matrix,
                                            const Attention& call) {
  return {matrix.row<Bf16>(head.sequence.first_row) + head.index * call.head_dim, matrix.stride,
          head.sequence.length, static_cast<int>(call.head_dim)};
}

/// After this, the stage that was loading is whole, and no warp is still using the other.
template <class Cores>
__device__ __forceinline__ void change_stages() {
  finish_copies();
  Cores::publish_tiles();
  __syncthreads();
}

/// A tile of scores whose rows are the block's own. It sees those for which col - row is in
/// [lowest, highest], up to column `last`.
struct TileMask {
  __device__ __forceinline__ static TileMask of_queries(const Band& band, int query, int key) {
    return {band.lowest + query - key, band.highest + query - key, band.keys - 1 - key};
  }
  __device__ __forceinline__ static TileMask of_keys(const Band& band, int key, int query) {
    return {key - query - band.highest, key - query - band.lowest, band.queries - 1 - query};
  }

  /// Most tiles lie inside the band, and need no test of each score.
  template <int Rows, int Cols>
  __device__ __forceinline__ void apply(WarpRows<Cols>& scores) const {
    if (lesser(highest, last) >= Cols - 1 && lowest + Rows <= 1) return;
    const int shift = scores.row(0) - scores.first_col();
    const int end = last - scores.first_col();
    const int from[2] = {lowest + shift, lowest + shift + 8};
    const int to[2] = {lesser(highest + shift, end), lesser(highest + shift + 8, end)};
    scores.each([&](float& score, int half, int offset) {
      if (offset < from[half] || offset > to[half]) score = -kInfinity;
    });
  }

  int lowest, highest, last;
};

/// The two stages of the keys and values that pass a block of queries.
template <class Cores, int Step>
struct KeyStages {
  __device__ __forceinline__ void start(int turn, const Attention& call, OwnTile own, Head head,
                                        int first_key) {
    k[turn].template start_loading<Cores::kThreads>(rows_of(head, call.k, call), first_key);
    v[turn].template start_loading<Cores::kThreads>(rows_of(head, call.v, call), first_key);
    kept[turn].draw(call, own.head, own.first, first_key);
  }

  __device__ __forceinline__ void drop(int turn, WarpRows<Step>& values,
                                       const Dropout& dropout) const {
    if (!dropout.active()) return;
    const float scale = dropout.kept_scale();
    values.each([&](float& value, int half, int offset) {
      const uint32_t bits = kept[turn].words[values.row(half)][offset / 32] >> values.first_col();
      value *= (bits >> offset % 32 & 1U) != 0 ? scale : 0.0F;
    });
  }

  SharedTile<Step, Cores::kWidth> k[2], v[2];
  KeptScores<kOwnRows<Cores>, Step> kept[2];
};

template <class Cores>
struct ForwardScratch {
  OwnRows<Cores> q;
  KeyStages<Cores, Cores::kForward.step> stages;
};

template <class Cores>
__global__ void __launch_bounds__(Cores::kThreads, Cores::kForward.blocks_at_once)
    attend(Attention call, Band longest, TileOrder order) {
  constexpr int kStep = Cores::kForward.step;
  auto& [q, stages] = shared<ForwardScratch<Cores>>();
  const OwnTile own = order.last_first(call);
  if (own.is_empty()) return;
  const Head key_head = own.head.key_head(call).with_past(call);
  const Band band = band_of(longest, own.head, key_head);
  q.template start_loading<Cores::kThreads>(rows_of(own.head, call.q, call), own.first);
  const Streamed keys = Streamed::keys(band, own.first, kOwnRows<Cores>, kStep);
  stages.start(0, call, own, key_head, keys.first);

  const float scale = call.scale * kLog2E;
  WarpRows<Cores::kWidth> out{};
  float peak[2] = {kBelowAnyScore, kBelowAnyScore};
  float mass[2] = {};
  for (int first_key = keys.first, turn = 0; first_key < keys.end; first_key += kStep, turn ^= 1) {
    change_stages<Cores>();
    WarpRows<kStep> weights;
    Cores::start_dot_products(weights, q, stages.k[turn]);
    if (first_key + kStep < keys.end)
      stages.start(turn ^ 1, call, own, key_head, first_key + kStep);
    Cores::template finish<0>(weights);
    TileMask::of_queries(band, own.first, first_key).apply<kOwnRows<Cores>>(weights);

    float top[2] = {-kInfinity, -kInfinity};
    weights.each([&](float score, int half, int /*key*/) { top[half] = fmaxf(top[half], score); });
    float fade[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float raised = fmaxf(peak[half], across_lanes<4>(top[half], Greatest{}) * scale);
      fade[half] = fast_exp2(peak[half] - raised);
      peak[half] = raised;
      mass[half] *= fade[half];
    }
    weights.each([&](float& value, int half, int /*key*/) {
      value = fast_exp2(value * scale - peak[half]);
      mass[half] += value;
    });
    out.each([&](float& value, int half, int /*col*/) { value *= fade[half]; });
    stages.drop(turn, weights, call.dropout);
    Cores::start_adding(out, weights.rounded(), stages.v[turn]);
    Cores::template finish<0>(out);
  }

  float share[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    mass[half] = across_lanes<4>(mass[half], Plus{});
    share[half] = 1.0F / mass[half];
    const int query = own.first + out.row(half);
    if (lane() % 4 == 0 && query < band.queries) {
      call.log_sum_exp[own.head.first_query(call) + query] = peak[half] / kLog2E + logf(mass[half]);
    }
  }
  out.each([&](float& value, int half, int /*col*/) { value *= share[half]; });
  out.write(rows_of(own.head, call.out, call), own.first, q);
}

template <class Cores>
struct QueryScratch {
  OwnRows<Cores> q, grad_out;
  KeyStages<Cores, Cores::kQueries.step> stages;
};

template <class Cores>
__global__ void __launch_bounds__(Cores::kThreads, Cores::kQueries.blocks_at_once)
    query_gradients(AttentionBackward backward, Band longest, TileOrder order,
                    const float* corrections) {
  constexpr int kStep = Cores::kQueries.step;
  const Attention& call = backward.forward;
  auto& [q, grad_out, stages] = shared<QueryScratch<Cores>>();
  const OwnTile own = order.last_first(call);
  if (own.is_empty()) return;
  const Head key_head = own.head.key_head(call);
  const Band band = band_of(longest, own.head, key_head);
  q.template start_loading<Cores::kThreads>(rows_of(own.head, call.q, call), own.first);
  grad_out.template start_loading<Cores::kThreads>(rows_of(own.head, backward.grad_out, call),
                                                   own.first);
  const Streamed keys = Streamed::keys(band, own.first, kOwnRows<Cores>, kStep);
  stages.start(0, call, own, key_head, keys.first);

  const float scale = call.scale * kLog2E;
  WarpRows<Cores::kWidth> grad_q{};
  float log_sum[2];
  float correction[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = lesser(own.first + grad_q.row(half), band.queries - 1);
    log_sum[half] = call.log_sum_exp[own.head.first_query(call) + query] * kLog2E;
    correction[half] = corrections[own.head.first_query(call) + query];
  }

  for (int first_key = keys.first, turn = 0; first_key < keys.end; first_key += kStep, turn ^= 1) {
    change_stages<Cores>();
    WarpRows<kStep> weights;
    WarpRows<kStep> grads;
    Cores::start_dot_products(weights, q, stages.k[turn]);
    Cores::start_dot_products(grads, grad_out, stages.v[turn]);
    if (first_key + kStep < keys.end)
      stages.start(turn ^ 1, call, own, key_head, first_key + kStep);
    Cores::template finish<1>(weights);
    TileMask::of_queries(band, own.first, first_key).apply<kOwnRows<Cores>>(weights);
    weights.each([&](float& value, int half, int /*key*/) {
      value = fast_exp2(value * scale - log_sum[half]);
    });
    Cores::template finish<0>(grads);
    stages.drop(turn, grads, call.dropout);
    grads.each_with(weights, [&](float& grad, float weight, int half, int /*key*/) {
      grad = weight * (grad - correction[half]);
    });
    Cores::start_adding(grad_q, grads.rounded(), stages.k[turn]);
    Cores::template finish<0>(grad_q);
  }
  grad_q.each([&](float& value, int /*half*/, int /*col*/) { value *= call.scale; });
  grad_q.write(rows_of(own.head, backward.grad_q, call), own.first, q);
}

/// The two stages of the queries that pass a block of keys.
template <class Cores, int Step>
struct QueryStages {
  __device__ __forceinline__ void start(int turn, const AttentionBackward& backward,
                                        const float* corrections, OwnTile queries) {
    const Attention& call = backward.forward;
    const Head head = queries.head;
    q[turn].template start_loading<Cores::kThreads>(rows_of(head, call.q, call), queries.first);
    grad_out[turn].template start_loading<Cores::kThreads>(rows_of(head, backward.grad_out, call),
                                                           queries.first);
    const int row = unhoisted_thread();
    if (row >= Step) return;
    const bool present = queries.first + row < head.sequence.length;
    const int64_t entry = present ? head.first_query(call) + queries.first + row : 0;
    start_copy<4>(&log_sum[turn][row], call.log_sum_exp + entry, present);
    start_copy<4>(&correction[turn][row], corrections + entry, present);
  }

  __device__ __forceinline__ void drop(int turn, WarpRows<Step>& values,
                                       const Dropout& dropout) const {
    if (!dropout.active()) return;
    const unsigned thread = unhoisted_thread();
    const unsigned key = thread / kWarp * kWarpRows + thread % kWarp / 4;
    const auto* words = kept[turn].words + thread % 4 * 2;
    const float scale = dropout.kept_scale();
    values.each([&](float& value, int half, int offset) {
      value *= (words[offset][key / 32] >> key % 32 >> 8 * half & 1U) != 0 ? scale : 0.0F;
    });
  }

  SharedTile<Step, Cores::kWidth> q[2], grad_out[2];
  KeptScores<Step, kOwnRows<Cores>> kept[2];
  alignas(8) float log_sum[2][Step];
  alignas(8) float correction[2][Step];
};

template <class Cores>
struct KeyScratch {
  OwnRows<Cores> k, v;
  QueryStages<Cores, Cores::kKeys.step> stages;
};

/// Here the rows of the scores are keys. A block serves `group` query heads in turn, and the heads
/// of grad_k and grad_v are one for each such group. It makes either or both of them.
template <class Cores, bool OfK, bool OfV>
__global__ void __launch_bounds__(Cores::kThreads, Cores::kKeys.blocks_at_once)
    key_gradients(AttentionBackward backward, Band longest, TileOrder order,
                  const float* corrections, int group) {
  constexpr int kStep = Cores::kKeys.step;
  const Attention& call = backward.forward;
  auto& [k, v, stages] = shared<KeyScratch<Cores>>();
  const OwnTile own = order.first_first(call);
  if (own.is_empty()) return;
  const Band band = band_of(longest, own.head, own.head);
  const int end_head = (own.head.index + 1) * group;
  const Streamed queries = Streamed::queries(band, own.first, kOwnRows<Cores>, kStep);
  OwnTile next{{own.head.sequence, own.head.index * group}, queries.first};
  const Head key_head = next.head.key_head(call);
  k.template start_loading<Cores::kThreads>(rows_of(key_head, call.k, call), own.first);
  if constexpr (OfK)
    v.template start_loading<Cores::kThreads>(rows_of(key_head, call.v, call), own.first);
  stages.start(0, backward, corrections, next);

  const float scale = call.scale * kLog2E;
  [[maybe_unused]] WarpRows<Cores::kWidth> grad_k{};
  [[maybe_unused]] WarpRows<Cores::kWidth> grad_v{};
  for (int turn = 0; next.head.index != end_head; turn ^= 1) {
    const int first_query = next.first;
    stages.kept[turn].draw(call, next.head, first_query, own.first);
    next.first += kStep;
    if (next.first >= queries.end) next = {{own.head.sequence, next.head.index + 1}, queries.first};
    change_stages<Cores>();
    WarpRows<kStep> weights;
    [[maybe_unused]] WarpRows<kStep> grads;
    Cores::start_dot_products(weights, k, stages.q[turn]);
    if constexpr (OfK) Cores::start_dot_products(grads, v, stages.grad_out[turn]);
    if (next.head.index != end_head) stages.start(turn ^ 1, backward, corrections, next);
    Cores::template finish<(OfK ? 1 : 0)>(weights);
    TileMask::of_keys(band, own.first, first_query).apply<kOwnRows<Cores>>(weights);
    const float* log_sum = stages.log_sum[turn] + weights.first_col();
    weights.each([&](float& value, int /*half*/, int query) {
      value = fast_exp2(value * scale - log_sum[query] * kLog2E);
    });
    [[maybe_unused]] WarpOperand<kStep> score_grads;
    if constexpr (OfK) {
      Cores::template finish<0>(grads);
      const float* correction = stages.correction[turn] + weights.first_col();
      stages.drop(turn, grads, call.dropout);
      grads.each_with(weights, [&](float& grad, float weight, int /*half*/, int query) {
        grad = weight * (grad - correction[query]);
      });
      score_grads = grads.rounded();
    }
    if constexpr (OfV) {
      stages.drop(turn, weights, call.dropout);
      Cores::start_adding(grad_v, weights.rounded(), stages.grad_out[turn]);
    }
    if constexpr (OfK) Cores::start_adding(grad_k, score_grads, stages.q[turn]);
    if constexpr (OfV) Cores::template finish<0>(grad_v);
    if constexpr (OfK) Cores::template finish<0>(grad_k);
  }
  if constexpr (OfK) {
    grad_k.each([&](float& value, int /*half*/, int /*col*/) { value *= call.scale; });
    grad_k.write(rows_of(own.head, backward.grad_k, call), own.first, k);
  }
  if constexpr (OfV) grad_v.write(rows_of(own.head, backward.grad_v, call), own.first, v);
}

template <class Cores, class Scratch, class Kernel, class Call, class... More>
void launch_tiles(Kernel kernel, const Call& call, const Attention& forward, int64_t heads,
                  Queue queue, const More&... more) {
  static_assert(sizeof(Scratch) <= Cores::kMaxSharedBytes);
  const TileOrder order(forward, heads, kOwnRows<Cores>);
  launch(kernel, {order.blocks(), Cores::kThreads, sizeof(Scratch)}, queue, call, forward.band(),
         order, more...);
}

template <template <int> class CoresOfWidth, class Start>
void with_cores_for(int64_t head_dim, Start start) {
  if (head_dim <= 64) return start(CoresOfWidth<64>{});
  if (head_dim <= 128) return start(CoresOfWidth<128>{});
  start(CoresOfWidth<kWidestTensorCoreHead>{});
}

template <template <int> class CoresOfWidth>
void attend_on(const Attention& call, Queue queue) {
  with_cores_for<CoresOfWidth>(call.head_dim, [&]<class Cores>(Cores) {
    launch_tiles<Cores, ForwardScratch<Cores>>(attend<Cores>, call, call, call.heads, queue);
  });
}

template <template <int> class CoresOfWidth>
void attend_on(const AttentionBackward& call, const float* corrections, int splits, Queue queue) {
  const Attention& forward = call.forward;
  const int64_t groups = forward.kv_heads * splits;
  with_cores_for<CoresOfWidth>(forward.head_dim, [&]<class Cores>(Cores) {
    const auto for_keys = [&](auto kernel) {
      launch_tiles<Cores, KeyScratch<Cores>>(kernel, call, forward, groups, queue, corrections,
                                             static_cast<int>(forward.heads / groups));
    };
    // At a width of 256, the sums of both gradients would take all of a thread's registers.
    constexpr bool kTogether = Cores::kWidth <= 128;
    for_keys(key_gradients<Cores, true, kTogether>);
    if constexpr (!kTogether) for_keys(key_gradients<Cores, false, true>);
    launch_tiles<Cores, QueryScratch<Cores>>(query_gradients<Cores>, call, forward, forward.heads,
                                             queue, corrections);
  });
}

}  // namespace trainer::kernels::cuda
