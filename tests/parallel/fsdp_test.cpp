#include "framework/nn/layers.h"
#include "framework/parallel/schedule.h"
#include "kernels/meta/backend.h"
#include "tests/support/spy_backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using Look = std::function<void()>;

parallel::MicroBatch no_samples(int64_t /*index*/) { return {}; }

/// A linear layer that takes a look in both passes, and has a parameter that it never uses.
class Probe final : public nn::Unit {
 public:
  explicit Probe(const Look& look)
      : look_(look),
        linear_(add<nn::Linear>(
            nn::Linear::Spec{.name = "probe", .in_features = 8, .out_features = 8})) {
    add_parameter({{"unused", {3}}});
  }

  Variable forward(ops::Context& context, const nn::Batch& /*batch*/, const Variable& x) override {
    const auto look = [this] {
      CHECK(static_cast<bool>(linear_.weight().weight.value));
      look_();
    };
    look();
    context.tape->record(look);
    return linear_(context, x.value ? x : context.variable(context.activation(2, 8)));
  }

 private:
  const Look& look_;
  nn::Linear& linear_;
};

struct Probes final : nn::Model {
  Probes() {
    add_parameter({{"root", {5, 8}}});
    for (int unit = 0; unit < 6; ++unit) add_unit<Probe>(look);
  }

  /// How many units are gathered at each look, over two micro-batches.
  std::vector<int> gathered_units(Device& device, parallel::Strategy strategy) {
    const parallel::Mesh mesh(device, comm::World(), {.rank = 3, .ranks = 4, .shards = 4});
    parallel::Fsdp fsdp(*this, device, mesh, {{units()}, strategy});
    CHECK(device.device_pool().peak_bytes() == 0);
    std::vector<int> counts;
    look = [&] {
      counts.push_back(0);
      for (nn::Unit* unit : units()) counts.back() += unit->parameters()[0]->weight.value ? 1 : 0;
    };
    parallel::accumulate(fsdp, {device}, 2, no_samples);
    fsdp.release_weights();
    int64_t owned = 0;
    for (const nn::Parameter* parameter : parameters()) owned += count_of(parameter->shard_shape());
    CHECK(device.device_pool().live_bytes() == 2 * 4 * owned);  // masters and gradients
    return counts;
  }

  Look look;
};

TEST_CASE("full_shard gathers the running unit and the next, and no more") {
  const std::vector<int> pass{2, 2, 2, 2, 2, 1};
  std::vector<int> expected;
  for (int i = 0; i < 4; ++i) expected.insert(expected.end(), pass.begin(), pass.end());
  Device device(kernels::meta::make_backend({}));
  CHECK(Probes().gathered_units(device, parallel::Strategy::FullShard) == expected);
}

TEST_CASE("shard_grad_op keeps what it has gathered until the step ends") {
  std::vector<int> expected{2, 3, 4, 5};
  expected.resize(24, 6);
  Device device(kernels::meta::make_backend({}));
  CHECK(Probes().gathered_units(device, parallel::Strategy::ShardGradOp) == expected);
}

TEST_CASE("a quantized form encodes a shard once a step, however often it is gathered") {
  struct Counter final : nn::WeightQuantizer {
    DType dtype() const override { return DType::E4M3; }
    void encode(const Matrix& /*master*/, const Matrix& /*out*/, Weight& /*weight*/,
                bool /*training*/) override {
      ++calls;
    }
    int calls = 0;
  };
  Device device(kernels::meta::make_backend({}));
  Probes model;
  auto& wire = model.units()[2]->parameters()[1]->quantizer = std::make_unique<Counter>();
  model.gathered_units(device, parallel::Strategy::FullShard);
  CHECK(static_cast<Counter&>(*wire).calls == 1);
}

TEST_CASE("after the first step, training asks the backend for no more memory") {
  Device device(std::make_unique<SpyBackend>());
  const parallel::Mesh mesh(device, comm::World(), {});
  Probes model;
  model.look = [] {};
  parallel::Fsdp fsdp(model, device, mesh, {{model.units()}});
  for (nn::Parameter* parameter : model.parameters()) device.zero(parameter->master(device));
  Shape allocations;
  for (int step = 0; step < 3; ++step) {
    parallel::accumulate(fsdp, {device, DType::BF16}, 1, no_samples);
    fsdp.release_weights();
    allocations.push_back(static_cast<SpyBackend&>(device.backend()).allocations);
  }
  CHECK(allocations[0] > 1);
  CHECK(allocations == Shape(3, allocations[0]));
}

TEST_CASE("the shards of a fused parameter cover each part exactly once") {
  Device device(kernels::meta::make_backend({}));
  for (int shards = 1; shards <= 12; ++shards) {
    Shape next_row(3);
    for (int rank = 0; rank < shards; ++rank) {
      nn::Parameter fused({{"q", {5, 2}}, {"k", {1, 2}}, {"v", {3, 2}}},
                          nn::Parameter::Precision::Full);
      fused.shard = parallel::shard_of(9, {rank, shards, shards});
      std::vector<Piece> pieces;
      fused.publish(
          "", [&] { return fused.master(device); }, pieces);
      const float* next = fused.master(device).data<float>();
      for (size_t part = 0; part < 3; ++part) {
        const Box& box = pieces[part].box;
        CHECK(pieces[part].storage().shape() == box.extent);
        if (box.count() == 0) continue;
        CHECK(box.offset[0] == next_row[part]);
        CHECK(pieces[part].storage().data<float>() == next);
        next_row[part] += box.extent[0];
        next += box.count();
      }
    }
    CHECK(next_row == Shape{5, 1, 3});
  }
}

}  // namespace
}  // namespace trainer::testing
