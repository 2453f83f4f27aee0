// The casts that every backend shares, against NVIDIA's host conversions.

#include <cmath>
#include <random>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "kernels/api/small_float.h"
#include "tests/support/support.h"

namespace trainer {
namespace {

template <class Ours, __nv_fp8_interpretation_t Kind>
struct Fp8Format {
  using Type = Ours;
  static constexpr uint32_t kCodes = 1U << 8;
  static uint32_t encode(float value) { return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, Kind); }
  static float decode(uint32_t code) { return __half2float(__nv_cvt_fp8_to_halfraw(code, Kind)); }
};
using E4m3Format = Fp8Format<E4m3, __NV_E4M3>;
using E5m2Format = Fp8Format<E5m2, __NV_E5M2>;

struct Bf16Format {
  using Type = Bf16;
  static constexpr uint32_t kCodes = 1U << 16;
  static uint32_t encode(float value) { return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x; }
  static float decode(uint32_t code) {
    return __bfloat162float(__nv_bfloat16_raw{static_cast<uint16_t>(code)});
  }
};

struct HalfFormat {
  using Type = Half;
  static constexpr uint32_t kCodes = 1U << 16;
  static float decode(uint32_t code) {
    return __half2float(__half_raw{static_cast<uint16_t>(code)});
  }
};

/// Encodes floats both ways, and keeps count of the disagreements.
template <class Format>
struct Encodings {
  void compare(uint32_t bits) {
    const float value = float_from_bits(bits);
    if (Format::Type::from(value).bits != Format::encode(value) && differing++ == 0) first = bits;
  }
  void check() const { CHECK_MESSAGE(differing == 0, "the first has the bits ", first); }

  int64_t differing = 0;
  uint32_t first = 0;
};

TEST_CASE_TEMPLATE("every code widens to NVIDIA's value", Format, E4m3Format, E5m2Format,
                   Bf16Format, HalfFormat) {
  for (uint32_t code = 0; code < Format::kCodes; ++code) {
    typename Format::Type stored{};
    stored.bits = code;
    const float ours = stored.widen();
    const float theirs = Format::decode(code);
    REQUIRE_MESSAGE((std::isnan(theirs) ? std::isnan(ours) : bits_of(ours) == bits_of(theirs)),
                    "code ", code);
  }
}

TEST_CASE_TEMPLATE("floats at every code and rounding boundary narrow to NVIDIA's code", Format,
                   E4m3Format, E5m2Format, Bf16Format) {
  Encodings<Format> encodings;
  const auto compare_around = [&](double value) {
    const uint32_t middle = bits_of(static_cast<float>(value));
    for (uint32_t bits = middle - 2; bits != middle + 3; ++bits) {
      encodings.compare(bits);
      encodings.compare(bits ^ 0x80000000U);
    }
  };
  for (uint32_t code = 1; code < Format::kCodes / 2; ++code) {
    const double value = Format::decode(code);
    const double half_step = (value - Format::decode(code - 1)) / 2;
    for (const double point : {value - half_step, value, value + half_step}) compare_around(point);
  }
  for (const double point : {0.0, HUGE_VAL, std::nan("")}) compare_around(point);
  encodings.check();
}

TEST_CASE_TEMPLATE("sampled floats, or all in a long run, narrow to NVIDIA's code", Format,
                   E4m3Format, E5m2Format, Bf16Format) {
  Encodings<Format> encodings;
  if (testing::long_run()) {
    for (uint64_t bits = 0; bits <= UINT32_MAX; ++bits) encodings.compare(bits);
  } else {
    std::mt19937 random(1);
    for (int i = 0; i < 2'000'000; ++i) encodings.compare(random());
  }
  encodings.check();
}

}  // namespace
}  // namespace trainer
