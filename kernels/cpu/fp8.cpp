#include <cstring>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

constexpr int64_t kSide = 64;  // of the square blocks in which bytes are transposed

using Bytes = uint8_t __attribute__((vector_size(16)));

/// Four perfect shuffles transpose 16 x 16 bytes.
void transpose_square(const uint8_t* from, int64_t from_row, uint8_t* to, int64_t to_row) {
  Bytes rows[16];
  for (int r = 0; r < 16; ++r) std::memcpy(&rows[r], from + r * from_row, sizeof(Bytes));
  for (int round = 0; round < 4; ++round) {
    Bytes next[16];
    for (int r = 0; r < 8; ++r) {
      next[2 * r] = __builtin_shufflevector(rows[r], rows[r + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20,
                                            5, 21, 6, 22, 7, 23);
      next[2 * r + 1] = __builtin_shufflevector(rows[r], rows[r + 8], 8, 24, 9, 25, 10, 26, 11, 27,
                                                12, 28, 13, 29, 14, 30, 15, 31);
    }
    for (int r = 0; r < 16; ++r) rows[r] = next[r];
  }
  for (int r = 0; r < 16; ++r) std::memcpy(to + r * to_row, &rows[r], sizeof(Bytes));
}

void transpose_bytes(const Matrix& from, const Matrix& to) {
  const int64_t whole_rows = from.rows / 16 * 16;
  const int64_t whole_cols = from.cols / 16 * 16;
  for (int64_t c = 0; c < whole_cols; c += 16) {
    for (int64_t r = 0; r < whole_rows; r += 16) {
      transpose_square(from.row<uint8_t>(r) + c, from.stride, to.row<uint8_t>(c) + r, to.stride);
    }
  }
  for (int64_t r = 0; r < from.rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_cols : 0; c < from.cols; ++c) {
      to.row<uint8_t>(c)[r] = from.row<uint8_t>(r)[c];
    }
  }
}

/// Casts up to kSide rows from `first`, and returns their amax if the call wants it.
template <class T, class Narrow>
float cast_band(const Fp8Cast& call, const Matrix& whole, float scale, int64_t first) {
  constexpr int64_t kWidth = 4 * kSide;
  Narrow spare[kSide * kWidth];
  const int64_t rows = std::min(kSide, whole.rows - first);
  float amax = 0.0F;
  for (int64_t col = 0; col < whole.cols; col += kWidth) {
    const int64_t cols = std::min(kWidth, whole.cols - col);
    const Matrix block = call.out ? call.out.block(first, col, rows, cols)
                                  : Matrix{spare, call.transposed.dtype, rows, cols, kWidth};
    for (int64_t r = 0; r < rows; ++r) {
      const T* in = whole.row<T>(first + r) + col;
      Narrow* out = block.row<Narrow>(r);
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i) out[i].bits = Narrow::from(widen(in[i]) * scale).bits;
      if (call.amax) amax = row_amax(in, cols, amax);
    }
    if (call.transposed) transpose_bytes(block, call.transposed.block(col, first, cols, rows));
  }
  return amax;
}

Matrix stored(const CastInput& in, const Team& team) {
  if (in.fused == CastInput::Fused::Nothing) return in.matrix;
  const Matrix values{team.workspace, in.matrix.dtype, in.rows(), in.cols(), in.cols()};
  if (in.fused == CastInput::Fused::Norm) {
    apply_norm(in.norm, in.matrix, values, team);
  } else if (in.fused == CastInput::Fused::SwiGlu) {
    run(Activation{ActivationKind::SwiGlu, in.matrix, values}, team);
  } else {
    run(ActivationBackward{ActivationKind::SwiGlu, in.matrix, in.grad_out, values}, team);
  }
  return values;
}

void merge(float* amax, const std::vector<float>& parts) {
  *amax = std::max(*amax, *std::max_element(parts.begin(), parts.end()));
}

}  // namespace

void run(const Amax& call, const Team& team) {
  const Matrix whole = stored(call.in, team);
  std::vector<float> parts(team.threads);
  with_activation_type(whole.dtype, [&]<class T>(T) {
    for_ranges(team, whole.rows, whole.cols, [&](Range rows) {
      float amax = 0.0F;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        amax = row_amax(whole.row<T>(row), whole.cols, amax);
      }
      parts[rows.part] = amax;
    });
  });
  merge(call.amax, parts);
}

void run(const Fp8Cast& call, const Team& team) {
  const Matrix whole = stored(call.in, team);
  const float scale = call.scale ? *call.scale : fp8_scale(*call.present_amax, call.limit, 1.0F);
  *call.inverse_scale = 1.0F / scale;
  std::vector<float> parts(team.threads);
  const auto cast = [&]<class T, class Narrow>(T, Narrow) {
    for_ranges(team, ceil_div(whole.rows, kSide), kSide * whole.cols, [&](Range bands) {
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        parts[bands.part] =
            std::max(parts[bands.part], cast_band<T, Narrow>(call, whole, scale, band * kSide));
      }
    });
  };
  with_activation_type(whole.dtype, [&](auto type) {
    const DType format = call.out ? call.out.dtype : call.transposed.dtype;
    format == DType::E4M3 ? cast(type, E4m3{}) : cast(type, E5m2{});
  });
  if (call.amax) merge(call.amax, parts);
  const int64_t padding = call.transposed.cols - whole.rows;
  for (int64_t row = 0; padding > 0 && row < call.transposed.rows; ++row) {
    std::fill_n(call.transposed.row<uint8_t>(row) + whole.rows, padding, 0);
  }
}

void run(const Fp8Transpose& call, const Team& team) {
  for_ranges(team, ceil_div(call.in.rows, kSide), kSide * call.in.cols, [&](Range bands) {
    for (int64_t first = bands.begin * kSide; first < bands.end * kSide; first += kSide) {
      const int64_t rows = std::min(kSide, call.in.rows - first);
      transpose_bytes(call.in.row_range(first, rows), call.out.col_range(first, rows));
    }
  });
}

void run(const Fp8Update& call, const Team& team) {
  const int64_t length = call.history.cols;
  for_rows(team, call.history, [&](int64_t slot) {
    if (call.amax[slot] == 0.0F) return;
    float* history = call.history.row<float>(slot);
    std::copy_backward(history, history + length - 1, history + length);
    history[0] = call.amax[slot];
    call.amax[slot] = 0.0F;
    const float amax = row_amax(history, call.most_recent ? 1 : length, 0.0F);
    call.scale[slot] = fp8_scale(amax, call.limit[slot], call.scale[slot]);
  });
}

}  // namespace trainer::kernels::cpu
