#include "framework/selftest/variants.h"

#include <array>

#include <fmt/core.h>

#include "kernels/api/cost.h"

namespace trainer::selftest {
namespace {

using namespace kernels;

template <class Call>
std::string options_of(const Call& call) {
  if constexpr (requires { call.in.dtype; }) {
    return fmt::format("{} rows of {}", name_of(call.in.dtype), call.in.cols);
  } else {
    return {};
  }
}

std::string options_of(const Convert& call) {
  return fmt::format("{} {} {}", name_of(call.in.dtype), call.accumulate ? "added to" : "to",
                     name_of(call.out.dtype));
}

std::string options_of(ScaleBlock block) {
  constexpr std::array kBlocks{"", ", by rows", ", by runs of 128", ", by squares of 128"};
  return kBlocks.at(static_cast<size_t>(block));
}

std::string options_of(const Matmul& call) {
  return fmt::format("{} x {} {}{} {} {}{}{}{}{}", name_of(call.a.dtype), name_of(call.b.dtype),
                     call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N',
                     call.accumulate ? "added to" : "into", name_of(call.out.dtype),
                     call.bias ? ", with a bias" : "", call.gelu.out ? ", with GELU" : "",
                     call.gelu.in ? ", with GELU's gradient" : "", options_of(call.b_block));
}

std::string options_of(const GroupedMatmul& call) {
  return options_of(Matmul{call.a, call.b, call.out, call.transpose_a, call.transpose_b,
                           call.accumulate}) +
         fmt::format(", {} to {} columns", call.a.cols, call.out.cols);
}

std::string options_of(const Dropout& dropout) {
  if (!dropout.active()) return {};
  return dropout.places ? ", with packed dropout" : ", with dropout";
}

std::string options_of(const DropoutAdd& call) {
  return fmt::format("{}{}", name_of(call.in.dtype), options_of(call.dropout));
}

std::string options_of(const Embedding& call) { return call.position_ids ? "packed" : ""; }

std::string options_of(const Rope& call) {
  if (call.unrotated > 0) return call.positions ? "partial, packed" : "partial";
  return call.positions ? "packed" : "";
}

std::string options_of(ActivationKind kind, const Matrix& in) {
  constexpr std::array kFunctions{"tanh GELU", "GELU", "SwiGLU", "sigmoid", "GeGLU", "clamp"};
  return fmt::format("{} of {} rows of {}", kFunctions.at(static_cast<size_t>(kind)),
                     name_of(in.dtype), in.cols);
}

std::string options_of(const Activation& call) { return options_of(call.kind, call.in); }

std::string options_of(const ActivationBackward& call) { return options_of(call.kind, call.in); }

std::string options_of(const CrossEntropy& call) {
  return fmt::format(
      "{}{}{}{}{}{}", name_of(call.logits.dtype), call.make_gradient ? ", with the gradient" : "",
      call.label_smoothing != 0 ? ", with label smoothing" : "",
      call.z_loss_sum || call.z_loss != 0 ? ", with z-loss" : "",
      call.row_weights ? ", with row weights" : "", call.row_losses ? ", with row losses" : "");
}

std::string options_of(const Multiply& call) {
  return fmt::format("{} rows of {}{}{}", name_of(call.out.dtype), call.out.cols,
                     call.a ? "" : ", from ones", call.b.cols == 1 ? ", broadcast" : "");
}

std::string options_of(const RowSum& call) {
  return fmt::format("{} rows of {}{}", name_of(call.in.dtype), call.in.cols,
                     call.factor ? ", of products" : "");
}

std::string options_of(const SoftmaxBackward& call) {
  return fmt::format("{} rows of {}", name_of(call.out.dtype), call.out.cols);
}

std::string options_of(const Norm& call) {
  return fmt::format("{} rows of {}{}{}{}{}", name_of(call.in.dtype), call.in.cols,
                     call.whole.sums ? ", as slices" : "", call.out ? "" : ", only the moments",
                     call.branch ? ", with a residual add" : "", options_of(call.dropout));
}

std::string options_of(const NormBackward& call) {
  return fmt::format("{} rows of {}{}", name_of(call.in.dtype), call.in.cols,
                     call.whole.sums ? ", as slices" : "");
}

std::string options_of(const Attention& call) {
  return fmt::format("{} heads of {}{}{}{}", name_of(call.q.dtype), call.head_dim,
                     call.window > 0 ? ", with a sliding window" : "",
                     call.cu_seqlens ? ", packed" : "", options_of(call.dropout));
}

std::string options_of(const AttentionBackward& call) { return options_of(call.forward); }

std::string options_of(const CastInput& in) {
  const std::string_view fused = name_of(in.fused);
  return fmt::format("{}{}{}", fused, fused.empty() ? "" : " of ", name_of(in.matrix.dtype));
}

std::string options_of(const Amax& call) { return options_of(call.in); }

std::string options_of(const Fp8Cast& call) {
  return fmt::format("{} to {}{}", options_of(call.in),
                     name_of(call.out ? call.out.dtype : call.transposed.dtype),
                     call.transposed ? ", with the transpose" : "");
}

std::string options_of(const Fp8BlockCast& call) {
  return fmt::format("{}{}{}", name_of(call.in.dtype), options_of(call.block),
                     call.transposed ? ", transposed" : "");
}

std::string options_of(const Fp8Transpose& /*call*/) { return {}; }

std::string options_of(const NormScaledAdd& call) {
  return fmt::format("{} into {}{}", name_of(call.in.dtype), name_of(call.out.dtype),
                     call.residual ? ", with a residual" : "");
}

std::string options_of(const AdamW& call) {
  if (call.rounded.empty()) return call.casts ? "with FP8 casts" : "";
  return call.casts ? "bfloat16 state, with FP8 casts" : "bfloat16 state";
}

}  // namespace

std::string variant_of(const Kernel& call) {
  const std::string options = std::visit([](const auto& own) { return options_of(own); }, call);
  return options.empty() ? std::string(name_of(call))
                         : fmt::format("{} ({})", name_of(call), options);
}

}  // namespace trainer::selftest
