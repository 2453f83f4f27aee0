#include "framework/selftest/cudnn_check.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "framework/selftest/operands.h"

namespace trainer::selftest {
namespace {

using namespace kernels;

/// Rows that are looked up in a small seeded table, which spares the host from making them all.
Tensor seeded_rows(Operands& operands, int64_t rows, int64_t cols) {
  constexpr int64_t kDistinct = 61;
  Tensor tensor = operands.device.empty(DType::BF16, {rows, cols});
  operands.device.launch(Embedding{operands.ids(rows, kDistinct),
                                   operands.input(DType::BF16, kDistinct, cols),
                                   {},
                                   tensor.matrix()});
  return tensor;
}

/// Sequences from a single row up to the longest, so few that the last of cuDNN's stay empty.
std::vector<int32_t> uneven_bounds(const Attention& call) {
  const auto longest = static_cast<int32_t>(call.limits.seq_len);
  const auto rows = static_cast<int32_t>(call.limits.rows);
  std::vector<int32_t> bounds{0};
  for (const int32_t length : {1, longest / 5 + 1, longest / 2 + 1, longest, longest}) {
    if (bounds.back() < rows) bounds.push_back(std::min(bounds.back() + length, rows));
  }
  return bounds;
}

/// q, k and v side by side, as ops::attention has them.
std::array<Matrix, 3> split(const Tensor& qkv, const Attention& call) {
  const Matrix all = qkv.matrix();
  return {all.col_range(0, call.q.cols), all.col_range(call.q.cols, call.k.cols),
          all.col_range(call.q.cols + call.k.cols, call.v.cols)};
}

/// The output, and the gradients of q, k and v.
struct Results {
  Results(Device& device, Attention call, const Tensor& qkv, const Tensor& grad_out)
      : out(device.zeros(DType::BF16, grad_out.shape())),
        grad(device.zeros(DType::BF16, qkv.shape())) {
    const Tensor log_sum_exp = device.empty(DType::F32, {call.q.rows, call.heads});
    const auto [q, k, v] = split(qkv, call);
    const auto [grad_q, grad_k, grad_v] = split(grad, call);
    call.q = q;
    call.k = k;
    call.v = v;
    call.out = out.matrix();
    call.log_sum_exp = log_sum_exp.data<float>();
    device.launch(call);
    device.launch(AttentionBackward{call, grad_out.matrix(), grad_q, grad_k, grad_v});
    parts = {call.out, grad_q, grad_k, grad_v};
  }

  Tensor out, grad;
  std::array<Matrix, 4> parts;
};

/// The norm of the difference, over that of `expected`.
double relative_error(Device& device, const Matrix& actual, const Matrix& expected) {
  const Tensor wide = device.empty(DType::F32, {expected.rows, expected.cols});
  const Tensor sums = device.zeros(DType::F64, {2});
  const FloatArray values{wide.data<float>(), wide.count()};
  device.launch(Convert{expected, wide.matrix()});
  device.launch(SumSquares{{&values, 1}, sums.data<double>()});
  device.launch(Convert{actual, wide.matrix(), true, -1});
  device.launch(SumSquares{{&values, 1}, sums.data<double>() + 1});
  std::array<double, 2> squares{};
  device.read(squares.data(), sums);
  return std::sqrt(squares[1] / squares[0]);
}

}  // namespace

std::optional<std::string> find_cudnn_fault(Device& device, Attention call) {
  constexpr std::array kNames{"output", "gradient of q", "gradient of k", "gradient of v"};
  constexpr double kTolerance = 0.03;  // bf16 rounding makes about a tenth of this
  try {
    Operands operands(device, 1);
    const std::vector<int32_t> bounds = uneven_bounds(call);
    if (call.cu_seqlens) {
      call.cu_seqlens = operands.integers(bounds);
      call.host_cu_seqlens = bounds;
      call.batch = std::ssize(bounds) - 1;
      call.seq_len = call.limits.seq_len;
      call.q.rows = bounds.back();
    }
    Attention own = call;
    own.choice = {};
    const Tensor qkv = seeded_rows(operands, call.q.rows, call.q.cols + call.k.cols + call.v.cols);
    const Tensor grad_out = seeded_rows(operands, call.q.rows, call.q.cols);
    const Results actual(device, call, qkv, grad_out);
    const Results expected(device, own, qkv, grad_out);
    for (size_t i = 0; i < kNames.size(); ++i) {
      const double error = relative_error(device, actual.parts[i], expected.parts[i]);
      if (!(error <= kTolerance))
        return fmt::format("cuDNN's {} differs from our own kernel's by {:.2g}", kNames[i], error);
    }
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace trainer::selftest
