#pragma once

#include <cstdint>
#include <string_view>

// Marks element math that the CPU and the CUDA kernels share.
#ifdef __CUDACC__
#define TRAINER_SHARED __host__ __device__ __forceinline__
#else
#define TRAINER_SHARED inline
#endif

namespace trainer {

enum class DType : uint8_t { F32, BF16, F16, E4M3, E5M2, F64, I32 };

TRAINER_SHARED constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::F64) return 8;
  if (dtype == DType::F32 || dtype == DType::I32) return 4;
  return dtype == DType::BF16 || dtype == DType::F16 ? 2 : 1;
}

TRAINER_SHARED constexpr bool is_fp8(DType dtype) {
  return dtype == DType::E4M3 || dtype == DType::E5M2;
}

/// PyTorch's name for the type, such as "bfloat16".
std::string_view name_of(DType dtype);

TRAINER_SHARED constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
TRAINER_SHARED constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace trainer
