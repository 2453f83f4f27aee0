// Kernels in which each thread makes one pack of the result, with no help from the others.

#include "kernels/cuda/activations.cuh"

namespace trainer::kernels::cuda {
namespace {

/// For calls that read frozen weights, which may be F16.
struct StoredPacks : AnyPacks {
  __device__ __forceinline__ static Pack load(const Matrix& matrix, int64_t row, int64_t col) {
    if (matrix.dtype != DType::F16) return AnyPacks::load(matrix, row, col);
    const Half* from = matrix.row<Half>(row) + col;
    const int count = columns_from(matrix, col);
    return pack_of([&](int i) { return i < count ? widen(from[i]) : 0.0F; });
  }
};

template <class Packs>
__device__ __forceinline__ void apply(const Convert& call, int64_t row, int64_t col) {
  Pack value = Packs::load(call.in, row, col) * call.scale;
  if (call.accumulate) value = value + Packs::load(call.out, row, col);
  Packs::store(call.out, row, col, value);
}

template <class Packs>
__device__ __forceinline__ void apply(const NormScaledAdd& call, int64_t row, int64_t col) {
  if (!(*call.sum_squares < static_cast<double>(kInfinity))) return;
  Pack value = Packs::load(call.in, row, col) * (call.scale * call.factor());
  if (call.residual) value = value + Packs::load(call.residual, row, col) * call.residual_scale;
  Packs::store(call.out, row, col, value);
}

template <class Packs>
__device__ __forceinline__ void apply(const Embedding& call, int64_t row, int64_t col) {
  const int64_t id = call.ids[row] - call.first_id;
  Pack value = call.table.has_row(id) ? Packs::load(call.table, id, col) : Pack{};
  if (call.positions) value = value + Packs::load(call.positions, call.position_of(row), col);
  Packs::store(call.out, row, col, value);
}

template <class Packs>
__device__ __forceinline__ void apply(const DropoutAdd& call, int64_t row, int64_t col) {
  const Pack in = Packs::load(call.in, row, col);
  const Pack residual = call.residual ? Packs::load(call.residual, row, col) : Pack{};
  Packs::store(call.out, row, col, drop(in, call.dropout, row, col) + residual);
}

template <class Packs>
__device__ __forceinline__ void apply(const Multiply& call, int64_t row, int64_t col) {
  Pack factor = load(call.b, row, call.b.cols == 1 ? 0 : col);
  if (call.b.cols == 1) factor = pack_of([&](int /*i*/) { return factor[0]; });
  Packs::store(call.out, row, col, call.a ? Packs::load(call.a, row, col) * factor : factor);
}

/// The `part` of an activation function of one argument.
template <class Part>
__device__ __forceinline__ Pack evaluate(ActivationKind kind, float limit, const Pack& in,
                                         Part part) {
  if (kind == ActivationKind::Clamp)
    return pack_of([&](int i) { return part(clamped(in[i], limit)); });
  if (kind == ActivationKind::GeluTanh)
    return pack_of([&](int i) { return part(gelu_tanh(in[i])); });
  if (kind == ActivationKind::GeluErf) return pack_of([&](int i) { return part(gelu_erf(in[i])); });
  return pack_of([&](int i) { return part(logistic(in[i])); });
}

template <class Packs>
__device__ __forceinline__ void apply(const Activation& call, int64_t row, int64_t col) {
  Pack value;
  if (is_gated(call.kind)) {
    const GateAndUp in = GateAndUp::load<Packs>(call.in, row, col);
    value = call.kind == ActivationKind::SwiGlu ? in.swiglu() : in.geglu();
  } else {
    value = evaluate(call.kind, call.limit, Packs::load(call.in, row, col),
                     [](ValueAndSlope at) { return at.value; });
  }
  Packs::store(call.out, row, col, value);
}

template <class Packs>
__device__ __forceinline__ void apply(const ActivationBackward& call, int64_t row, int64_t col) {
  const Pack grad = Packs::load(call.grad_out, row, col);
  if (is_gated(call.kind)) {
    const GateAndUp in = GateAndUp::load<Packs>(call.in, row, col);
    const GateAndUp grad_in =
        call.kind == ActivationKind::SwiGlu ? in.gradient(grad) : in.geglu_gradient(grad);
    Packs::store(left_half(call.grad_in), row, col, grad_in.gate);
    Packs::store(right_half(call.grad_in), row, col, grad_in.up);
  } else {
    const Pack slope = evaluate(call.kind, call.limit, Packs::load(call.in, row, col),
                                [](ValueAndSlope at) { return at.slope; });
    Packs::store(call.grad_in, row, col, grad * slope);
  }
}

template <class Packs>
__device__ __forceinline__ void apply(const RopeTable& call, int64_t row, int64_t col) {
  const int64_t half = call.table.cols / 2;
  float* table = call.table.row<float>(row);
  for (int64_t i = col; i < lesser(col + kPack, half); ++i) {
    const float angle = static_cast<float>(row) * call.frequencies[i];
    table[i] = call.scale * cosf(angle);
    table[half + i] = call.scale * sinf(angle);
  }
}

/// Rope counts its columns in half heads, each rounded up to whole packs.
TRAINER_SHARED int64_t padded_half(const Rope& call) {
  return (call.table.cols / 2 + kPack - 1) / kPack * kPack;
}

template <class Packs>
__device__ __forceinline__ void apply(const Rope& call, int64_t row, int64_t padded_col) {
  const int64_t col = padded_col % padded_half(call);
  const Matrix head =
      call.x.col_range(padded_col / padded_half(call) * call.head_dim(), call.table.cols);
  const int64_t position = call.position_of(row);
  const Pack first = Packs::load(left_half(head), row, col);
  const Pack second = Packs::load(right_half(head), row, col);
  const Pack cosine = load(left_half(call.table), position, col);
  const Pack sine = load(right_half(call.table), position, col) * (call.inverse ? -1.0F : 1.0F);
  Packs::store(left_half(head), row, col, first * cosine + second * sine * -1.0F);
  Packs::store(right_half(head), row, col, second * cosine + first * sine);
}

template <class Packs, class Call>
__global__ void __launch_bounds__(kThreads)
    apply_to_packs(Call call, int64_t rows, int64_t packs_per_row) {
  const int64_t row = thread_in_grid() / packs_per_row;
  if (row < rows) apply<Packs>(call, row, (thread_in_grid() - row * packs_per_row) * kPack);
}

template <class Packs, class Call>
void cover(const Call& call, int64_t rows, int64_t cols, Queue queue) {
  const int64_t packs_per_row = ceil_div(cols, kPack);
  launch(apply_to_packs<Packs, Call>, {ceil_div(rows * packs_per_row, kThreads)}, queue, call, rows,
         packs_per_row);
}

/// Covers the first of the call's `activations`, in the fastest way that suits them all.
template <class Call>
void cover(const Call& call, std::initializer_list<Matrix> activations, Queue queue) {
  const Matrix& extent = *activations.begin();
  if (WholePacks::suit(activations))
    return cover<WholePacks>(call, extent.rows, extent.cols, queue);
  cover<AnyPacks>(call, extent.rows, extent.cols, queue);
}

}  // namespace

void run(const Zero& call, Queue queue) {
  if (call.bytes == 0) return;
  check(cudaMemsetAsync(call.data, 0, call.bytes, queue.stream), "clear memory");
}

void run(const Convert& call, Queue queue) {
  if (call.out.dtype == DType::F16 || call.out.dtype == DType::I32)
    return copy_elements(call, queue);
  if (call.in.dtype == DType::F16)
    return cover<StoredPacks>(call, call.out.rows, call.out.cols, queue);
  cover(call, {call.out, call.in}, queue);
}

void run(const NormScaledAdd& call, Queue queue) {
  cover(call, {call.out, call.in, call.residual}, queue);
}

void run(const Embedding& call, Queue queue) {
  cover<StoredPacks>(call, call.out.rows, call.out.cols, queue);
}

void run(const DropoutAdd& call, Queue queue) {
  cover(call, {call.out, call.in, call.residual}, queue);
}

void run(const Multiply& call, Queue queue) { cover(call, {call.out, call.a}, queue); }

void run(const Activation& call, Queue queue) { cover(call, {call.out, call.in}, queue); }

void run(const ActivationBackward& call, Queue queue) {
  cover(call, {call.grad_out, call.in, call.grad_in}, queue);
}

void run(const RopeTable& call, Queue queue) {
  cover<AnyPacks>(call, call.table.rows, call.table.cols / 2, queue);
}

void run(const Rope& call, Queue queue) {
  if (call.x.count() == 0) return;
  const int64_t cols = call.x.cols / call.head_dim() * padded_half(call);
  if (call.unrotated % kPack == 0 &&
      WholePacks::suit({call.x, call.x.col_range(0, call.table.cols / 2)})) {
    return cover<WholePacks>(call, call.x.rows, cols, queue);
  }
  cover<AnyPacks>(call, call.x.rows, cols, queue);
}

}  // namespace trainer::kernels::cuda
