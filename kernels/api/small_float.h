#pragma once

// Storage types narrower than float. The conversions are branch-free, so loops over them vectorise.

#include <cstring>

#include "kernels/api/dtype.h"

namespace trainer {

TRAINER_SHARED uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

TRAINER_SHARED float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

struct Bf16 {
  uint16_t bits;

  /// Rounds to nearest, ties to even.
  TRAINER_SHARED static Bf16 from(float value) {
    const uint32_t wide = bits_of(value);
    const uint32_t rounded = wide + 0x7FFFU + ((wide >> 16) & 1U);
    return {static_cast<uint16_t>((value != value ? 0x7FFF0000U : rounded) >> 16)};
  }
  TRAINER_SHARED float widen() const { return float_from_bits(uint32_t{bits} << 16); }
};

/// The value of a finite, unsigned code of a format with these mantissa bits and exponent bias.
template <int Mantissa, int Bias>
TRAINER_SHARED float decode_magnitude(uint32_t code) {
  // A subnormal is read as a normal number, less its implied 1: float subnormals are slow.
  const bool subnormal = code < (1U << Mantissa);
  const uint32_t exponent = uint32_t{127 - Bias} + (subnormal ? 1U : 0U);
  const float normal = float_from_bits((code << (23 - Mantissa)) + (exponent << 23));
  return normal - (subnormal ? float_from_bits(uint32_t{128 - Bias} << 23) : 0.0F);
}

/// IEEE half precision, which only files and frozen weights hold.
struct Half {
  uint16_t bits;

  TRAINER_SHARED float widen() const {
    const uint32_t code = bits & 0x7FFFU;
    const uint32_t magnitude =
        code >= 0x7C00U ? 0x7F800000U | (code << 13) : bits_of(decode_magnitude<10, 15>(code));
    return float_from_bits(magnitude | ((bits & 0x8000U) << 16));
  }
};

template <int Mantissa, int Bias, uint32_t LargestCode>
struct Fp8 {
  uint8_t bits;

  /// Rounds to nearest, ties to even, and saturates: PTX's cvt.rn.satfinite.
  TRAINER_SHARED static Fp8 from(float value) {
    constexpr int kDropped = 23 - Mantissa;
    constexpr uint32_t kSmallestNormal = uint32_t{128 - Bias} << 23;
    // Adding this power of two leaves a subnormal's code, correctly rounded, in the low bits.
    constexpr uint32_t kAlign = kSmallestNormal + (uint32_t{kDropped} << 23);
    const uint32_t wide = bits_of(value) & 0x7FFFFFFFU;
    const uint32_t subnormal = bits_of(float_from_bits(wide) + float_from_bits(kAlign)) - kAlign;
    const uint32_t rounded = wide + (1U << (kDropped - 1)) - 1U + ((wide >> kDropped) & 1U);
    const uint32_t normal = (rounded >> kDropped) - (uint32_t{127 - Bias} << Mantissa);
    const uint32_t finite = normal < LargestCode ? normal : LargestCode;
    const uint32_t code = (wide < kSmallestNormal ? subnormal : finite);
    const uint32_t sign = (bits_of(value) >> 24) & 0x80U;
    return {static_cast<uint8_t>(wide > 0x7F800000U ? 0x7FU : code | sign)};
  }

  TRAINER_SHARED float widen() const {
    const uint32_t code = bits & 0x7FU;
    const uint32_t special = Mantissa == 2 && code == 0x7CU ? 0x7F800000U : 0x7FC00000U;
    const uint32_t magnitude =
        code > LargestCode ? special : bits_of(decode_magnitude<Mantissa, Bias>(code));
    return float_from_bits(magnitude | ((bits & 0x80U) << 24));
  }
};

using E4m3 = Fp8<3, 7, 0x7E>;
using E5m2 = Fp8<2, 15, 0x7B>;

TRAINER_SHARED constexpr float largest_fp8(DType format) {
  return format == DType::E4M3 ? 448.0F : 57344.0F;
}

TRAINER_SHARED float widen(float value) { return value; }
template <class T>
TRAINER_SHARED float widen(T value) {
  return value.widen();
}

template <class T>
TRAINER_SHARED T narrow(float value) {
  return T::from(value);
}
template <>
TRAINER_SHARED float narrow<float>(float value) {
  return value;
}

/// The factor that maps `amax` to `limit`, or `otherwise` if `amax` is zero or not finite.
TRAINER_SHARED float fp8_scale(float amax, float limit, float otherwise) {
  constexpr float kLargest = 3.40282347e+38F;
  if (!(amax > 0.0F && amax <= kLargest)) return otherwise;
  const float scale = limit / amax;
  return scale <= kLargest ? scale : kLargest;
}

}  // namespace trainer
