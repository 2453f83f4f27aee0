// Kernels over many tensors at once. The list travels in the launch's parameters, so that nothing
// is copied to the device and nothing has to outlive the call.

#include "kernels/cuda/fp8_tile.cuh"
#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

template <class Tensor>
TRAINER_SHARED int64_t elements_of(const Tensor& tensor) {
  return tensor.count;
}
/// As if its rows were whole packs.
TRAINER_SHARED int64_t elements_of(const RoundedAdamWTensor& box) {
  return box.rows * round_up(box.cols, kPack);
}

/// A block's share of a tensor.
template <class Tensor>
struct Chunk {
  Tensor tensor;
  int64_t first, end;
};

template <class Tensor>
struct TensorList {
  // A launch's parameters may take 4 KiB.
  static constexpr int kCapacity = sizeof(Tensor) <= 48 ? 64 : sizeof(Tensor) <= 112 ? 32 : 16;

  __device__ __forceinline__ Chunk<Tensor> own_chunk() const {
    int index = 0;
#pragma unroll
    for (int jump = kCapacity / 2; jump > 0; jump /= 2) {
      if (index + jump < size && first_block[index + jump] <= block_in_grid()) index += jump;
    }
    const int64_t first = (block_in_grid() - first_block[index]) * kChunk;
    return {tensors[index], first, lesser(first + kChunk, elements_of(tensors[index]))};
  }

  Tensor tensors[kCapacity];
  int64_t first_block[kCapacity];
  int size;
};

/// Calls `visit(list, blocks)` until every tensor has been in a list.
template <class Tensor, class Visit>
void in_lists(std::span<const Tensor> tensors, Visit visit) {
  TensorList<Tensor> list{};
  int64_t blocks = 0;
  for (const Tensor& tensor : tensors) {
    if (elements_of(tensor) == 0) continue;
    if (list.size == TensorList<Tensor>::kCapacity) {
      visit(list, blocks);
      list.size = 0;
      blocks = 0;
    }
    list.tensors[list.size] = tensor;
    list.first_block[list.size++] = blocks;
    blocks += ceil_div(elements_of(tensor), kChunk);
  }
  visit(list, blocks);
}

constexpr int kBlockWidth = kThreads * kPack;

__device__ __forceinline__ Matrix typed_row(const void* data, DType dtype, int64_t count) {
  return {const_cast<void*>(data), dtype, 1, count, count};
}

__global__ void __launch_bounds__(kThreads)
    square_chunks(const __grid_constant__ TensorList<FloatArray> list, double* sums) {
  const Chunk<FloatArray> chunk = list.own_chunk();
  const Matrix values = typed_row(chunk.tensor.data, chunk.tensor.dtype, chunk.end);
  double sum = 0.0;
  for (int64_t i = chunk.first + thread_in_block() * kPack; i < chunk.end; i += kBlockWidth) {
    const Pack value = load(values, 0, i);
    sum += total(value * value);
  }
  sum = across_block(sum, Plus{}, shared<PerWarp<double>>());
  if (thread_in_block() == 0) sums[block_in_grid()] = sum;
}

/// For launches with no WeightCast, which are built apart to spare them its registers.
struct NoCaster {
  __device__ __forceinline__ explicit NoCaster(const WeightCast& /*cast*/) {}
  __device__ __forceinline__ void store(int64_t /*index*/, int /*count*/, const Pack& /*weights*/) {
  }
  __device__ __forceinline__ void finish() const {}
};

/// A thread's part in a WeightCast, which may be absent.
class Fp8Caster {
 public:
  __device__ __forceinline__ explicit Fp8Caster(const WeightCast& cast)
      : cast_(cast), scale_(cast.out ? *cast.scale : 0.0F) {}

  /// Of the weights from `index` on, `count` are in the tensor and the others are 0.
  __device__ __forceinline__ void store(int64_t index, int count, const Pack& weights) {
    if (!cast_.out) return;
    peak_ = raise_peak(peak_, weights);
    store_codes(&cast_.out[index].bits, count, encode<E4m3>(weights * scale_));
  }
  __device__ __forceinline__ void finish() const {
    if (cast_.out) publish_peak(peak_, cast_.amax, shared<PerWarp<float>>());
  }

 private:
  WeightCast cast_;
  float scale_;
  float peak_ = 0.0F;
};

template <class Caster>
__global__ void __launch_bounds__(kThreads)
    step_chunks(const __grid_constant__ TensorList<AdamWTensor> list, AdamWStep step,
                const double* grad_sum_squares) {
  const double sum_squares = *grad_sum_squares;
  if (!(sum_squares < static_cast<double>(kInfinity))) return;
  const float clip = step.clip_factor(sum_squares);
  const Chunk<AdamWTensor> chunk = list.own_chunk();
  const Matrix grads = typed_row(chunk.tensor.grad, chunk.tensor.grad_dtype, chunk.end);
  const Matrix weights = as_row(chunk.tensor.weight, chunk.end);
  const Matrix means = as_row(chunk.tensor.exp_avg, chunk.end);
  const Matrix variances = as_row(chunk.tensor.exp_avg_sq, chunk.end);
  Caster caster(chunk.tensor.cast);
  for (int64_t i = chunk.first + thread_in_block() * kPack; i < chunk.end; i += kBlockWidth) {
    const Pack grad = load(grads, 0, i) * clip;
    Pack weight = load(weights, 0, i);
    Pack mean = load(means, 0, i);
    Pack variance = load(variances, 0, i);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      step.apply(grad[j], chunk.tensor.weight_decay, weight[j], mean[j], variance[j]);
    }
    store(weights, 0, i, weight);
    store(means, 0, i, mean);
    store(variances, 0, i, variance);
    caster.store(i, columns_from(weights, i), weight);
  }
  caster.finish();
}

template <class Caster>
__global__ void __launch_bounds__(kThreads)
    step_rounded_chunks(const __grid_constant__ TensorList<RoundedAdamWTensor> list, AdamWStep step,
                        const double* grad_sum_squares) {
  const double sum_squares = *grad_sum_squares;
  if (!(sum_squares < static_cast<double>(kInfinity))) return;
  const float clip = step.clip_factor(sum_squares);
  const Chunk<RoundedAdamWTensor> chunk = list.own_chunk();
  const RoundedAdamWTensor& box = chunk.tensor;
  const Matrix grads{const_cast<void*>(box.grad), box.grad_dtype, box.rows, box.cols, box.stride};
  const Matrix weights{box.weight, DType::BF16, box.rows, box.cols, box.stride};
  const Matrix means{box.exp_avg, DType::BF16, box.rows, box.cols, box.stride};
  const Matrix variances{box.exp_avg_sq, DType::BF16, box.rows, box.cols, box.stride};
  const int64_t width = round_up(box.cols, kPack);
  Caster caster(box.cast);
  for (int64_t i = chunk.first + thread_in_block() * kPack; i < chunk.end; i += kBlockWidth) {
    const int64_t row = box.rows == 1 ? 0 : i / width;
    const int64_t col = i - row * width;
    const Pack grad = load(grads, row, col) * clip;
    Pack weight = load(weights, row, col);
    Pack mean = load(means, row, col);
    Pack variance = load(variances, row, col);
#pragma unroll
    for (int j = 0; j < kPack; ++j) {
      step.apply(grad[j], box.weight_decay, weight[j], mean[j], variance[j]);
      box.round(row, col + j, weight[j], mean[j], variance[j]);
    }
    store(weights, row, col, weight);
    store(means, row, col, mean);
    store(variances, row, col, variance);
    caster.store(row * box.stride + col, columns_from(weights, col), weight);
  }
  caster.finish();
}

}  // namespace

void run(const SumSquares& call, Queue queue) {
  auto* sums = static_cast<double*>(queue.workspace);
  int64_t count = 0;
  in_lists(call.arrays, [&](const TensorList<FloatArray>& list, int64_t blocks) {
    launch(square_chunks, {blocks, kThreads, sizeof(PerWarp<double>)}, queue, list, sums + count);
    count += blocks;
  });
  add_terms(sums, count, call.out, queue);
}

void run(const AdamW& call, Queue queue) {
  in_lists(call.tensors, [&](const TensorList<AdamWTensor>& list, int64_t blocks) {
    launch(call.casts ? step_chunks<Fp8Caster> : step_chunks<NoCaster>,
           {blocks, kThreads, sizeof(PerWarp<float>)}, queue, list, call.step,
           call.grad_sum_squares);
  });
  in_lists(call.rounded, [&](const TensorList<RoundedAdamWTensor>& list, int64_t blocks) {
    launch(call.casts ? step_rounded_chunks<Fp8Caster> : step_rounded_chunks<NoCaster>,
           {blocks, kThreads, sizeof(PerWarp<float>)}, queue, list, call.step,
           call.grad_sum_squares);
  });
}

}  // namespace trainer::kernels::cuda
