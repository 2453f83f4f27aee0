#include "framework/comm/world.h"
#include "framework/nn/layers.h"
#include "framework/optim/adamw.h"
#include "framework/transforms/fp8/convert.h"
#include "tests/ops/rig.h"
#include "tests/support/spy_backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

constexpr int64_t kTokens = 75;  // not a multiple of 16
constexpr int64_t kIn = 32;
constexpr int64_t kOut = 48;

struct Layers final : nn::Model {
  explicit Layers(const std::vector<nn::Linear::Spec>& specs) {
    for (nn::Linear::Spec spec : specs) {
      if (spec.name == "tied") spec.tied = &add_parameter({{"table", {16, 16}}});
      all.push_back(&add<nn::Linear>(spec));
    }
  }
  std::vector<nn::Linear*> all;
};

Values times(Values values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

/// What FP8 keeps of values that are cast so that `amax` becomes the format's largest.
template <class Narrow>
Values rounded(Values values, float amax, float largest) {
  const float scale = largest / amax;
  for (float& value : values) value = Narrow::from(value * scale).widen() / scale;
  return values;
}

/// Two converted layers on one rank, of which the first is run.
struct Bench {
  explicit Bench(const fp8::Options& options, bool input_major = false, DType master = DType::F32)
      : scaling(options, device),
        model({{.name = "a", .in_features = kIn, .out_features = kOut, .input_major = input_major},
               {.name = "b", .in_features = 16, .out_features = 16}}) {
    fp8::convert(model, options, scaling);
    model.all[0]->weight().set_storage_policy({master});
    device.launch(kernels::Convert{
        upload(device, weight, DType::F32, model.all[0]->weight().shape()).matrix(),
        model.all[0]->weight().master(device).matrix()});
    device.zero(model.all[1]->weight().master(device));
  }

  struct Products {
    Values out, grad_in, grad_weight;
  };

  /// A step whose input has amax `size`, and whose output gradient has 1 / 1024.
  Products step(float size, bool training = true) {
    nn::Parameter& parameter = model.all[0]->weight();
    scaling.measure_weights(*alone);
    parameter.weight = {.shape = parameter.shape(),
                        .value = device.empty(DType::E4M3, parameter.shape())};
    parameter.quantizer->encode(parameter.master(device).matrix(), parameter.weight.value.matrix(),
                                parameter.weight, training);
    Tape tape;
    ops::Context context{.device = device, .tape = training ? &tape : nullptr};
    const Variable x =
        context.variable(upload(device, times(input, size), DType::F32, {kTokens, kIn}));
    const Variable y = (*model.all[0])(context, x);
    if (!training) return {download(device, y.value)};
    y.grad->add(device, upload(device, grad, DType::F32, {kTokens, kOut}));
    tape.backward();
    scaling.update(*alone);
    return {download(device, y.value), download(device, x.grad->take()),
            download(device, parameter.weight.grad)};
  }

  std::map<std::string, Values> state() {
    std::map<std::string, Values> all;
    for (const Piece& piece : scaling.snapshot(1, 0)) {
      const Tensor host = piece.storage();
      REQUIRE(host.space() == kernels::Space::Host);
      all[piece.name].assign(host.data<float>(), host.data<float>() + host.count());
    }
    return all;
  }

  Device device{std::make_unique<SpyBackend>()};
  SpyBackend& spy = static_cast<SpyBackend&>(device.backend());
  std::unique_ptr<kernels::Collective> alone = comm::World().split(0);
  fp8::Scaling scaling;
  Layers model;
  const Values input = seeded_values(kTokens * kIn, 1);
  const Values weight = times(seeded_values(kIn * kOut, 2), 0.5F);
  const Values grad = times(seeded_values(kTokens * kOut, 3), 1.0F / 1024);
};

TEST_CASE("conversion allocates nothing, and skips each unfit layer alone, with its reason") {
  Device device(kernels::cpu::make_backend(1));
  Layers model(
      {{.name = "odd", .in_features = 24, .out_features = 16},
       {.name = "qk", .in_features = 16, .fused = {{"q", 24}, {"k", 8}}},
       {.name = "tied", .in_features = 16, .out_features = 16},
       {.name = "mlp.gate_up", .in_features = 16, .fused = {{"mlp.gate", 16}, {"mlp.up", 16}}},
       {.name = "last", .in_features = 16, .out_features = 16}});
  const fp8::Options options{.exclude = {"*.up", "typo"}};
  fp8::Scaling scaling(options, device);
  const fp8::Report report = fp8::convert(model, options, scaling);
  CHECK(report.converted == std::vector<std::string>{"q", "k", "last"});
  const std::map<std::string, std::string> skipped(report.skipped.begin(), report.skipped.end());
  check_mentions(skipped.at("odd"), {"24", "16"});
  check_mentions(skipped.at("tied"), {"tied"});
  check_mentions(skipped.at("mlp.gate"), {"*.up", "fused"});
  CHECK(report.unused_patterns == std::vector<std::string>{"typo"});
  CHECK(device.device_pool().peak_bytes() + device.host_pool().peak_bytes() == 0);
}

TEST_CASE("all three matmuls are those of the rounded operands") {
  for (int variant = 0; variant < 8; ++variant) {
    INFO(variant);
    const bool input_major = (variant & 1) != 0;
    const bool hybrid = (variant & 2) != 0;
    const bool delayed = (variant & 4) != 0;
    Bench bench({.recipe = delayed ? fp8::Recipe::Delayed : fp8::Recipe::Current,
                 .format = hybrid ? fp8::Format::Hybrid : fp8::Format::E4m3},
                input_major);
    const Values w = rounded<E4m3>(bench.weight, 0.5F, 448);
    const Values g = hybrid ? rounded<E5m2>(bench.grad, 1.0F / 1024, 57344)
                            : rounded<E4m3>(bench.grad, 1.0F / 1024, 448);
    // The first step has no history. In the second, delayed scaling saturates at the first's amax.
    for (const float size : {3.0F, 5.0F}) {
      const Values x = rounded<E4m3>(times(bench.input, size), delayed ? 3 : size, 448);
      Bench::Products expected{Values(kTokens * kOut), Values(kTokens * kIn), Values(kIn * kOut)};
      for (int64_t index = 0; index < kTokens * kIn * kOut; ++index) {
        const int64_t t = index / (kIn * kOut);
        const int64_t i = index / kOut % kIn;
        const int64_t o = index % kOut;
        const int64_t at = input_major ? i * kOut + o : o * kIn + i;
        expected.out[t * kOut + o] += x[t * kIn + i] * w[at];
        expected.grad_in[t * kIn + i] += g[t * kOut + o] * w[at];
        expected.grad_weight[at] += g[t * kOut + o] * x[t * kIn + i];
      }
      const Bench::Products actual = bench.step(size);
      CHECK(relative_error(actual.out, expected.out) < 2e-6);
      CHECK(relative_error(actual.grad_in, expected.grad_in) < 2e-6);
      CHECK(relative_error(actual.grad_weight, expected.grad_weight) < 2e-6);
    }
  }
}

TEST_CASE("delayed scales follow the history") {
  const auto input_scales = [](fp8::AmaxAlgorithm algorithm) {
    Bench bench({.amax_history_len = 2, .amax_compute_algo = algorithm, .margin = 1});
    Values scales;
    for (const float size : {0.0F, 8.0F, 2.0F, 0.0F, 1.0F}) {
      bench.step(100, false);
      bench.step(size);
      scales.push_back(bench.state()["fp8/a/scale"][0]);
    }
    CHECK(bench.state()["fp8/a/amax_history"] ==
          Values{1, 2, 0.5F, 0.5F, 1.0F / 1024, 1.0F / 1024});
    CHECK(bench.state()["fp8/a/scale"][2] == 57344 * 512);
    return scales;
  };
  CHECK(input_scales(fp8::AmaxAlgorithm::Max) == Values{0, 28, 28, 28, 112});
  CHECK(input_scales(fp8::AmaxAlgorithm::MostRecent) == Values{0, 28, 112, 112, 224});
}

TEST_CASE(
    "from the third step the optimizer casts the weights, to the codes of a cast of its own") {
  struct Trace {
    std::vector<Values> codes;
    Shape rows_cast;
    std::map<std::string, Values> state;
  };
  DType master = DType::F32;
  SUBCASE("fp32 state") {}
  SUBCASE("bf16 state") { master = DType::BF16; }
  const auto train = [master](fp8::Recipe recipe, bool fused) {
    Bench bench({.recipe = recipe, .amax_history_len = 2}, false, master);
    Device& device = bench.device;
    nn::Parameter& parameter = bench.model.all[0]->weight();
    optim::AdamW optimizer({}, 0, {&parameter}, device);
    if (fused) parameter.quantized_rows = kOut;
    optimizer.allocate();
    parameter.quantized_rows = kOut;
    device.write(parameter.grad(device), seeded_values(kIn * kOut, 4).data());
    Trace trace;
    device.on_launch = [&](const kernels::Kernel& kernel) {
      if (const auto* cast = std::get_if<kernels::Fp8Cast>(&kernel))
        trace.rows_cast.push_back(cast->in.rows());
    };
    for (int64_t step = 1; step <= 4; ++step) {
      bench.scaling.measure_weights(*bench.alone);
      trace.codes.push_back(download(device, parameter.quantized_shard(device, true)));
      trace.codes.push_back(download(device, parameter.weight.inverse_scale));
      parameter.release_quantized();
      bench.scaling.update(*bench.alone);
      optimizer.update(step, 0.1, device.zeros(DType::F64, {1}));
    }
    device.on_launch = nullptr;
    trace.state = bench.state();
    return trace;
  };
  const Trace fused = train(fp8::Recipe::Delayed, true);
  const Trace apart = train(fp8::Recipe::Delayed, false);
  CHECK(fused.rows_cast == Shape{kOut, kOut, 0, 0});
  CHECK(apart.rows_cast == Shape(4, kOut));
  CHECK(fused.codes == apart.codes);
  CHECK(fused.state == apart.state);
  CHECK(train(fp8::Recipe::Current, true).rows_cast == Shape(4, kOut));
}

TEST_CASE(
    "the state of all layers reaches the host in one copy, and comes back rescaled if need be") {
  Bench bench({.amax_history_len = 2});
  bench.step(4);
  const int64_t before = bench.spy.copies_to_host;
  std::map<std::string, Values> saved = bench.state();
  CHECK(bench.spy.copies_to_host == before + 1);
  CHECK(saved.size() == 4);

  const auto read = [&](const std::string& name) { return saved.at(name); };
  Bench same({.amax_history_len = 2});
  CHECK(same.scaling.restore(read).empty());
  CHECK(same.state() == saved);
  Bench changed({.format = fp8::Format::E4m3, .amax_history_len = 1, .margin = 2});
  CHECK(changed.scaling.restore(read).size() == 1);
  CHECK(changed.state()["fp8/a/scale"] == Values{28, 224, 112 * 1024});
}

}  // namespace
}  // namespace trainer::testing
