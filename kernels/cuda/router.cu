// A router's picks, their sort by expert, and its load-balancing loss.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {
namespace {

struct Least {
  __device__ __forceinline__ int operator()(int a, int b) const { return lesser(a, b); }
};

/// A warp takes a token. Each round finds the best expert that ranks below the last pick.
template <class T>
__global__ void __launch_bounds__(kThreads) pick_experts(Route call) {
  const Routing& routing = call.routing;
  const int64_t token = warp_in_grid();
  if (token >= routing.tokens) return;
  const auto experts = static_cast<int>(routing.experts);
  const T* logits = call.logits.row<T>(token);

  float top = -kInfinity;
  for (int i = lane(); i < experts; i += kWarp) top = fmaxf(top, widen(logits[i]));
  top = across_lanes(top, Greatest{});
  float mass = 0.0F;
  for (int i = lane(); i < experts; i += kWarp) mass += expf(widen(logits[i]) - top);
  mass = across_lanes(mass, Plus{});
  for (int i = lane(); i < experts; i += kWarp)
    routing.probabilities[token * experts + i] = expf(widen(logits[i]) - top) / mass;

  float last_logit = kInfinity;
  int last = -1;
  for (int64_t j = 0; j < routing.top_k; ++j) {
    float best_logit = -kInfinity;
    int best = experts;
    for (int i = lane(); i < experts; i += kWarp) {
      const float logit = fmaxf(widen(logits[i]), -kInfinity);  // NaN ranks last
      const bool is_free = logit < last_logit || (logit == last_logit && i > last);
      if (!is_free || (best < experts && logit <= best_logit)) continue;
      best_logit = logit;
      best = i;
    }
    last_logit = across_lanes(best_logit, Greatest{});
    last = across_lanes(best_logit == last_logit ? best : experts, Least{});
    if (lane() == 0) routing.picks[token * routing.top_k + j] = last;
  }
}

struct ChunkOfPicks {
  int32_t at[kSortChunk];
};

/// Counts each expert's picks in a chunk, into counts[expert][chunk]. Leaves in `rows` how many of
/// them come before each pick.
__global__ void __launch_bounds__(kSortChunk) count_picks(Routing routing, int32_t* counts) {
  auto& chunk = shared<ChunkOfPicks>().at;
  const int64_t pick = thread_in_grid();
  const int32_t own = pick < routing.tokens * routing.top_k ? routing.picks[pick] : -1;
  chunk[thread_in_block()] = own;
  const auto count_of = [&](int64_t expert) { return counts + expert * gridDim.x + blockIdx.x; };
  for (int i = thread_in_block(); i < routing.experts; i += kSortChunk) *count_of(i) = 0;
  __syncthreads();
  if (own < 0) return;
  int32_t before = 0;
  int32_t all = 0;
#pragma unroll 8
  for (int i = 0; i < kSortChunk; ++i) {
    if (i == thread_in_block()) before = all;
    all += chunk[i] == own ? 1 : 0;
  }
  routing.rows[pick] = before;
  if (before == 0) *count_of(own) = all;
}

/// A warp replaces each of a row's values by the sum of those before it, and writes their total.
__global__ void __launch_bounds__(kWarp) scan_rows(int32_t* values, int64_t cols, int32_t* totals) {
  int32_t* row = values + block_in_grid() * cols;
  const int64_t span = ceil_div(cols, kWarp);
  const int64_t first = lane() * span;
  const int64_t end = lesser(first + span, cols);
  int32_t total = 0;
  for (int64_t i = first; i < end; ++i) total += row[i];
  int32_t before = 0;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int32_t other = __shfl_xor_sync(kAllLanes, total, distance);
    if ((lane() & distance) != 0) before += other;
    total += other;
  }
  for (int64_t i = first; i < end; ++i) {
    const int32_t value = row[i];
    row[i] = before;
    before += value;
  }
  if (lane() == 0) totals[block_in_grid()] = total;
}

/// starts[expert][chunk] is how many picks the expert has in earlier chunks.
__global__ void __launch_bounds__(kSortChunk) place_picks(Routing routing, const int32_t* starts) {
  const int64_t pick = thread_in_grid();
  const int64_t token = pick / routing.top_k;
  if (token >= routing.tokens) return;
  const int64_t expert = routing.picks[pick];
  const int32_t row =
      routing.offsets[expert] + starts[expert * gridDim.x + blockIdx.x] + routing.rows[pick];
  routing.rows[pick] = row;
  routing.row_tokens[row] = static_cast<int32_t>(token);
  routing.row_weights[row] =
      routing.probabilities[token * routing.experts + expert] / routing.divisor(token);
}

/// One expert's share of a row of RouterSums.
struct ExpertSums {
  __device__ __forceinline__ void add_tokens(const Routing& routing, int64_t expert, int64_t first,
                                             int64_t end) {
    int count = 0;
    for (int64_t pick = first * routing.top_k; pick < end * routing.top_k; ++pick)
      count += routing.picks[pick] == expert ? 1 : 0;
    picks += count;
    for (int64_t token = first; token < end; ++token)
      probability += routing.probabilities[token * routing.experts + expert];
  }

  double picks, probability;
};

__global__ void __launch_bounds__(kThreads) sum_tiles(Routing routing, ExpertSums* tiles) {
  const int64_t first = thread_in_grid() / routing.experts * kRouterTile;
  if (first + kRouterTile > routing.tokens) return;
  ExpertSums sums{};
  sums.add_tokens(routing, thread_in_grid() % routing.experts, first, first + kRouterTile);
  tiles[thread_in_grid()] = sums;
}

/// A sample is some whole tiles and the tokens at their edges. The load is one more row, over the
/// tokens of all samples.
__global__ void __launch_bounds__(kThreads) sum_samples(RouterSums call, const ExpertSums* tiles) {
  const int64_t experts = call.routing.experts;
  const int64_t sample = thread_in_grid() / experts;
  const int64_t expert = thread_in_grid() % experts;
  const bool is_load = sample == call.samples.count;
  if (sample > call.samples.count || (is_load && !call.load)) return;
  const int64_t first = is_load ? 0 : call.samples.start(sample);
  const int64_t end = call.samples.start(is_load ? sample : sample + 1);
  const int64_t tiled = lesser(round_up(first, kRouterTile), end);
  const int64_t whole_tiles = (end - tiled) / kRouterTile;
  ExpertSums sums{};
  sums.add_tokens(call.routing, expert, first, tiled);
#pragma unroll 8
  for (int64_t i = 0; i < whole_tiles; ++i) {
    const ExpertSums tile = tiles[(tiled / kRouterTile + i) * experts + expert];
    sums.picks += tile.picks;
    sums.probability += tile.probability;
  }
  sums.add_tokens(call.routing, expert, tiled + whole_tiles * kRouterTile, end);
  if (is_load) {
    call.load[expert] += sums.picks;
  } else {
    call.sums[2 * sample * experts + expert] += sums.picks;
    call.sums[(2 * sample + 1) * experts + expert] += sums.probability;
  }
}

/// E / n^2 for a row of RouterSums, or 0 if it has no picks. The whole warp calls this.
__device__ __forceinline__ double balance_factor(const double* sums, int64_t experts,
                                                 int64_t top_k) {
  double picks = 0.0;
  for (int64_t i = lane(); i < experts; i += kWarp) picks += sums[i];
  picks = across_lanes(picks, Plus{});
  return picks == 0.0 ? 0.0 : static_cast<double>(experts * top_k * top_k) / (picks * picks);
}

__global__ void __launch_bounds__(kThreads) add_balance_loss(BalanceLoss call) {
  double loss = 0.0;
  for (int64_t sample = warp_in_block(); sample < call.samples; sample += kWarps) {
    const double* sums = call.sums + 2 * sample * call.experts;
    const double factor = balance_factor(sums, call.experts, call.top_k);
    for (int64_t i = lane(); i < call.experts; i += kWarp)
      loss += factor * sums[i] * sums[call.experts + i];
  }
  loss = across_block(loss, Plus{}, shared<PerWarp<double>>());
  if (thread_in_block() == 0) *call.loss_sum += loss;
}

/// The gradient of the probabilities of each warp's token.
struct ProbabilityGradients {
  float at[kWarps][kMaxExperts];
};

template <class T>
__global__ void __launch_bounds__(kThreads) route_backward(RouteBackward call) {
  const Routing& routing = call.routing;
  const int64_t token = warp_in_grid();
  if (token >= routing.tokens) return;
  const auto experts = static_cast<int>(routing.experts);
  float* grad = shared<ProbabilityGradients>().at[warp_in_block()];

  const int64_t sample = call.sums ? call.samples.sample_of(token) : call.samples.count;
  const double* sums = sample < call.samples.count ? call.sums + 2 * sample * experts : nullptr;
  const double scale = sums ? call.balance_scale * balance_factor(sums, experts, routing.top_k) : 0;
  for (int i = lane(); i < experts; i += kWarp)
    grad[i] = sums ? static_cast<float>(scale * sums[i]) : 0.0F;
  __syncwarp();

  const int32_t* rows = routing.rows + token * routing.top_k;
  float shift = 0.0F;
  for (int j = lane(); routing.renormalize && j < routing.top_k; j += kWarp)
    shift += call.grad_row_weights[rows[j]] * routing.row_weights[rows[j]];
  shift = across_lanes(shift, Plus{});
  for (int j = lane(); j < routing.top_k; j += kWarp) {
    grad[routing.picks[token * routing.top_k + j]] +=
        (call.grad_row_weights[rows[j]] - shift) / routing.divisor(token);
  }
  __syncwarp();

  const float* probabilities = routing.probabilities + token * experts;
  float mean = 0.0F;
  for (int i = lane(); i < experts; i += kWarp) mean += probabilities[i] * grad[i];
  mean = across_lanes(mean, Plus{});
  for (int i = lane(); i < experts; i += kWarp)
    call.grad_logits.row<T>(token)[i] = narrow<T>(probabilities[i] * (grad[i] - mean));
}

}  // namespace

void run(const Route& call, Queue queue) {
  const Routing& routing = call.routing;
  const int64_t chunks = sort_chunks(routing);
  auto* counts = static_cast<int32_t*>(queue.workspace);
  launch(call.logits.dtype == DType::BF16 ? pick_experts<Bf16> : pick_experts<float>,
         {ceil_div(routing.tokens, kWarps)}, queue, call);
  launch(count_picks, {chunks, kSortChunk, sizeof(ChunkOfPicks)}, queue, routing, counts);
  launch(scan_rows, {routing.experts, kWarp}, queue, counts, chunks, routing.offsets);
  launch(scan_rows, {1, kWarp}, queue, routing.offsets, routing.experts,
         routing.offsets + routing.experts);
  launch(place_picks, {chunks, kSortChunk}, queue, routing, counts);
}

void run(const RouteBackward& call, Queue queue) {
  launch(call.grad_logits.dtype == DType::BF16 ? route_backward<Bf16> : route_backward<float>,
         {ceil_div(call.routing.tokens, kWarps), kThreads, sizeof(ProbabilityGradients)}, queue,
         call);
}

void run(const RouterSums& call, Queue queue) {
  if (call.samples.count == 0) return;
  const int64_t experts = call.routing.experts;
  auto* tiles = static_cast<ExpertSums*>(queue.workspace);
  launch(sum_tiles, {ceil_div(call.routing.tokens / kRouterTile * experts, kThreads)}, queue,
         call.routing, tiles);
  launch(sum_samples, {ceil_div((call.samples.count + 1) * experts, kThreads)}, queue, call, tiles);
}

void run(const BalanceLoss& call, Queue queue) {
  launch(add_balance_loss, {1, kThreads, sizeof(PerWarp<double>)}, queue, call);
}

}  // namespace trainer::kernels::cuda
