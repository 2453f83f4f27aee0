// The rowwise and blockwise recipes.

#include <cmath>

#include "framework/config/yaml.h"
#include "framework/transforms/fp8/block_scaled.h"
#include "kernels/cpu/backend.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

struct Matmuls {
  Values out, grad_x, grad_weight;
};

/// `weight` is [outputs, inputs].
Matmuls run_layer(fp8::Recipe recipe, const Values& x, const Values& weight, const Values& grad,
                  int64_t inputs) {
  Device device(kernels::cpu::make_backend(1));
  const int64_t tokens = std::ssize(x) / inputs;
  const Shape shape{std::ssize(weight) / inputs, inputs};
  Weight parameter{.shape = shape, .value = upload(device, weight, DType::F32, shape)};
  const auto matmul = fp8::make_block_scaled_matmul(recipe);
  Tape tape;
  ops::Context context{.device = device, .tape = &tape};
  const Variable in = context.variable(upload(device, x, DType::F32, {tokens, inputs}));
  const Variable out = ops::linear(context, in, {.weight = &parameter, .matmul = matmul.get()});
  out.grad->add(device, upload(device, grad, DType::F32, out.value.shape()));
  tape.backward();
  return {download(device, out.value), download(device, in.grad->take()),
          download(device, parameter.grad)};
}

TEST_CASE("rowwise gives torchao's three matmuls") {
  const config::Node record = config::parse_json(
      read_file(TRAINER_SOURCE_DIR "/tests/transforms/rowwise.json"), "the record");
  const auto recorded = [&](const std::string& name) {
    Values values;
    for (const config::Node& item : record.find(name)->items())
      values.push_back(static_cast<float>(item.number()));
    return values;
  };
  const Matmuls actual =
      run_layer(fp8::Recipe::Rowwise, recorded("x"), recorded("weight"), recorded("grad"), 16);
  CHECK(relative_error(actual.out, recorded("out")) < 1e-6);
  CHECK(relative_error(actual.grad_x, recorded("grad_x")) < 1e-6);
  CHECK(relative_error(actual.grad_weight, recorded("grad_weight")) < 1e-6);
}

TEST_CASE("an outlier costs precision only in its own block") {
  constexpr int64_t kTokens = 131;
  constexpr int64_t kWidth = 256;
  Values identity(kWidth * kWidth);
  for (int64_t i = 0; i < kWidth; ++i) identity[i * kWidth + i] = 1;
  Values x(kTokens * kWidth, 1);
  x[0] = std::ldexp(1.0F, 30);  // beside it, 1 rounds to 0
  const Values ones(kTokens * kWidth, 1);

  const Matmuls blocks = run_layer(fp8::Recipe::Blockwise, x, identity, ones, kWidth);
  CHECK(Values{blocks.out[0], blocks.out[127], blocks.out[128], blocks.out[kWidth]} ==
        Values{x[0], 0, 1, 1});
  CHECK(blocks.grad_x == ones);
  CHECK(blocks.grad_weight[1] == kTokens);  // the weight's gradient takes its blocks down columns
  const Matmuls rows = run_layer(fp8::Recipe::Rowwise, x, identity, ones, kWidth);
  CHECK(Values{rows.out[128], rows.out[kWidth]} == Values{0, 1});

  identity[1] = std::ldexp(1.0F, 30);
  const Values out = run_layer(fp8::Recipe::Blockwise, ones, identity, ones, kWidth).out;
  CHECK(Values{out[127], out[128]} == Values{0, 1});  // a weight's blocks are squares
}

}  // namespace
}  // namespace trainer::testing
