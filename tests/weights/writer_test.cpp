#include <cmath>

#include "framework/base/error.h"
#include "framework/weights/convert.h"
#include "framework/weights/initializer.h"
#include "framework/weights/pretrained.h"
#include "framework/weights/safetensors_writer.h"
#include "kernels/api/small_float.h"
#include "tests/support/support.h"

namespace trainer::weights {
namespace {

uint16_t to_half(float value) {
  uint16_t bits = 0;
  converter(DType::F16, DType::F32)(reinterpret_cast<std::byte*>(&bits),
                                    reinterpret_cast<const std::byte*>(&value), 1);
  return bits;
}

std::vector<float> all_of(Source& source, const std::string& name, const Shape& shape) {
  std::vector<float> values(count_of(shape));
  source.read(name, Box::full(shape), DType::F32, std::as_writable_bytes(std::span(values)));
  return values;
}

TEST_CASE("float16 is rounded to nearest, ties to even") {
  int wrong = 0;
  for (uint16_t code = 0; code < 0x7BFF; ++code) {
    const float low = Half{code}.widen();
    const float tie = (low + Half{static_cast<uint16_t>(code + 1)}.widen()) / 2;
    wrong += to_half(low) != code || to_half(-low) != (code | 0x8000) ||
             to_half(std::nextafter(tie, 0.0F)) != code || to_half(tie) != code + code % 2 ||
             to_half(std::nextafter(tie, INFINITY)) != code + 1;
  }
  CHECK(wrong == 0);
  CHECK(to_half(65519) == 0x7BFF);
  CHECK(to_half(1e30F) == 0x7C00);
  CHECK(std::isnan(Half{to_half(NAN)}.widen()));
}

TEST_CASE("written safetensors read back, also a tensor of several chunks") {
  const testing::TempDir folder;
  const Shape large{2100, 1001};
  const auto source = make_initializer(
      1, {{"w", large, InitRule::normal(1)}, {"huge", {1}, InitRule::constant(65520)}}, 1);
  OutputFile file(folder / "model.safetensors");
  write_safetensors(*source, {{"w", large}, {"zeros", {3}}}, DType::F32, file);
  const auto written = open_safetensors(folder.path());
  CHECK((all_of(*written, "w", large) == all_of(*source, "w", large)));
  CHECK(all_of(*written, "zeros", {3}) == std::vector<float>(3));

  const auto overflow = [&] { write_safetensors(*source, {{"huge", {1}}}, DType::F16, file); };
  testing::check_mentions(testing::message_of<InputError>(overflow), {"huge", "bfloat16"});
}

}  // namespace
}  // namespace trainer::weights
