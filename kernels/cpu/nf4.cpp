#include "kernels/cpu/team.h"

namespace trainer::kernels::cpu {
namespace {

constexpr Nf4Levels kLevels = nf4_levels();

/// `count` values of one group, from its column `first`.
template <class T>
void decode_group(const uint32_t* words, int64_t first, int64_t count, T* out) {
  const float scale = float_from_bits(words[0]);
  T values[kNf4Codes];
  for (int code = 0; code < kNf4Codes; ++code) values[code] = narrow<T>(kLevels.at[code] * scale);
  const auto* bytes = reinterpret_cast<const uint8_t*>(words + 1) + first / 2;
  T* const end = out + count;
  if (first % 2 == 1) *out++ = values[*bytes++ & 0xFU];
  for (; end - out >= 2; out += 2) {
    const uint8_t pair = *bytes++;
    out[0] = values[pair >> 4U];
    out[1] = values[pair & 0xFU];
  }
  if (out < end) *out = values[*bytes >> 4U];
}

}  // namespace

void run(const Nf4Dequantize& call, const Team& team) {
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    for_rows(team, call.out, [&](int64_t row) {
      const int64_t step = nf4_words(call.group);
      const uint32_t* words = call.packed.row<uint32_t>(row) + call.first_col / call.group * step;
      int64_t first = call.first_col % call.group;
      for (int64_t col = 0; col < call.out.cols; words += step, first = 0) {
        const int64_t count = std::min(call.group - first, call.out.cols - col);
        decode_group(words, first, count, call.out.row<T>(row) + col);
        col += count;
      }
    });
  });
}

}  // namespace trainer::kernels::cpu
