#include "kernels/api/flops.h"

#include <algorithm>

namespace trainer::kernels {
namespace {

/// How many keys a query of a sequence of `rows` sees on average.
double mean_keys(const Attention& call, int64_t rows) {
  if (rows == 0) return 0;
  const auto length = static_cast<double>(rows);
  const double reach =
      call.window > 0 ? std::min(length, static_cast<double>(call.window)) : length;
  const double on_each_side = reach - reach * reach / (2 * length);
  return static_cast<double>(call.past) + (call.causal ? 1 : 2) * on_each_side;
}

double attention_flops(const Attention& call) {
  const std::span<const int32_t> starts = call.host_cu_seqlens;
  if (starts.empty())
    return 4 * static_cast<double>(call.out.count()) * mean_keys(call, call.seq_len);
  double flops = 0;
  for (size_t next = 1; next < starts.size(); ++next) {
    const int64_t rows = starts[next] - starts[next - 1];
    flops += 4 * static_cast<double>(rows * call.out.cols) * mean_keys(call, rows);
  }
  return flops;
}

}  // namespace

void Flops::add(const Kernel& kernel) {
  const auto of = [this](DType dtype) -> double& {
    return is_fp8(dtype) ? fp8 : dtype == DType::BF16 ? bf16 : fp32;
  };
  if (const auto* matmul = std::get_if<Matmul>(&kernel)) {
    of(matmul->a.dtype) +=
        2.0 * static_cast<double>(matmul->out.count()) * static_cast<double>(matmul->inner());
  } else if (const auto* grouped = std::get_if<GroupedMatmul>(&kernel)) {
    of(grouped->a.dtype) +=
        2.0 * static_cast<double>(grouped->a.count()) * static_cast<double>(grouped->out.cols);
  } else if (const auto* forward = std::get_if<Attention>(&kernel)) {
    of(forward->q.dtype) += attention_flops(*forward);
  } else if (const auto* backward = std::get_if<AttentionBackward>(&kernel)) {
    of(backward->forward.q.dtype) += 2 * attention_flops(backward->forward);
  }
}

double Flops::seconds_at(const Flops& rates) const {
  double seconds = 0;
  for (const auto type : {&Flops::fp32, &Flops::bf16, &Flops::fp8}) {
    if (this->*type == 0) continue;
    if (rates.*type == 0) return 0;
    seconds += this->*type / rates.*type;
  }
  return seconds;
}

}  // namespace trainer::kernels
