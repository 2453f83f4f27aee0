// Waits that whole runs cannot miss, because another happens to lie near. Each case leaves work
// queued, which the emulator does not run until it has to.

#include "framework/checkpoint/reader.h"
#include "framework/checkpoint/writer.h"
#include "framework/engine/batches.h"
#include "framework/optim/adamw.h"
#include "framework/telemetry/timed_backend.h"
#include "framework/transforms/fp8/scaling.h"
#include "framework/weights/staging.h"
#include "tests/cuda/module.h"
#include "tests/ops/rig.h"
#include "tests/support/spy_backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

const Values kSeven{7};

void write_seven(std::span<std::byte> bytes) { *reinterpret_cast<float*>(bytes.data()) = 7; }

struct Gpu {
  /// A host tensor that holds 0, and 7 once the compute stream has passed this point.
  Tensor seven_on_its_way() {
    const Tensor host = device.host(DType::F32, {1});
    device.zero(host);
    device.copy(host, seven);
    return host;
  }

  Device device{open_cuda(0)};
  Tensor seven = upload(device, kSeven, DType::F32, {1});
  comm::World alone;
};

class Sevens final : public data::Dataset {
 public:
  int64_t size() const override { return 1; }
  std::vector<data::Field> fields() const override { return {{"x", DType::F32, {1}}}; }
  int64_t seq_len() const override { return 1; }
  int64_t weight(int64_t /*index*/) const override { return 1; }
  void read(int64_t /*index*/, std::span<std::byte* const> out) const override {
    read_padding(out);
  }
  void read_padding(std::span<std::byte* const> out) const override {
    write_seven({out[0], sizeof(float)});
  }
};

TEST_CASE_FIXTURE(Gpu, "a batch is not copied under a kernel that had its memory before") {
  const std::byte* const freed = device.zeros(DType::F32, {1}).data();
  const Sevens dataset;
  engine::RankBatch batch(dataset, {1, 1, 1}, {}, device);
  batch.fill([](int64_t place) { return place; }, alone, Stream::Transfer);
  device.order(Stream::Compute, Stream::Transfer);
  const Tensor sample = batch.micro_batch(0).tensors.at("x");
  REQUIRE(sample.data() == freed);
  CHECK(download(device, sample) == kSeven);
}

TEST_CASE_FIXTURE(Gpu, "a checkpoint holds what was still being copied to a host tensor") {
  const TempDir folder;
  checkpoint::Writer writer({folder.path()}, device, alone);
  const Box box = Box::full({1});
  writer.save(1, {{{"x", {1}, DType::F32, box, [host = seven_on_its_way()] { return host; }}}});
  writer.finish();
  Values saved(1);
  checkpoint::Reader(writer.folder_of(1), alone)
      .read("x", box, DType::F32, std::as_writable_bytes(std::span(saved)));
  CHECK(saved == kSeven);
}

TEST_CASE_FIXTURE(Gpu, "an offloaded weight is home when the compute stream has passed its step") {
  nn::Parameter weight({{"x", {1}}}, nn::Parameter::Precision::Full);
  weight.set_storage_policy({.on_host = true});
  float& master = *weight.master(device).data<float>() = 2;
  device.write(weight.grad(device), kSeven.data());
  optim::AdamW adamw({}, 1.0, {&weight}, device);
  const Tensor squares = device.zeros(DType::F64, {1});
  adamw.add_grad_squares(squares);
  adamw.update(1, 0.5, squares);
  device.synchronize();
  CHECK(master == doctest::Approx(1.5));
}

TEST_CASE_FIXTURE(Gpu, "a snapshot of the FP8 scales can be read at once") {
  nn::Parameter weight({{"x", {16, 16}}}, nn::Parameter::Precision::Activations);
  fp8::Scaling scaling({.recipe = fp8::Recipe::Delayed, .amax_history_len = 1}, device);
  scaling.add_layer("x", weight);
  scaling.restore([](const std::string& /*name*/) { return Values(3, 7); });
  // The snapshot's memory may be that from which the state was uploaded.
  device.zero(device.host(DType::F32, {6}));
  CHECK(*scaling.snapshot(1, 0).back().storage().data<float>() == 7);
}

TEST_CASE_FIXTURE(Gpu, "staging buffers are not given up while a copy reads them") {
  const Tensor target = device.zeros(DType::F32, {1});
  weights::Staging(device, 16, 4).upload(target, write_seven);
  const Tensor next_owner = device.host(DType::F32, {1});
  device.zero(next_owner);
  CHECK(download(device, target) == kSeven);
}

TEST_CASE_FIXTURE(Gpu, "a queued write waits for nothing, and keeps its staging memory") {
  const Tensor earlier = seven_on_its_way();
  const Tensor target = device.empty(DType::F32, {1});
  device.queue_write(target, kSeven.data());
  CHECK(*earlier.data<float>() == 0);
  device.zero(device.host(DType::F32, {1}));
  CHECK(download(device, target) == kSeven);
}

TEST_CASE_FIXTURE(Gpu, "staging that has finished has nothing queued") {
  weights::Staging staging(device, 16, 4);
  const Tensor earlier = seven_on_its_way();
  const Tensor target = device.empty(DType::F32, {1});
  staging.upload(target, write_seven);
  staging.finish();
  CHECK(*earlier.data<float>() == 7);
}

TEST_CASE("a snapshot whose copies failed is not saved") {
  auto backend = std::make_unique<SpyBackend>();
  backend->on_synchronize = [&spy = *backend] {
    if (spy.copies_to_host > 0) throw std::runtime_error("the GPU has failed");
  };
  Device device(std::move(backend));
  const TempDir folder;
  const comm::World alone;
  checkpoint::Writer writer({folder.path()}, device, alone);
  Tensor x = device.zeros(DType::F32, {1});
  CHECK_THROWS(writer.save(1, {{{"x", {1}, DType::F32, Box::full({1}), [&] { return x; }}}}));
  CHECK_FALSE(std::filesystem::exists(writer.folder_of(1)));
}

TEST_CASE_FIXTURE(Gpu, "a profile's host and GPU clocks start together") {
  const Tensor host = seven_on_its_way();
  telemetry::Recorder().restart_clock(device.backend());
  CHECK(*host.data<float>() == 7);
}

TEST_CASE_FIXTURE(Gpu, "reading a timestamp waits for its stream") {
  const auto start = device.backend().timestamp(Stream::Compute);
  const Tensor host = seven_on_its_way();
  CHECK(device.backend().timestamp(Stream::Compute)->seconds_since(*start) >= 0);
  CHECK(*host.data<float>() == 7);
}

}  // namespace
}  // namespace trainer::testing
