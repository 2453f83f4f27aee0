// Cases for the kernels that read frozen weights in the forms in which they are stored.

#include <fmt/core.h>

#include "framework/ops/linear.h"
#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using namespace kernels;

/// Seeded values in BF16 or F16.
Tensor narrow_constant(Rig& rig, DType dtype, const Shape& shape) {
  if (dtype == DType::BF16) return rig.constant(dtype, shape);
  std::vector<uint16_t> bits;
  for (const float value : seeded_values(count_of(shape), 40))
    bits.push_back(static_cast<uint16_t>(narrow<E5m2>(value).bits << 8U | bits.size() % 256));
  Tensor tensor = rig.context.device.empty(dtype, shape);
  rig.context.device.write(tensor, bits.data());
  return tensor;
}

Weight& frozen_weight(Rig& rig, DType dtype, const Shape& shape) {
  Weight& weight = rig.frozen_weight();
  weight.shape = shape;
  weight.value = narrow_constant(rig, dtype, shape);
  return weight;
}

void add_narrow_weights(std::vector<OpCase>& cases, DType dtype) {
  for (const int64_t rows : {3, 20}) {
    cases.push_back(
        {fmt::format("linear of {} rows, frozen in {}", rows, name_of(dtype)), [=](Rig& rig) {
           const ops::Projection layer{&frozen_weight(rig, dtype, {24, 56})};
           rig.output(ops::linear(rig.context, rig.input({rows, 56}), layer));
         }});
  }
  cases.push_back({fmt::format("embedding, frozen in {}", name_of(dtype)),
                   [=](Rig& rig) {
                     const Tensor table = narrow_constant(rig, dtype, {11, 19});
                     const Tensor ids = rig.ids(7, 11);
                     const Tensor out = rig.context.activation(7, 19);
                     rig.context.device.launch(
                         Embedding{ids.data<int32_t>(), table.matrix(), {}, out.matrix()});
                     rig.result(out);
                   },
                   true});
}

void copy_windows(Rig& rig) {
  Device& device = rig.context.device;
  const Tensor halves = narrow_constant(rig, DType::F16, {9, 37});
  device.launch(Convert{halves.matrix().col_range(20, 13), halves.matrix().col_range(1, 13)});
  const Tensor wide = device.empty(DType::F32, {9, 37});
  device.launch(Convert{halves.matrix(), wide.matrix()});
  Matrix words = wide.matrix();
  words.dtype = DType::I32;
  device.launch(Convert{words.block(0, 0, 4, 30), words.block(5, 3, 4, 30)});
  rig.result(wide);
}

void dequantize(Rig& rig, int64_t group, int64_t first_col, int64_t cols) {
  const int64_t words = ceil_div(first_col + cols, group) * nf4_words(group);
  // Any float is a scale, and its bits are codes. A third fills them all.
  Values values = seeded_values(37 * words, 41);
  for (float& value : values) value /= 3;
  const Tensor stored = upload(rig.context.device, values, DType::F32, {37, words});
  Matrix packed = stored.matrix();
  packed.dtype = DType::I32;
  const Window out(rig, rig.context.dtype, 37, cols, first_col == 0 ? 8 : 1);
  rig.context.device.launch(Nf4Dequantize{packed, out.view, group, first_col});
  rig.result(out.whole);
}

}  // namespace

void add_storage_cases(std::vector<OpCase>& cases) {
  for (const DType dtype : {DType::BF16, DType::F16}) add_narrow_weights(cases, dtype);
  cases.push_back({"copies of float16 and int32 windows", copy_windows, true});
  for (const Shape& size :
       {Shape{64, 0, 192}, Shape{64, 32, 100}, Shape{16, 5, 27}, Shape{1, 0, 9}}) {
    cases.push_back({"NF4 " + to_string(size),
                     [=](Rig& rig) { dequantize(rig, size[0], size[1], size[2]); }, true});
  }
}

}  // namespace trainer::testing
