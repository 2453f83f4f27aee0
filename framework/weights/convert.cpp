#include "framework/weights/convert.h"

#include <algorithm>

#include "kernels/api/small_float.h"

namespace trainer::weights {
namespace {

/// Half precision, as it is written: rounded to nearest, ties to even.
struct RoundedHalf {
  uint16_t bits;

  static RoundedHalf from(float value) {
    constexpr uint32_t kSmallestNormal = 113U << 23;
    const uint32_t wide = bits_of(value) & 0x7FFFFFFFU;
    // Adding a half leaves a subnormal's code, correctly rounded, in the low bits.
    const uint32_t subnormal = bits_of(float_from_bits(wide) + 0.5F) - bits_of(0.5F);
    const uint32_t normal = ((wide + 0xFFFU + ((wide >> 13) & 1U)) >> 13) - (112U << 10);
    const uint32_t code = wide < kSmallestNormal ? subnormal : std::min(normal, 0x7C00U);
    const uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
    return {static_cast<uint16_t>(wide > 0x7F800000U ? 0x7E00U : code | sign)};
  }
};

template <int Size>
void copy(std::byte* to, const std::byte* from, int64_t count) {
  std::memcpy(to, from, count * Size);
}

template <class To, class From>
void convert(std::byte* __restrict to, const std::byte* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From in;
    std::memcpy(&in, from + i * sizeof in, sizeof in);
    const To out = narrow<To>(widen(in));
    std::memcpy(to + i * sizeof out, &out, sizeof out);
  }
}

template <class To>
Converter converter_to(DType from) {
  if (from == DType::F32) return convert<To, float>;
  if (from == DType::BF16) return convert<To, Bf16>;
  return from == DType::F16 ? convert<To, Half> : nullptr;
}

}  // namespace

Converter converter(DType to, DType from) {
  if (to == from) {
    const int64_t size = size_of(to);
    return size == 1 ? copy<1> : size == 2 ? copy<2> : size == 4 ? copy<4> : copy<8>;
  }
  if (to == DType::F32) return converter_to<float>(from);
  if (to == DType::F16) return converter_to<RoundedHalf>(from);
  return to == DType::BF16 ? converter_to<Bf16>(from) : nullptr;
}

}  // namespace trainer::weights
