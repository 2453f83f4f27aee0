#include "kernels/api/cost.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <typeinfo>

#include <boost/core/demangle.hpp>

#include "kernels/api/cudnn_plan.h"

namespace trainer::kernels {
namespace {

int64_t bytes_in(const Matrix& matrix) {
  return matrix ? matrix.count() * size_of(matrix.dtype) : 0;
}

int64_t bytes_in(const CastInput& in) { return bytes_in(in.matrix) + bytes_in(in.grad_out); }
int64_t bytes_in(const GeluEpilogue& gelu) { return bytes_in(gelu.operand()); }

/// Operands are found by their usual names, so most kernels need no overload.
template <class Call>
int64_t bytes_of(const Call& call) {
  int64_t bytes = 0;
#define TRAINER_COUNT(operand) \
  if constexpr (requires { bytes_in(call.operand); }) bytes += bytes_in(call.operand)
  TRAINER_COUNT(in);
  TRAINER_COUNT(a);
  TRAINER_COUNT(b);
  TRAINER_COUNT(q);
  TRAINER_COUNT(k);
  TRAINER_COUNT(v);
  TRAINER_COUNT(out);
  TRAINER_COUNT(grad_in);
  TRAINER_COUNT(grad_out);
  TRAINER_COUNT(residual);
  TRAINER_COUNT(grad_residual);
  TRAINER_COUNT(branch);
  TRAINER_COUNT(sum);
  TRAINER_COUNT(transposed);
  TRAINER_COUNT(gelu);
#undef TRAINER_COUNT
  if constexpr (requires { call.accumulate&& bytes_in(call.out); })
    bytes += call.accumulate ? bytes_in(call.out) : 0;
  return bytes;
}

int64_t bytes_of(const Zero& call) { return call.bytes; }
int64_t bytes_of(const Embedding& call) { return 2 * bytes_in(call.out); }
int64_t bytes_of(const Rope& call) { return 2 * bytes_in(call.x); }
int64_t bytes_of(const AttentionBackward& call) { return 2 * bytes_of(call.forward); }
int64_t bytes_of(const CrossEntropy& call) {
  return (call.make_gradient ? 2 : 1) * bytes_in(call.logits);
}
int64_t bytes_of(const Route& call) { return bytes_in(call.logits); }
int64_t bytes_of(const RouteBackward& call) { return bytes_in(call.grad_logits); }
int64_t bytes_of(const WeightedSwiGluBackward& call) {
  return 2 * (bytes_in(call.in) + bytes_in(call.out));
}
int64_t bytes_of(const GroupedMatmul& call) {
  return bytes_in(call.a) + bytes_in(call.b) * (call.transpose_a ? 1 : call.groups) +
         bytes_in(call.out) * (call.transpose_a ? call.groups : 1) * (call.accumulate ? 2 : 1);
}
int64_t bytes_of(const SumSquares& call) {
  int64_t bytes = 0;
  for (const FloatArray& array : call.arrays) bytes += array.count * size_of(array.dtype);
  return bytes;
}
int64_t bytes_of(const AdamW& call) {
  // It reads the gradient, and reads and writes three arrays.
  int64_t bytes = 0;
  for (const auto& tensor : call.tensors)
    bytes += (4 + 6 * 4 + (tensor.cast.out ? 1 : 0)) * tensor.count;
  for (const auto& box : call.rounded)
    bytes += (4 + 6 * 2 + (box.cast.out ? 1 : 0)) * box.rows * box.cols;
  return bytes;
}

constexpr std::array<std::string_view, 6> kQualifiers{"cuDNN", "dropout", "SwiGLU",
                                                      "fp32",  "bf16",    "fp8"};

const char* type_word(DType dtype) {
  return is_fp8(dtype) ? " fp8" : size_of(dtype) == 2 ? " bf16" : " fp32";
}

template <class Call>
std::string qualifiers_of(const Call& call) {
  std::string words;
  if constexpr (requires { call.dropout; }) words = call.dropout.active() ? " dropout" : "";
  if constexpr (requires { call.kind == ActivationKind::SwiGlu; })
    words = call.kind == ActivationKind::SwiGlu ? " SwiGLU" : "";
  if constexpr (requires { call.q; }) {
    return (cuda::runs_on_cudnn(call) ? " cuDNN" : words) + type_word(call.q.dtype);
  } else if constexpr (requires { call.a.dtype; }) {
    return words + type_word(call.a.dtype);
  } else if constexpr (requires { call.in.dtype; }) {
    return words + type_word(call.in.dtype);
  } else if constexpr (requires { call.x.dtype; }) {
    return words + type_word(call.x.dtype);
  } else if constexpr (requires { call.logits.dtype; }) {
    return words + type_word(call.logits.dtype);
  } else {
    return words;
  }
}

std::string qualifiers_of(const AttentionBackward& call) {
  const Attention& forward = call.forward;
  if (cuda::runs_on_cudnn(forward) && !cuda::runs_on_cudnn(call)) return type_word(forward.q.dtype);
  return qualifiers_of(forward);
}

std::string qualifiers_of(const AdamW& call) { return call.rounded.empty() ? " fp32" : " bf16"; }

template <class... Calls>
bool is_name_among(const std::string& word, const std::variant<Calls...>* /*types*/) {
  return (boost::core::demangle(typeid(Calls).name()).ends_with("::" + word) || ...);
}

}  // namespace

int64_t traffic_of(const Kernel& kernel) {
  return std::visit([](const auto& call) { return bytes_of(call); }, kernel);
}

std::string class_of(const Kernel& kernel) {
  return std::string(name_of(kernel)) +
         std::visit([](const auto& call) { return qualifiers_of(call); }, kernel);
}

std::string_view name_of(CastInput::Fused fused) {
  switch (fused) {
    case CastInput::Fused::Nothing:
      break;
    case CastInput::Fused::SwiGlu:
      return "SwiGLU";
    case CastInput::Fused::SwiGluBackward:
      return "SwiGLU's gradient";
    case CastInput::Fused::Norm:
      return "a norm";
  }
  return {};
}

bool is_kernel_class(std::string_view text) {
  std::istringstream words{std::string(text)};
  std::string word;
  std::getline(words, word, ' ');
  if (text.ends_with(' ') || !is_name_among(word, static_cast<const Kernel*>(nullptr)))
    return false;
  while (std::getline(words, word, ' ')) {
    if (std::ranges::count(kQualifiers, word) == 0) return false;
  }
  return true;
}

}  // namespace trainer::kernels
