#include "kernels/api/audio_math.h"
#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

__device__ __forceinline__ float element(const void* data, DType dtype, int64_t index) {
  return dtype == DType::BF16 ? widen(static_cast<const Bf16*>(data)[index])
                              : static_cast<const float*>(data)[index];
}

__device__ __forceinline__ void apply(const Rearrange& call, int64_t row, int64_t col) {
  const int64_t first = call.start_of(row) + col * call.col_stride;
  const int count = columns_from(call.out, col);
  store(call.out, row, col, pack_of([&](int i) {
          return i < count ? element(call.in, call.in_dtype, first + i * call.col_stride) : 0.0F;
        }));
}

/// A pack of a vector with a value for each column of `matrix`.
__device__ __forceinline__ Pack by_column(const float* values, const Matrix& matrix, int64_t col) {
  return load(as_row(values, matrix.cols), 0, col);
}

template <class Call>
__device__ __forceinline__ Pack gain(const Call& call, int64_t col) {
  return by_column(call.moments + call.in.cols, call.in, col) *
         by_column(call.weight, call.in, col);
}

__device__ __forceinline__ void apply(const ColumnNorm& call, int64_t row, int64_t col) {
  const Pack centred = load(call.in, row, col) + by_column(call.moments, call.in, col) * -1.0F;
  const Pack bias = call.bias ? by_column(call.bias, call.in, col) : Pack{};
  store(call.out, row, col, centred * gain(call, col) + bias);
}

__device__ __forceinline__ void apply(const WeightNormBackward& call, int64_t row, int64_t col) {
  const Pack along = load(call.in, row, col) * by_column(call.moments, call.in, col);
  const Pack across = load(call.grad_out, row, col) + along * -1.0F;
  store(call.grad_in, row, col, load(call.grad_in, row, col) + across * gain(call, col));
}

template <class Call>
__global__ void __launch_bounds__(kThreads) fill_packs(Call call, int64_t rows, int64_t packs) {
  const int64_t row = thread_in_grid() / packs;
  if (row < rows) apply(call, row, (thread_in_grid() - row * packs) * kPack);
}

template <class Call>
void fill(const Call& call, const Matrix& out, Queue queue) {
  const int64_t packs = ceil_div(out.cols, kPack);
  launch(fill_packs<Call>, {ceil_div(out.rows * packs, kThreads)}, queue, call, out.rows, packs);
}

/// A thread sums one column of one strip. The strips interleave.
__global__ void __launch_bounds__(kThreads)
    sum_column_strips(Matrix a, Matrix b, int64_t strips, ColumnSums* parts) {
  const int64_t strip = thread_in_grid() / a.cols;
  const int64_t col = thread_in_grid() % a.cols;
  if (strip >= strips) return;
  ColumnSums sums{};
  for (int64_t row = strip; row < a.rows; row += strips) {
    const double value = element(a.data, a.dtype, row * a.stride + col);
    sums.plain += value;
    sums.product += value * element(b.data, b.dtype, row * b.stride + col);
  }
  parts[thread_in_grid()] = sums;
}

template <class Call>
__global__ void __launch_bounds__(kThreads)
    join_column_strips(Call call, int64_t strips, const ColumnSums* parts) {
  const int64_t col = thread_in_grid();
  if (col >= call.in.cols) return;
  ColumnSums sums{};
  for (int64_t strip = 0; strip < strips; ++strip) {
    sums.plain += parts[strip * call.in.cols + col].plain;
    sums.product += parts[strip * call.in.cols + col].product;
  }
  settle_column(call, col, sums);
}

template <class Call>
void settle_columns(const Call& call, const Matrix& a, const Matrix& b, Queue queue) {
  auto* parts = static_cast<ColumnSums*>(queue.workspace);
  const int64_t strips = strips_of(a);
  launch(sum_column_strips, {ceil_div(strips * a.cols, kThreads)}, queue, a, b, strips, parts);
  launch(join_column_strips<Call>, {ceil_div(a.cols, kThreads)}, queue, call, strips, parts);
}

/// As many clips as travel in one launch's arguments.
struct SomeClips {
  static constexpr int kMax = 32;
  Ctc::Clip at[kMax];
};

/// A block takes a clip, and its threads a frame's states. Blocks are few, so one may have all the
/// registers.
__global__ void __launch_bounds__(kThreads, 1)
    align(Matrix logits, SomeClips clips, int32_t blank, bool make_gradient, float grad_scale,
          double* losses) {
  const CtcLattice lattice(logits, clips.at[block_in_grid()], blank, make_gradient);
  const int64_t frames = lattice.clip.frames;
  for (int64_t frame = thread_in_block(); frame < frames; frame += kThreads)
    lattice.normalize(frame);
  __syncthreads();
  for (int64_t frame = 0; frame < frames; ++frame) {
    for (int64_t state = thread_in_block(); state < lattice.states; state += kThreads)
      lattice.advance(frame, state);
    __syncthreads();
  }
  const double total = lattice.total();
  if (thread_in_block() == 0) losses[block_in_grid()] = -total * lattice.clip.weight;
  if (!make_gradient) return;
  __syncthreads();
  for (int64_t frame = frames - 1; frame >= 0; --frame) {
    for (int64_t state = thread_in_block(); state < lattice.states; state += kThreads)
      lattice.retreat(frame, state, total);
    __syncthreads();
  }
  for (int64_t frame = thread_in_block(); frame < frames; frame += kThreads)
    lattice.write_gradient(frame, grad_scale);
}

}  // namespace

void run(const Rearrange& call, Queue queue) { fill(call, call.out, queue); }

void run(const ColumnNorm& call, Queue queue) {
  settle_columns(call, call.in, call.in, queue);
  fill(call, call.out, queue);
}

void run(const WeightNormBackward& call, Queue queue) {
  settle_columns(call, call.grad_out, call.in, queue);
  fill(call, call.grad_in, queue);
}

void run(const Ctc& call, Queue queue) {
  const int64_t all = std::ssize(call.clips);
  for (int64_t first = 0; first < all; first += SomeClips::kMax) {
    const int64_t count = std::min<int64_t>(SomeClips::kMax, all - first);
    SomeClips clips{};
    std::copy_n(call.clips.begin() + first, count, clips.at);
    launch(align, {count}, queue, call.logits, clips, call.blank, call.make_gradient,
           call.grad_scale, call.losses + first);
  }
  add_terms(call.losses, all, call.loss_sum, queue);
}

}  // namespace trainer::kernels::cuda
