#include "framework/weights/convert.h"

#include "kernels/api/small_float.h"

namespace trainer::weights {
namespace {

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
  return to == DType::BF16 ? converter_to<Bf16>(from) : nullptr;
}

}  // namespace trainer::weights
