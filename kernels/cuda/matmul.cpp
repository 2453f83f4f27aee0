// cuBLASLt is column-major, and a row-major matrix is its own transpose there. So out = a b is
// asked for as out' = b' a': cuBLASLt's A is `b`, and its B is `a`.

#include "kernels/cuda/matmul.h"

#include <array>
#include <compare>
#include <cstdio>
#include <map>
#include <optional>
#include <stdexcept>

#include <cublasLt.h>
#include <fmt/core.h>

#include "kernels/api/backend.h"
#include "kernels/api/epilogue.h"

namespace trainer::kernels::cuda {
namespace {

void require(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status)));
}

template <auto Release>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    if (Release(handle) == CUBLAS_STATUS_SUCCESS) return;
    std::fputs("warning: cuBLASLt failed to release a handle\n", stderr);
  }
};
template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

template <class Owner, class Create, class... Arguments>
Owner create(Create function, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  require(function(&handle, arguments...), "create a handle");
  return Owner(handle);
}

/// cuBLASLt checks the size of `value`, so its type matters.
template <class Value>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  require(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(Value)),
          "describe a matmul");
}

template <class Value>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute,
         Value value) {
  require(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(Value)),
          "take a preference");
}

uint32_t alignment_of(const void* data) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) | kAlignment;
  return static_cast<uint32_t>(address & (~address + 1));
}

cudaDataType_t library_type(DType dtype) {
  switch (dtype) {
    case DType::F32:
      return CUDA_R_32F;
    case DType::BF16:
      return CUDA_R_16BF;
    case DType::E4M3:
      return CUDA_R_8F_E4M3;
    case DType::E5M2:
      return CUDA_R_8F_E5M2;
    default:
      throw std::logic_error(fmt::format("a matmul cannot take {}", name_of(dtype)));
  }
}

/// All of a matrix that an algorithm may depend on.
struct Operand {
  explicit Operand(const Matrix& matrix)
      : dtype(matrix.dtype),
        alignment(alignment_of(matrix.data)),
        rows(matrix.rows),
        cols(matrix.cols),
        stride(std::max(matrix.stride, matrix.cols)) {}  // a single row may have any stride

  auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr)

  Layout layout() const {
    return create<Layout>(cublasLtMatrixLayoutCreate, library_type(dtype), cols, rows, stride);
  }
  std::string text() const {
    return fmt::format("{} {}x{} (stride {}, aligned to {})", name_of(dtype), rows, cols, stride,
                       alignment);
  }

  DType dtype;
  uint32_t alignment;
  int64_t rows, cols, stride;
};

struct Signature {
  auto operator<=>(const Signature&) const = default;  // NOLINT(modernize-use-nullptr)

  Operand a, b, out, bias, gelu_out, gelu_in;
  bool transpose_a, transpose_b, fast_accumulate;
  ScaleBlock a_block, b_block;
};

void set_scale_modes([[maybe_unused]] const Operation& operation, const Matmul& call) {
  if (call.a_block == ScaleBlock::Tensor) return;
#if CUDART_VERSION >= 12090
  const auto mode = [](ScaleBlock block) {
    if (block == ScaleBlock::Row) return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    return block == ScaleBlock::Run128 ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F
                                       : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
  };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode(call.b_block));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode(call.a_block));
#else
  throw std::logic_error("block scales need CUDA 12.9");
#endif
}

/// cuBLASLt stores GELU's output as its result, D, and takes GELU's input as an auxiliary matrix.
const Matrix& stored_result(const Matmul& call) { return call.gelu.out ? call.gelu.out : call.out; }
const Matrix& auxiliary(const Matmul& call) { return call.gelu.out ? call.out : call.gelu.in; }

cublasLtEpilogue_t epilogue_of(const Matmul& call) {
  if (call.gelu.in) return CUBLASLT_EPILOGUE_DGELU;
  if (call.gelu.out)
    return call.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  return call.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

struct Plan {
  /// Sets the pointers that belong to the operation's description.
  void bind(const Matmul& call) const {
    if (call.bias) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias.data);
    if (const Matrix& aux = auxiliary(call))
      set<void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux.data);
    if (!is_fp8(call.a.dtype)) return;
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.b_scale);
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.a_scale);
  }

  Operation operation;
  Layout a, b, out;
  std::optional<cublasLtMatmulAlgo_t> algorithm;  ///< None if cuBLASLt refuses the call.
};

int32_t config_of(const cublasLtMatmulAlgo_t& algorithm,
                  cublasLtMatmulAlgoConfigAttributes_t attribute) {
  int32_t value = 0;
  size_t written = 0;
  require(
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value, &written),
      "describe an algorithm");
  return value;
}

/// From CUDA 12.6.2 to 13.4, algorithm 66 gives wrong results when split-K leaves a remainder after
/// parts that are whole stages (NVIDIA's release note 6580689). Any stage is a multiple of 16.
bool has_split_k_bug(const cublasLtMatmulAlgo_t& algorithm, int64_t inner) {
  if (config_of(algorithm, CUBLASLT_ALGO_CONFIG_ID) != 66) return false;
  const int32_t splits = config_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return splits > 1 && inner % splits != 0 && inner / splits % 16 == 0;
}

int64_t library_bytes(const Matmul& call) { return workspace_bytes(call) - kScaleBytes; }

/// The bias epilogue is used only where every GPU is known to have it. In particular, FP8 matmuls
/// into F32 would want a BF16 bias.
bool fuses_bias(const Matmul& call) {
  return call.a_block == ScaleBlock::Tensor &&
         (call.out.dtype == DType::BF16 || call.a.dtype == DType::F32) && call.out.rows > 1 &&
         call.out.cols > 1 && call.inner() > 1 && alignment_of(call.bias.data) >= 16 &&
         has_aligned_rows(call.a) && has_aligned_rows(call.b) && has_aligned_rows(call.out);
}

/// Only on Hopper is the GELU epilogue known to gain. On Ada and sm_120, llm.c and SGLang measured
/// it as slower than a kernel of its own.
bool fuses_gelu(const Matmul& call, Queue queue) {
  return queue.capability == 90 && call.out.dtype == DType::BF16 && call.out.cols % 8 == 0 &&
         has_aligned_rows(call.gelu.operand()) && fuses_bias(call) && !(call.gelu.in && call.bias);
}

/// Some of cuBLASLt's FP8 kernels want their scales on 16-byte boundaries.
const float* aligned_scale(const float* scale, float* spare, Queue queue) {
  if (alignment_of(scale) >= 16) return scale;
  const Matrix from{const_cast<float*>(scale), DType::F32, 1, 1, 1};
  run(Convert{from, {spare, DType::F32, 1, 1, 1}}, queue);
  return spare;
}

/// cuBLASLt's fast kernels need rows of whole 16-byte units. If a long extent, such as GPT-2's
/// 50257 classes, is all that spoils that, this gives two matmuls that add up to the call: the
/// extent's last few elements, and then the rest.
std::optional<std::array<Matmul, 2>> without_ragged_edge(const Matmul& call) {
  if (call.a.dtype != DType::BF16 || !has_aligned_rows(call.a) || !has_aligned_rows(call.b) ||
      !has_aligned_rows(call.out)) {
    return std::nullopt;
  }
  const auto ragged = [](int64_t extent) { return extent > 1024 && extent % 8 != 0; };
  const auto cut = [&](int64_t extent, auto narrow) {
    std::array parts{call, call};
    narrow(parts[0], extent - extent % 8, extent % 8);
    narrow(parts[1], 0, extent - extent % 8);
    return parts;
  };
  const auto range = [](const Matrix& matrix, bool of_rows, int64_t first, int64_t count) {
    return of_rows ? matrix.row_range(first, count) : matrix.col_range(first, count);
  };
  if (ragged(call.out.cols)) {
    return cut(call.out.cols, [&](Matmul& part, int64_t first, int64_t count) {
      part.b = range(call.b, call.transpose_b, first, count);
      part.out = call.out.col_range(first, count);
      if (call.bias) part.bias = call.bias.col_range(first, count);
    });
  }
  if (call.transpose_a && ragged(call.out.rows)) {
    return cut(call.out.rows, [&](Matmul& part, int64_t first, int64_t count) {
      part.a = call.a.col_range(first, count);
      part.out = call.out.row_range(first, count);
    });
  }
  if ((!call.transpose_a || call.transpose_b) && ragged(call.inner())) {
    return cut(call.inner(), [&](Matmul& part, int64_t first, int64_t count) {
      part.a = range(call.a, call.transpose_a, first, count);
      part.b = range(call.b, !call.transpose_b, first, count);
      if (first > 0) return;
      part.accumulate = true;
      part.bias = {};
    });
  }
  return std::nullopt;
}

/// Our own kernel takes a refused call over, unless it would stall the job.
void check_refusal(const Matmul& call) {
  const bool thin = std::min({call.out.rows, call.out.cols, call.inner()}) < 8;
  if (thin || (!is_fp8(call.a.dtype) && call.out.count() * call.inner() < int64_t{1} << 32)) return;
  throw std::runtime_error(fmt::format(
      "cuBLASLt has no algorithm for {}{} times {}{} into {}; try another version of cuBLAS, or "
      "another train.micro_batch_size",
      Operand(call.a).text(), call.transpose_a ? " transposed" : "", Operand(call.b).text(),
      call.transpose_b ? " transposed" : "", Operand(call.out).text()));
}

}  // namespace

class Multiplier::Library {
 public:
  /// False if cuBLASLt refuses the call.
  bool multiply(const Matmul& call, Queue queue) {
    const Signature signature{
        Operand(call.a),        Operand(call.b),       Operand(call.out), Operand(call.bias),
        Operand(call.gelu.out), Operand(call.gelu.in), call.transpose_a,  call.transpose_b,
        call.fast_accumulate,   call.a_block,          call.b_block};
    auto found = plans_.find(signature);
    if (found == plans_.end()) found = plans_.emplace(signature, make_plan(signature, call)).first;
    Plan& plan = found->second;
    if (!plan.algorithm) return false;
    plan.bind(call);
    const float alpha = 1.0F;
    const float beta = call.accumulate ? 1.0F : 0.0F;
    void* result = stored_result(call).data;
    const cublasStatus_t status = cublasLtMatmul(
        handle_.get(), plan.operation.get(), &alpha, call.b.data, plan.b.get(), call.a.data,
        plan.a.get(), &beta, result, plan.out.get(), result, plan.out.get(), &*plan.algorithm,
        queue.workspace, library_bytes(call), queue.stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) {  // CUDA 13.3 can refuse only now, if M or N is 1
      plan.algorithm.reset();
      return false;
    }
    require(status, "multiply");
    return true;
  }

 private:
  Plan make_plan(const Signature& signature, const Matmul& call) const {
    const Operand result(stored_result(call));
    // COMPUTE_32F on F32 operands is true fp32: TF32 has a compute type of its own.
    Plan plan{create<Operation>(cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              signature.a.layout(), signature.b.layout(), result.layout()};
    const auto turn = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set<int32_t>(plan.operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(call.transpose_b));
    set<int32_t>(plan.operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(call.transpose_a));
    set<uint32_t>(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(call));
    if (const Matrix& aux = auxiliary(call))
      set<int64_t>(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, aux.stride);
    if (is_fp8(call.a.dtype) && call.fast_accumulate) {
      set<int8_t>(plan.operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
    }
    set_scale_modes(plan.operation, call);
    plan.bind(call);

    const auto wishes = create<Preference>(cublasLtMatmulPreferenceCreate);
    set<uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, library_bytes(call));
    set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, signature.b.alignment);
    set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, signature.a.alignment);
    set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment);
    set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment);
    // A split sum must be added up in fp32 and in a fixed order. Failing that, none is split.
    for (const uint32_t reductions :
         {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
      set(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions);
      plan.algorithm = first_sound_algorithm(plan, wishes, call.inner());
      if (plan.algorithm) break;
    }
    return plan;
  }

  /// Timing the candidates would be no better: their sums differ, so a run would not repeat.
  std::optional<cublasLtMatmulAlgo_t> first_sound_algorithm(const Plan& plan,
                                                            const Preference& wishes,
                                                            int64_t inner) const {
    std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.out.get(),
        plan.out.get(), wishes.get(), results.size(), results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    require(status, "choose an algorithm");
    for (const auto& result : std::span(results).first(found)) {
      if (result.state == CUBLAS_STATUS_SUCCESS && !has_split_k_bug(result.algo, inner))
        return result.algo;
    }
    return std::nullopt;
  }

  using Handle = Owned<cublasLtHandle_t, cublasLtDestroy>;
  Handle handle_ = create<Handle>(cublasLtCreate);
  std::map<Signature, Plan> plans_;
};

Multiplier::Multiplier() : library_(std::make_unique<Library>()) {}
Multiplier::~Multiplier() = default;

void Multiplier::multiply(Matmul call, Queue queue) {
  if (call.out.count() == 0) return;
  if (call.gelu.operand()) {
    if (fuses_gelu(call, queue) && library_->multiply(call, queue)) return;
    multiply(without_gelu(call), queue);
    return apply_gelu(call.gelu, call.out, [&](const auto& kernel) { run(kernel, queue); });
  }
  if (call.inner() == 0) return multiply_plainly(call, queue);
  if (const auto parts = without_ragged_edge(call)) {
    multiply_plainly(parts->front(), queue);
    return multiply(parts->back(), queue);
  }
  Matrix late_bias;
  if (call.bias && !fuses_bias(call)) std::swap(late_bias, call.bias);

  float* spare = static_cast<float*>(queue.workspace) + library_bytes(call) / size_of(DType::F32);
  call.a_scale = aligned_scale(call.a_scale, spare, queue);
  call.b_scale = aligned_scale(call.b_scale, spare + 4, queue);
  if (!library_->multiply(call, queue)) {
    check_refusal(call);
    multiply_plainly(call, queue);
  }
  if (late_bias) {
    const Matrix every_row{late_bias.data, late_bias.dtype, call.out.rows, call.out.cols, 0};
    run(Convert{.in = every_row, .out = call.out, .accumulate = true}, queue);
  }
}

}  // namespace trainer::kernels::cuda
