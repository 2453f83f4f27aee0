// A stand-in for cuBLASLt: column-major products, under the rules of its manual.

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <cublasLt.h>

#include "kernels/api/element_math.h"
#include "tests/cuda/emulator/broken.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/streams.h"

using namespace trainer;
using namespace trainer::emulator;

struct cublasLtContext {};

namespace {

bool is_aligned(const void* data, size_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

struct Layout {
  bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
  size_t element_bytes() const { return is_fp8() ? 1 : (type == CUDA_R_16BF ? 2 : 4); }
  bool has_aligned_columns() const {
    return rows * element_bytes() % 16 == 0 && leading * element_bytes() % 16 == 0;
  }
  bool fits(const void* data) const {
    return is_allocated(Memory::Device, data, ((cols - 1) * leading + rows) * element_bytes());
  }

  float read(const void* data, size_t row, size_t col) const {
    const size_t index = col * leading + row;
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
    if (type == CUDA_R_16BF) return static_cast<const Bf16*>(data)[index].widen();
    if (type == CUDA_R_8F_E4M3) return static_cast<const E4m3*>(data)[index].widen();
    return static_cast<const E5m2*>(data)[index].widen();
  }
  void write(void* data, size_t row, size_t col, float value) const {
    const size_t index = col * leading + row;
    if (type == CUDA_R_32F) static_cast<float*>(data)[index] = value;
    if (type == CUDA_R_16BF) static_cast<Bf16*>(data)[index] = Bf16::from(value);
  }

  cudaDataType type;
  size_t rows, cols, leading;
};

struct Operation {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int8_t fast_accumulate = 0;
  const void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_leading = 0;
  const float* a_scale = nullptr;
  const float* b_scale = nullptr;
  int32_t a_scale_mode = 0;
  int32_t b_scale_mode = 0;
};

// The values of cublasLtMatmulMatrixScale_t, which headers before CUDA 12.9 lack.
constexpr int32_t kOuterVector = 3;
constexpr int32_t kVector128 = 4;
constexpr int32_t kBlock128 = 5;

/// The scale of element `k` of one of an operand's `count` columns, each `depth` long.
float scale_of(const float* scales, int32_t mode, size_t count, size_t depth, size_t column,
               size_t k) {
  if (mode == kOuterVector) return scales[column];
  if (mode == kVector128) return scales[k / 128 * count + column];
  if (mode == kBlock128) return scales[column / 128 * ((depth + 511) / 512 * 4) + k / 128];
  return scales ? *scales : 1.0F;
}

/// Also serves as the chosen algorithm, which here needs all that it was promised.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  int32_t id = 0;
  int32_t splits = 1;
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

/// Wrong, as the real one is, where split-K leaves a remainder after parts of whole stages.
constexpr int32_t kFaultyAlgorithm = 66;

Preference algorithm_of(const cublasLtMatmulAlgo_t* algo) {
  Preference algorithm;
  std::memcpy(static_cast<void*>(&algorithm), algo, sizeof algorithm);
  return algorithm;
}

template <class Object, class Handle>
Object& unwrap(Handle handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <class Object, class Handle>
cublasStatus_t create(Handle* handle, const Object& object) {
  *handle = reinterpret_cast<Handle>(new Object(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &unwrap<Object>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t assign(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof(Field)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Product {
  Product(cublasLtMatmulDesc_t described, cublasLtMatrixLayout_t first,
          cublasLtMatrixLayout_t second, cublasLtMatrixLayout_t addend, cublasLtMatrixLayout_t out)
      : operation(unwrap<Operation>(described)),
        a(unwrap<Layout>(first)),
        b(unwrap<Layout>(second)),
        c(unwrap<Layout>(addend)),
        d(unwrap<Layout>(out)) {}

  bool turns_a() const { return operation.transpose_a == CUBLAS_OP_T; }
  bool turns_b() const { return operation.transpose_b == CUBLAS_OP_T; }
  bool has_bias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  uint32_t activation() const { return operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS; }
  bool has_aux() const { return activation() > CUBLASLT_EPILOGUE_DEFAULT; }
  Layout aux_layout() const {
    return {d.type, d.rows, d.cols, static_cast<size_t>(operation.aux_leading)};
  }
  size_t depth() const { return turns_a() ? a.rows : a.cols; }
  Layout bias_layout() const { return {a.is_fp8() ? CUDA_R_16BF : d.type, d.rows, 1, d.rows}; }

  bool follows_scale_rules() const {
    const int32_t first = operation.a_scale_mode;
    const int32_t second = operation.b_scale_mode;
    if (first == 0 && second == 0) return true;
    if (settings().capability != 90) return false;
    if (first == kOuterVector || second == kOuterVector) return first == second;
    return std::min(first, second) == kVector128 && operation.fast_accumulate == 0 &&
           d.rows % 4 == 0 && d.cols % 4 == 0;
  }

  bool follows_fp8_rules() const {
    return follows_scale_rules() && settings().capability >= 89 && b.is_fp8() && turns_a() &&
           !turns_b() && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3) &&
           a.has_aligned_columns() && b.has_aligned_columns() && d.has_aligned_columns() &&
           is_aligned(operation.a_scale, 16) && is_aligned(operation.b_scale, 16);
  }

  cublasStatus_t verdict(const Preference& promised) const {
    const bool shapes_agree = (turns_a() ? a.cols : a.rows) == d.rows &&
                              (turns_b() ? b.rows : b.cols) == d.cols &&
                              (turns_b() ? b.cols : b.rows) == depth() && c.rows == d.rows &&
                              c.cols == d.cols && c.type == d.type;
    if (!shapes_agree) return CUBLAS_STATUS_INVALID_VALUE;
    for (const Layout& layout : {a, b, c, d}) {
      if (layout.rows * layout.cols == 0 || layout.leading < layout.rows) {
        return CUBLAS_STATUS_INVALID_VALUE;
      }
    }
    if (has_aux()) {
      if (activation() != CUBLASLT_EPILOGUE_GELU_AUX &&
          operation.epilogue != CUBLASLT_EPILOGUE_DGELU)
        fault("this epilogue is not emulated");
      if (!operation.aux || operation.aux_leading % 8 != 0 || aux_layout().leading < d.rows)
        return CUBLAS_STATUS_INVALID_VALUE;
      if (is_broken("cublas-no-gelu")) return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (d.is_fp8()) fault("FP8 results are not emulated");
    if (a.is_fp8()) {
      const bool aligned = std::ranges::min(promised.alignments) >= 16;
      return aligned && follows_fp8_rules() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (operation.a_scale || operation.b_scale || operation.fast_accumulate != 0) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const bool types_agree = a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F);
    return types_agree ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  void compute(float alpha, const void* a_data, const void* b_data, float beta, const void* c_data,
               void* d_data) const {
    std::vector<float> wide_a(depth() * d.rows);
    for (size_t k = 0; k < depth(); ++k) {
      for (size_t row = 0; row < d.rows; ++row) {
        wide_a[k * d.rows + row] =
            (turns_a() ? a.read(a_data, k, row) : a.read(a_data, row, k)) *
            scale_of(operation.a_scale, operation.a_scale_mode, d.rows, depth(), row, k);
      }
    }
    for (size_t col = 0; col < d.cols; ++col) {
      std::vector<float> sums(d.rows);
      for (size_t k = 0; k < depth(); ++k) {
        const float factor =
            (turns_b() ? b.read(b_data, col, k) : b.read(b_data, k, col)) *
            scale_of(operation.b_scale, operation.b_scale_mode, d.cols, depth(), col, k);
        for (size_t row = 0; row < d.rows; ++row) sums[row] += wide_a[k * d.rows + row] * factor;
      }
      for (size_t row = 0; row < d.rows; ++row) {
        float value = alpha * sums[row];
        if (beta != 0.0F) value += beta * c.read(c_data, row, col);
        if (has_bias()) value += bias_layout().read(operation.bias, row, 0);
        if (activation() == CUBLASLT_EPILOGUE_GELU_AUX) {
          aux_layout().write(operation.aux, row, col, value);
          value = gelu_tanh(value).value;
        } else if (has_aux()) {
          value *= gelu_tanh(aux_layout().read(operation.aux, row, col)).slope;
        }
        d.write(d_data, row, col, value);
      }
    }
  }

  Operation operation;
  Layout a, b, c, d;
};

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED
             ? "the requested functionality is not supported"
             : "an unsupported value or parameter was passed to the function";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  touch_device();
  return create(lightHandle, cublasLtContext{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return destroy<cublasLtContext>(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return create(matLayout, Layout{type, rows, cols, static_cast<size_t>(ld)});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Layout>(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  if (computeType != CUBLAS_COMPUTE_32F || scaleType != CUDA_R_32F) {
    fault("only fp32 sums are emulated");
  }
  return create(matmulDesc, Operation{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Operation>(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto& operation = unwrap<Operation>(matmulDesc);
  switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.transpose_a, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return assign(operation.transpose_b, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return assign(operation.epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return assign(operation.fast_accumulate, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return assign(operation.bias, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
      return assign(operation.aux, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
      return assign(operation.aux_leading, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return assign(operation.a_scale, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return assign(operation.b_scale, buf, sizeInBytes);
#if CUDART_VERSION >= 12090
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
      return assign(operation.a_scale_mode, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
      return assign(operation.b_scale_mode, buf, sizeInBytes);
#endif
    default:
      fault("this attribute of a product is not emulated");
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return create(pref, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Preference>(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto& preference = unwrap<Preference>(pref);
  switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return assign(preference.workspace_bytes, buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return assign(preference.reductions, buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
                    sizeInBytes);
    default:
      fault("this preference is not emulated");
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc,
    cublasLtMatrixLayout_t Ddesc, cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  ++usage().heuristic_queries;
  const auto& promised = unwrap<Preference>(preference);
  const Product product(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
  const cublasStatus_t status = product.verdict(promised);
  *returnAlgoCount = 0;
  const auto offer = [&](int32_t id, int32_t splits) {
    if (status != CUBLAS_STATUS_SUCCESS || *returnAlgoCount == requestedAlgoCount) return;
    Preference algorithm = promised;
    algorithm.id = id;
    algorithm.splits = splits;
    auto& result = heuristicResultsArray[(*returnAlgoCount)++];
    result = {.workspaceSize = promised.workspace_bytes, .state = status};
    std::memcpy(&result.algo, &algorithm, sizeof algorithm);
  };
  if (promised.reductions != CUBLASLT_REDUCTION_SCHEME_NONE) offer(kFaultyAlgorithm, 2);
  offer(0, 1);
  return status;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void* buf, size_t sizeInBytes,
                                                    size_t* sizeWritten) {
  if (attr != CUBLASLT_ALGO_CONFIG_ID && attr != CUBLASLT_ALGO_CONFIG_SPLITK_NUM)
    fault("this attribute of an algorithm is not emulated");
  const Preference algorithm = algorithm_of(algo);
  *sizeWritten = sizeof(int32_t);
  return assign(*static_cast<int32_t*>(buf),
                attr == CUBLASLT_ALGO_CONFIG_ID ? &algorithm.id : &algorithm.splits, sizeInBytes);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  const Product product(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
  const Preference promised = algorithm_of(algo);
  if (const auto status = product.verdict(promised); status != CUBLAS_STATUS_SUCCESS) return status;
  if (is_broken("cublas-thin") && std::min(product.d.rows, product.d.cols) == 1)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const size_t depth = product.depth();
  const bool wrong =
      is_broken("cublas") || (promised.id == kFaultyAlgorithm && depth > 64 &&
                              depth % promised.splits != 0 && depth / promised.splits % 64 == 0);
  const std::array<const void*, 4> operands{A, B, C, D};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_aligned(operands[i], promised.alignments[i])) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (workspaceSizeInBytes < promised.workspace_bytes || !is_aligned(workspace, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto scale_fits = [](const float* scale) {
    return !scale || is_allocated(Memory::Device, scale, sizeof(float));
  };
  if (!product.a.fits(A) || !product.b.fits(B) || !product.c.fits(C) || !product.d.fits(D) ||
      !scale_fits(product.operation.a_scale) || !scale_fits(product.operation.b_scale) ||
      (product.has_bias() && !product.bias_layout().fits(product.operation.bias)) ||
      (product.has_aux() && !product.aux_layout().fits(product.operation.aux)) ||
      !is_allocated(Memory::Device, workspace, workspaceSizeInBytes)) {
    fault("a product reaches outside device memory");
  }
  if (product.has_aux()) ++usage().gelu_epilogues;
  enqueue(stream,
          [=, factor = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
            fill_with_nan(workspace, workspaceSizeInBytes);
            product.compute(wrong ? factor / 2 : factor, A, B, kept, C, D);
          });
  return CUBLAS_STATUS_SUCCESS;
}
