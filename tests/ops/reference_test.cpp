// The tiled CPU kernels against their definitions, written as plain loops.

#include <algorithm>
#include <random>

#include "framework/ops/attention.h"
#include "framework/ops/elementwise.h"
#include "kernels/cpu/backend.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

float mask_at(const Dropout& mask, int64_t sample, int64_t position, int64_t feature) {
  const Random128 bits = mask.draw(sample, position, feature / Dropout::kGroup);
  return mask.keeps(bits, static_cast<int>(feature % Dropout::kGroup)) ? mask.kept_scale() : 0.0F;
}

TEST_CASE("matmuls are exact on exact data, across block edges") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 96; ++trial) {
    const auto isa = static_cast<kernels::cpu::InstructionSet>(
        random() % (static_cast<int>(kernels::cpu::best_instruction_set()) + 1));
    Device device(kernels::cpu::make_backend(1 + trial % 5, isa));
    const auto extent = [&](int axis, int most) {
      return 1 + static_cast<int64_t>(random() % (trial % 3 == axis ? most : 60));
    };
    const bool few_rows = trial >= 48;
    const int64_t m = few_rows ? 1 + trial % 9 : extent(0, 1500);
    const int64_t n = extent(1, few_rows ? 9000 : 700);
    const int64_t k = extent(2, 700);
    const bool flip_a = !few_rows && (trial & 1) != 0;
    const bool flip_b = (trial & 2) != 0;
    const bool accumulate = (trial & 4) != 0;
    const bool with_bias = random() % 2 == 0;
    const DType in = (trial & 8) != 0 ? DType::BF16 : DType::F32;
    const DType out = accumulate && (trial & 16) == 0 ? DType::F32 : in;
    INFO("trial ", trial, ": ", m, " x ", n, " x ", k);

    const Values a = seeded_values(m * k, 1);
    const Values b = seeded_values(k * n, 2);
    const Values bias = seeded_values(n, 3);
    Values expected = seeded_values(m * (n + 1), 4);  // the spare column must stay as it is
    const Tensor left = upload(device, a, in, flip_a ? Shape{k, m} : Shape{m, k});
    const Tensor right = upload(device, b, in, flip_b ? Shape{n, k} : Shape{k, n});
    const Tensor shift = with_bias ? upload(device, bias, out, {n}) : Tensor();
    const Tensor result = upload(device, expected, out, {m, n + 1});
    device.launch(kernels::Matmul{left.matrix(), right.matrix(), result.matrix().col_range(0, n),
                                  flip_a, flip_b, accumulate, shift.matrix()});

    for (int64_t r = 0; r < m; ++r) {
      for (int64_t c = 0; c < n; ++c) {
        float& cell = expected[r * (n + 1) + c];
        cell = (accumulate ? cell : 0.0F) + (with_bias ? bias[c] : 0.0F);
        for (int64_t i = 0; i < k; ++i)
          cell += a[flip_a ? i * m + r : r * k + i] * b[flip_b ? c * k + i : i * n + c];
        if (out == DType::BF16) cell = Bf16::from(cell).widen();
      }
    }
    CHECK(relative_error(download(device, result), expected) == 0);
  }
}

TEST_CASE("a matmul's GELU epilogues give the bits of the activation's own kernels") {
  constexpr auto kGelu = kernels::ActivationKind::GeluTanh;
  for (int trial = 0; trial < 12; ++trial) {
    const DType type = trial % 2 == 0 ? DType::F32 : DType::BF16;
    const int64_t m = trial < 4 ? 2 : 203;
    const int64_t n = 411;
    const int64_t k = trial < 8 ? 40 : 420;
    INFO("trial ", trial);
    Device device(kernels::cpu::make_backend(1 + trial % 3));
    const Tensor a = upload(device, seeded_values(m * k, 1), type, {m, k});
    const Tensor b = upload(device, seeded_values(k * n, 2), type, {k, n});
    const Tensor before = upload(device, seeded_values(m * n, 3), type, {m, n});
    const auto fresh = [&] { return device.zeros(type, {m, n}); };
    const auto multiply = [&](const kernels::GeluEpilogue& gelu) {
      Tensor out = fresh();
      device.launch(
          kernels::Matmul{.a = a.matrix(), .b = b.matrix(), .out = out.matrix(), .gelu = gelu});
      return out;
    };
    const Tensor plain = multiply({});
    const Tensor expected = fresh();
    const Tensor fused = fresh();
    device.launch(kernels::Activation{kGelu, plain.matrix(), expected.matrix()});
    CHECK(download(device, multiply({.out = fused.matrix()})) == download(device, plain));
    CHECK(download(device, fused) == download(device, expected));
    device.launch(
        kernels::ActivationBackward{kGelu, before.matrix(), plain.matrix(), expected.matrix()});
    CHECK(download(device, multiply({.in = before.matrix()})) == download(device, expected));
  }
}

TEST_CASE("threads that take over each other's rows give one thread's product") {
  const auto product = [](int threads, DType type) {
    Device device(kernels::cpu::make_backend(threads));
    const Tensor a = upload(device, seeded_values(1100 * 400, 1), type, {1100, 400});
    const Tensor b = upload(device, seeded_values(400 * 400, 2), type, {400, 400});
    const Tensor bias = upload(device, seeded_values(400, 3), type, {400});
    const Tensor out = device.zeros(type, {1100, 400});
    device.launch(
        kernels::Matmul{a.matrix(), b.matrix(), out.matrix(), false, true, false, bias.matrix()});
    return download(device, out);
  };
  for (const DType type : {DType::F32, DType::BF16}) {
    const Values alone = product(1, type);
    for (const int threads : {2, 3, 7}) CHECK(product(threads, type) == alone);
  }
}

void check_attention(ops::AttentionMask reach, int threads) {
  Device device(kernels::cpu::make_backend(threads));
  Rig rig(device, DType::F32, {});
  constexpr int64_t kLength = 75;
  constexpr ops::Heads kHeads{4, 2, 12};
  rig.context.seq_len = kLength;
  const Dropout mask = rig.context.dropout("scores", 0.25);
  const Variable qkv = rig.input({2 * kLength, kHeads.qkv_features()});
  const Values x = download(device, qkv.value);
  const auto at = [&](int64_t row, int64_t head, int64_t i) {
    return x[row * kHeads.qkv_features() + head * kHeads.width + i];
  };

  Values expected;
  for (int64_t row = 0; row < 2 * kLength; ++row) {
    const int64_t query = row % kLength;
    for (int64_t head = 0; head < kHeads.query; ++head) {
      std::vector<double> out(kHeads.width);
      double total = 0;
      for (int64_t key = 0; key < (reach.causal ? query + 1 : kLength); ++key) {
        if (reach.window > 0 && std::abs(query - key) >= reach.window) continue;
        double score = 0;
        for (int64_t i = 0; i < kHeads.width; ++i)
          score += at(row, head, i) * at(row - query + key, 4 + head / 2, i);
        const double odds = std::exp(score / std::sqrt(kHeads.width));
        total += odds;
        const double kept = odds * mask_at(mask, row / kLength, head * kLength + query, key);
        for (int64_t i = 0; i < kHeads.width; ++i)
          out[i] += kept * at(row - query + key, 6 + head / 2, i);
      }
      for (const double value : out) expected.push_back(static_cast<float>(value / total));
    }
  }
  CHECK(
      relative_error(download(device, ops::attention(rig.context, qkv, kHeads, mask, reach).value),
                     expected) < 1e-6);
}

TEST_CASE("attention is softmax over the grouped keys in reach, with the documented dropout mask") {
  for (const bool causal : {true, false}) {
    for (const int64_t window : {0, 1, 9, 32, 33, 74, 1000}) {
      INFO("causal ", causal, ", window ", window);
      check_attention({causal, window}, window == 9 ? 9 : 2);
    }
  }
}

TEST_CASE(
    "attention a token at a time is attention over the whole, from a cache within the window") {
  Device device(kernels::cpu::make_backend(2));
  constexpr int64_t kLength = 45;
  constexpr ops::Heads kHeads{4, 2, 20};
  const Tensor qkv = upload(device, seeded_values(kLength * kHeads.qkv_features(), 1), DType::F32,
                            {kLength, kHeads.qkv_features()});
  for (const int64_t window : {0, 1, 7, 100}) {
    for (const int64_t prompt : {1, 7, 18}) {
      INFO("window ", window, ", prompt ", prompt);
      ops::Context context{.device = device, .seq_len = kLength};
      const Values whole =
          download(device, ops::attention(context, {qkv}, kHeads, {}, {true, window}).value);
      ops::KeyValueCache cache{kLength};
      context.cache = &cache;
      Values pieces;
      for (context.seq_len = prompt; context.first_position < kLength; context.seq_len = 1) {
        const Variable next{qkv.rows(context.first_position, context.seq_len)};
        const Values piece =
            download(device, ops::cached_attention(context, next, kHeads, window, "layer").value);
        pieces.insert(pieces.end(), piece.begin(), piece.end());
        context.first_position += context.seq_len;
      }
      CHECK(relative_error(pieces, whole) < 1e-6);
      CHECK(cache.layers.at("layer").shape() ==
            Shape{window == 0 ? kLength : std::min(window, kLength), 80});
    }
  }
}

TEST_CASE("dropout follows the documented mask, at its rate") {
  Device device(kernels::cpu::make_backend(2));
  Rig rig(device, DType::F32, {});
  constexpr int64_t kRows = 120;
  constexpr int64_t kCols = 333;
  rig.context.seq_len = 40;
  const Dropout mask = rig.context.dropout("x", 0.2);
  const Variable ones =
      rig.context.variable(upload(device, Values(kRows * kCols, 1), DType::F32, {kRows, kCols}));
  Values expected;
  for (int64_t i = 0; i < kRows * kCols; ++i)
    expected.push_back(mask_at(mask, i / kCols / 40, i / kCols % 40, i % kCols));
  CHECK(download(device, ops::dropout(rig.context, ones, mask).value) == expected);
  CHECK(std::count(expected.begin(), expected.end(), 0.0F) / double{kRows * kCols} ==
        doctest::Approx(0.2).epsilon(0.005));
}

TEST_CASE("element math matches the C library") {
  for (int i = -8600; i <= 8600; i += 7) {
    const float x = static_cast<float>(i) / 100;
    const double wide = x;
    INFO(x);
    REQUIRE(std::fabs(fast_exp(x) / std::exp(wide) - 1) < 2e-7);
    const double tolerance = 3e-7 * std::max(1.0, std::fabs(wide));
    REQUIRE(std::fabs(silu(x).value - wide / (1 + std::exp(-wide))) < tolerance);
    REQUIRE(std::fabs(gelu_erf(x).value - wide * std::erfc(-wide / std::sqrt(2.0)) / 2) <
            tolerance);
    const double inner = std::sqrt(2 / M_PI) * (wide + 0.044715 * wide * wide * wide);
    REQUIRE(std::fabs(gelu_tanh(x).value - wide * (1 + std::tanh(inner)) / 2) < tolerance);
  }
  CHECK(fast_exp(-INFINITY) == 0);
  CHECK(std::isnan(fast_exp(NAN)));
}

TEST_CASE("Philox gives its published answers") {
  const Random128 zeros = philox(0, {0, 0, 0, 0});
  CHECK(zeros.x == 0x6627E8D5);
  CHECK(zeros.w == 0x9B00DBD8);
  const Random128 pi = philox(0x299F31D0A4093822, {0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344});
  CHECK(pi.x == 0xD16CFE09);
  CHECK(pi.w == 0x24126EA1);
}

}  // namespace
}  // namespace trainer::testing
