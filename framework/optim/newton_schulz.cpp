#include "framework/optim/newton_schulz.h"

#include <algorithm>

namespace trainer::optim {
namespace {

constexpr int kIterations = 5;
constexpr float kLinear = 3.4445F;
constexpr float kCubic = -4.7750F;
constexpr float kQuintic = 2.0315F;
constexpr float kSmallestNorm = 1e-7F;

/// The Frobenius norm bounds the singular values, which the iteration needs to be at most 1.
void normalize(Device& device, const Tensor& x) {
  const Tensor squares = device.zeros(DType::F64, {1});
  const kernels::FloatArray array{x.data(), x.count(), x.dtype()};
  device.launch(kernels::SumSquares{{&array, 1}, squares.data<double>()});
  device.launch(kernels::NormScaledAdd{.in = x.matrix(),
                                       .out = x.matrix(),
                                       .sum_squares = squares.data<double>(),
                                       .target_norm = 1,
                                       .max_factor = 1 / kSmallestNorm});
}

}  // namespace

// X becomes kLinear X + (kCubic A + kQuintic A A) X, where A = X X^T. For a tall X the same is done
// from the right with A = X^T X, which is smaller. Each sum is made in F32 and rounded once.
void orthogonalize(Device& device, const Tensor& x) {
  using kernels::Convert;
  using kernels::Matmul;
  normalize(device, x);
  const Matrix matrix = x.matrix();
  const bool tall = matrix.rows > matrix.cols;
  const int64_t side = std::min(matrix.rows, matrix.cols);
  const Tensor square = device.empty(DType::BF16, {side, side});
  const Tensor wide = device.empty(DType::F32, x.shape());
  const Matrix gram = square.matrix();
  const Matrix gram_sum = wide.view(0, square.shape()).matrix();
  const Matrix sum = wide.matrix();
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    device.launch(
        Matmul{.a = matrix, .b = matrix, .out = gram, .transpose_a = tall, .transpose_b = !tall});
    device.launch(Convert{.in = gram, .out = gram_sum, .scale = kCubic / kQuintic});
    device.launch(Matmul{.a = gram, .b = gram, .out = gram_sum, .accumulate = true});
    device.launch(Convert{.in = gram_sum, .out = gram, .scale = kQuintic});
    device.launch(Convert{.in = matrix, .out = sum, .scale = kLinear});
    device.launch(Matmul{
        .a = tall ? matrix : gram, .b = tall ? gram : matrix, .out = sum, .accumulate = true});
    device.launch(Convert{sum, matrix});
  }
}

}  // namespace trainer::optim
