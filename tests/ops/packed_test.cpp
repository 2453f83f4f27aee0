#include "tests/ops/packed.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/cpu/attention_schedule.h"
#include "kernels/cpu/backend.h"
#include "tests/ops/operands.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using namespace kernels;

TEST_CASE("packed attention gives each sequence what it gets alone") {
  for (const int threads : {1, 2, 5}) {
    Device device(cpu::make_backend(threads));
    for (const PackedAttention& shape : packed_attentions()) {
      INFO(shape.packed().name, ", ", threads, " threads");
      const Outcome packed = shape.packed().run(device, DType::F32);
      const Outcome alone = shape.alone().run(device, DType::F32);
      CHECK((packed.outputs == alone.outputs));
      // Threads that share a head add its gradients in another order.
      CHECK(relative_error(packed.gradients[0], alone.gradients[0]) <= (threads == 1 ? 0 : 1e-6));
    }
  }
}

TEST_CASE("packed RoPE, embeddings and dropout give each sequence what it gets alone") {
  Device device(cpu::make_backend(1));
  const std::vector<int32_t> lengths{5, 1, 11, 2};
  constexpr int64_t kWidth = 12;
  const auto run = [&](bool together) {
    Rig rig(device, DType::F32, {});
    const Packing packing(rig, lengths);
    const Tensor ids = rig.ids(packing.rows(), 7);
    const Tensor table = rig.constant(DType::F32, {packing.longest, kWidth});
    const Tensor x = rig.constant(DType::F32, {packing.rows(), kWidth});
    const Tensor out = rig.constant(DType::F32, {packing.rows(), kWidth});
    const int32_t* positions = together ? packing.positions.data<int32_t>() : nullptr;
    for (size_t index = 0; index < lengths.size(); ++index) {
      const int32_t first = packing.starts[index];
      const Matrix rows = x.rows(first, lengths[index]).matrix();
      const int32_t* own = together ? positions + first : nullptr;
      // A packed call is told of sequences only by the positions and places.
      const int64_t seq_len = together ? 1 : lengths[index];
      Dropout mask = packing.dropout(rig, 0.3);
      if (together) {
        mask.first_row = first;
      } else {
        mask.places = nullptr;
        mask.first_sample += Packing::sample_of(index);
      }
      device.launch(Embedding{ids.data<int32_t>() + first, table.matrix(), table.matrix(), rows,
                              seq_len, 0, own});
      device.launch(Rope{rows, table.matrix(), seq_len, false, own});
      device.launch(DropoutAdd{rows, {}, out.rows(first, rows.rows).matrix(), mask});
    }
    return download(device, out);
  };
  CHECK(run(true) == run(false));
}

/// A call that is only measured, never launched.
Attention shape_of(int64_t batch, int64_t seq_len, int64_t rows, const ops::Heads& heads) {
  const Matrix queries{nullptr, DType::BF16, rows, heads.query * heads.width};
  const Matrix keys{nullptr, DType::BF16, rows, heads.key_value * heads.width};
  return {batch,   seq_len, heads.query, heads.key_value, heads.width, 1,
          queries, keys,    keys,        queries};
}

Attention shape_of(const std::vector<int32_t>& starts, const ops::Heads& heads) {
  std::vector<int32_t> lengths(starts.size());
  std::adjacent_difference(starts.begin(), starts.end(), lengths.begin());
  Attention call =
      shape_of(std::ssize(starts) - 1, std::ranges::max(lengths), starts.back(), heads);
  call.cu_seqlens = starts.data();
  call.host_cu_seqlens = starts;
  return call;
}

TEST_CASE("packed attention counts the FLOPs of its real lengths") {
  constexpr ops::Heads kHeads{9, 3, 64};
  const auto flops_of = [](Attention call) {
    call.window = 100;
    Flops flops;
    flops.add(call);
    return flops.bf16;
  };
  const std::vector<int32_t> starts{0, 20, 620};
  Attention packed = shape_of(starts, kHeads);
  CHECK(flops_of(packed) == doctest::Approx(flops_of(shape_of(1, 20, 20, kHeads)) +
                                            flops_of(shape_of(1, 600, 600, kHeads))));
  packed = shape_of(2, 600, 1200, kHeads);
  packed.cu_seqlens = starts.data();
  CHECK(flops_of(packed) == doctest::Approx(2 * flops_of(shape_of(1, 600, 600, kHeads))));
}

TEST_CASE("packed attention needs no more workspace than a call that could hold it") {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int32_t>(random() % most); };
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t kv_heads = up_to(8);
    const ops::Heads heads{kv_heads * up_to(8), kv_heads, int64_t{16} * up_to(8)};
    const int64_t batch = up_to(40);
    const int64_t seq_len = up_to(3000);
    std::vector<int32_t> starts{0};
    for (int64_t left = up_to(batch * seq_len); left > 0;
         left -= starts.back() - starts.rbegin()[1])
      starts.push_back(starts.back() + up_to(std::min(left, seq_len)));
    Attention planned = shape_of(batch, seq_len, batch * seq_len, heads);
    planned.choice = {trial % 2 == 0, trial % 4 < 2};
    if (trial % 3 == 0) planned.cu_seqlens = starts.data();
    Attention packed = shape_of(starts, heads);
    packed.choice = planned.choice;
    for (const Target& target : {Target{DeviceKind::Cpu, 2}, Target{DeviceKind::Cuda}}) {
      const auto backward = [&](const Attention& call) {
        return workspace_bytes(target, AttentionBackward{call, call.out, call.q, call.k, call.v});
      };
      INFO("trial ", trial);
      REQUIRE(workspace_bytes(target, packed) <= workspace_bytes(target, planned));
      REQUIRE(backward(packed) <= backward(planned));
    }
  }
}

/// The share of the threads' time that is spent on work, if a head costs its length squared.
double efficiency_of(const Attention& call, int threads) {
  double work = 0;
  double time = 0;
  for (const cpu::Wave& wave : cpu::schedule(call, threads)) {
    std::vector<double> busy(threads);
    for (int64_t task = 0; task < wave.tasks(); ++task) {
      const cpu::KeyHead& head = wave.heads[task / wave.sharers];
      const double length = head.sequence.length;
      *std::ranges::min_element(busy) += length * length / static_cast<double>(wave.sharers);
    }
    work += std::accumulate(busy.begin(), busy.end(), 0.0);
    time += threads * std::ranges::max(busy);
  }
  return work / time;
}

TEST_CASE("threads get even shares of uneven sequences") {
  constexpr ops::Heads kHeads{9, 3, 64};
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int32_t> starts{0};
    for (int sequence = 0; sequence < 4 + trial % 5; ++sequence)
      starts.push_back(starts.back() + 20 + static_cast<int32_t>(random() % 580));
    INFO("trial ", trial);
    REQUIRE(efficiency_of(shape_of(starts, kHeads), 2) > 0.9);
  }
  CHECK(efficiency_of(shape_of({0, 20, 40, 640, 660}, kHeads), 2) > 0.99);
  std::vector<int32_t> one_long(3000);
  std::iota(one_long.begin(), one_long.end(), 0);
  one_long.push_back(11000);
  CHECK(efficiency_of(shape_of(one_long, kHeads), 16) > 0.9);
}

}  // namespace
}  // namespace trainer::testing
