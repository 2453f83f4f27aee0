#pragma once

// The kernels of FP8 casts and their scales. The rules in kernels.h hold for them.

#include "kernels/api/matrix.h"
#include "kernels/api/small_float.h"

namespace trainer::kernels {

/// What turns a Norm's input into its output, once the Norm has found the moments.
struct NormFactors {
  const float* moments = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float weight_offset = 0.0F;
};

/// What a cast reads: a matrix, or a function of it that is fused into the cast and never stored.
/// The values are those that Activation, ActivationBackward or Norm would have stored.
struct CastInput {
  enum class Fused : uint8_t { Nothing, SwiGlu, SwiGluBackward, Norm };

  CastInput(const Matrix& matrix, const NormFactors& norm)
      : matrix(matrix), norm(norm), fused(Fused::Norm) {}
  CastInput(const Matrix& matrix, Fused fused = Fused::Nothing, const Matrix& grad_out = {})
      : matrix(matrix), grad_out(grad_out), fused(fused) {}

  TRAINER_SHARED int64_t rows() const { return matrix.rows; }
  TRAINER_SHARED int64_t cols() const {
    return fused == Fused::SwiGlu ? matrix.cols / 2 : matrix.cols;
  }

  Matrix matrix, grad_out;
  NormFactors norm;
  Fused fused;
};

/// *amax = max(*amax, max |in|). NaN is skipped.
struct Amax {
  CastInput in;
  float* amax;
};

/// out = fp8(in * s), where s is *scale or, if that is null, fp8_scale(*present_amax, limit, 1).
struct Fp8Cast {
  CastInput in;
  Matrix out;         ///< Optional.
  Matrix transposed;  ///< Optional. Its columns beyond the rows of `in` are cleared.
  const float* scale = nullptr;
  const float* present_amax = nullptr;
  float limit = 0.0F;
  float* inverse_scale;   ///< Receives 1 / s, also when `in` is empty.
  float* amax = nullptr;  ///< Updated as by Amax, unless null.
};

/// The elements of an FP8 operand that share a scale. Its rows run along the matmul's inner extent.
enum class ScaleBlock : uint8_t { Tensor, Row, Run128, Square128 };

/// Where an operand's scales lie, as cuBLASLt wants them.
struct ScaleLayout {
  static constexpr int64_t kSide = 128;

  TRAINER_SHARED int64_t index(int64_t row, int64_t col) const {
    if (block == ScaleBlock::Run128) return col / kSide * rows + row;
    if (block == ScaleBlock::Square128) return row / kSide * squares_across() + col / kSide;
    return block == ScaleBlock::Row ? row : 0;
  }
  int64_t count() const {
    return block == ScaleBlock::Square128 ? ceil_div(rows, kSide) * squares_across()
                                          : index(rows - 1, cols - 1) + 1;
  }
  TRAINER_SHARED int64_t squares_across() const { return round_up(ceil_div(cols, kSide), 4); }

  ScaleBlock block;
  int64_t rows, cols;
};

/// The greatest power of two that keeps `amax` within E4M3, as in torchao's rowwise recipe.
TRAINER_SHARED float power_of_two_scale(float amax) {
  return float_from_bits(bits_of(448.0F / (amax > 1e-12F ? amax : 1e-12F)) & 0x7F800000U);
}

/// Casts to E4M3 with a power_of_two_scale for each block, and writes the scales' inverses. `in`
/// counts as padded with zeros to multiples of 16, which is the size of the results. A transpose is
/// cast on its own, as its blocks run the other way. Either result may be absent.
struct Fp8BlockCast {
  TRAINER_SHARED int64_t rows() const { return round_up(in.rows, 16); }
  TRAINER_SHARED int64_t cols() const { return round_up(in.cols, 16); }

  ScaleBlock block;
  Matrix in, out, transposed;
  float* inverse_scales;
  float* transposed_inverse_scales;
};

struct Fp8Transpose {
  Matrix in, out;
};

/// One delayed-scaling update for each row of `history` (F32, newest first) whose amax is not 0:
/// the amax enters the history and is cleared, and scale = fp8_scale(a, limit, scale), where a is
/// the history's maximum or its newest entry.
struct Fp8Update {
  Matrix history;
  float* amax;
  float* scale;
  const float* limit;
  bool most_recent = false;
};

}  // namespace trainer::kernels
