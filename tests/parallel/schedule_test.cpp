#include "framework/parallel/schedule.h"

#include <future>

#include "framework/nn/layers.h"
#include "kernels/cpu/backend.h"
#include "kernels/meta/backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

/// Writes F or B, and the micro-batch, for each pass through it.
class Witness final : public nn::Unit {
 public:
  Witness(std::string& passes, std::string chunk)
      : passes_(passes),
        chunk_(std::move(chunk)),
        linear_(add<nn::Linear>(
            nn::Linear::Spec{.name = "layer", .in_features = 8, .out_features = 8})) {}

  int64_t stage_input_width() const override { return 8; }
  Variable forward(ops::Context& context, const nn::Batch& /*batch*/, const Variable& x) override {
    const std::string number = std::to_string(context.first_sample) + chunk_;
    passes_ += "F" + number;
    context.tape->record([this, number] { passes_ += "B" + number; });
    return linear_(context, x.value ? x : context.variable(context.activation(1, 8)));
  }

 private:
  std::string& passes_;
  std::string chunk_;
  nn::Linear& linear_;
};

struct Pipeline final : nn::Model {
  Pipeline(int stage, int64_t micro_batches, int chunks = 1) {
    for (int unit = 0; unit < 3 * chunks; ++unit)
      add_unit<Witness>(passes, chunks == 1 ? "" : unit < 3 ? "a" : "b");
    parallel::Fsdp::Plan plan;
    for (int unit = stage; unit < 3 * chunks; unit += 3)
      plan.chunks.push_back(std::span(units()).subspan(unit, 1));
    const parallel::Mesh mesh(device, comm::World(), {.rank = stage, .ranks = 3, .stages = 3});
    parallel::Fsdp fsdp(*this, device, mesh, plan);
    parallel::accumulate(fsdp, {device}, micro_batches, [](int64_t index) {
      return parallel::MicroBatch{{}, index};
    });
    fsdp.release_weights();
  }

  static inline Device device{kernels::meta::make_backend({})};  // outlives the parameters
  std::string passes;
};

TEST_CASE("a stage fills the pipeline, then takes one backward pass for each forward") {
  CHECK(Pipeline(0, 5).passes == "F0F1F2B0F3B1F4B2B3B4");
  CHECK(Pipeline(1, 5).passes == "F0F1B0F2B1F3B2F4B3B4");
  CHECK(Pipeline(2, 5).passes == "F0B0F1B1F2B2F3B3F4B4");
  CHECK(Pipeline(0, 1).passes == "F0B0");
  CHECK(Pipeline(0, 2).passes == "F0F1B0B1");
}

TEST_CASE("an interleaved stage takes a micro-batch for each stage through each of its chunks") {
  CHECK(Pipeline(0, 6, 2).passes ==
        "F0aF1aF2aF0bF1bF2bF3aF4aB0bF5aB1bF3bB2bF4bB0aF5bB1aB2aB3bB4bB5bB3aB4aB5a");
  CHECK(Pipeline(2, 6, 2).passes ==
        "F0aF1aF2aF0bB0bF1bB1bF2bB2bF3aB0aF4aB1aF5aB2aF3bB3bF4bB4bF5bB5bB3aB4aB5a");
  CHECK(Pipeline(1, 1, 2).passes == "F0aF0bB0bB0a");
}

/// Its all-gather lasts as long as a function.
struct StuckGroup final : kernels::Collective {
  explicit StuckGroup(std::function<void()> during) : during(std::move(during)) {}
  int rank() const override { return 0; }
  int size() const override { return 2; }
  void all_gather(std::span<const kernels::Buffer> /*buffers*/) override { during(); }
  void reduce_scatter(std::span<const kernels::Buffer> /*buffers*/) override {}
  void all_reduce(std::span<const kernels::Buffer> /*buffers*/,
                  kernels::Reduction /*reduction*/) override {}
  void exchange(int /*peer*/, const kernels::Buffer& /*outgoing*/,
                const kernels::Buffer& /*incoming*/) override {}
  void all_to_all(std::span<const kernels::Message> /*outgoing*/,
                  std::span<const kernels::Message> /*incoming*/) override {}

  std::function<void()> during;
};

TEST_CASE("activations pass a prefetch that is still on its way") {
  Device meta(kernels::meta::make_backend({}));
  const parallel::Mesh mesh(
      meta, comm::World(),
      {.ranks = 8, .shards = 2, .tensor = 2, .stages = 2, .context = 2, .expert = 2});
  Device device(kernels::cpu::make_backend(1));
  for (const kernels::Collective* axis :
       {&mesh.tensor(), &mesh.stages(), &mesh.context(), &mesh.experts()}) {
    std::promise<void> passed;
    bool in_time = false;
    const auto shards = device.backend().connect(
        std::make_unique<StuckGroup>([&] {
          in_time =
              passed.get_future().wait_for(std::chrono::seconds(30)) == std::future_status::ready;
        }),
        mesh.shards().stream());
    const auto group =
        device.backend().connect(std::make_unique<StuckGroup>([] {}), axis->stream());
    shards->all_gather({});
    device.communicate(*group, [&] { group->all_gather({}); });
    passed.set_value();
    device.synchronize(Stream::Communication);
    CHECK(in_time);
  }
}

}  // namespace
}  // namespace trainer::testing
