#include "kernels/api/dtype.h"

#include <array>

namespace trainer {

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 7> kNames{
      "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float64", "int32"};
  return kNames.at(static_cast<size_t>(dtype));
}

}  // namespace trainer
