// The backend's dealings with the runtime and cuBLASLt, as the emulator sees them.

#include "kernels/cpu/backend.h"

#include <algorithm>

#include "framework/tensor/device.h"
#include "kernels/api/cudnn_plan.h"
#include "kernels/cuda/datasheet.h"
#include "tests/cuda/emulator/broken.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::kernels {
namespace {

using testing::check_mentions;
using testing::message_of;

/// Each test starts from the emulator's defaults, and leaves them.
struct Fresh {
  Fresh() { emulator::usage() = {}; }
  Fresh(const Fresh&) = delete;
  Fresh& operator=(const Fresh&) = delete;
  ~Fresh() {
    emulator::settings() = {};
    emulator::broken_part().clear();
  }

  static std::unique_ptr<Backend> open(int index = 0) {
    return std::unique_ptr<Backend>(trainer_cuda_open(index));
  }
};

TEST_CASE_FIXTURE(Fresh, "a backend touches no GPU but its own") {
  CHECK(trainer_cuda_device_count() == 8);
  CHECK(emulator::usage().devices.empty());
  Device device(open(3));
  float value = 1;
  device.read(&value, device.zeros(DType::F32, {1}));
  CHECK(value == 0);
  CHECK(emulator::usage().devices == std::set{3});
  CHECK(emulator::usage().synchronisations == 1);
}

TEST_CASE_FIXTURE(Fresh, "absent and unsuitable GPUs are told apart") {
  check_mentions(message_of<std::runtime_error>([] { open(8); }), {"select GPU 8"});
  for (const int capability : {80, 86, 89, 90}) {
    emulator::settings().capability = capability;
    CHECK(open()->info().has_fp8 == (capability >= 89));
  }
  emulator::settings().capability = 75;
  check_mentions(message_of<std::runtime_error>([] { open(); }), {"7.5", "8.0", "device=cpu"});
  emulator::settings().devices = 0;
  CHECK(trainer_cuda_device_count() == 0);
}

TEST_CASE_FIXTURE(Fresh, "running out of memory leaves the backend usable") {
  Device device(open());
  CHECK_THROWS_AS(device.empty(DType::F32, {int64_t{1} << 31}), OutOfMemory);
  float value = 1;
  device.read(&value, device.zeros(DType::F32, {1}));
  CHECK(value == 0);
}

TEST_CASE_FIXTURE(Fresh, "a product is planned once for each shape and alignment") {
  Device device(open());
  const Tensor in = device.zeros(DType::BF16, {64, 64});
  const Tensor out = device.empty(DType::BF16, {8, 8});
  for (const int64_t first_col : {0, 1, 0, 3}) {
    for (const int64_t first_row : {0, 8, 32}) {
      const Matrix operand = in.matrix().block(first_row, first_col, 8, 8);
      device.launch(Matmul{operand, operand, out.matrix()});
    }
  }
  CHECK(emulator::usage().heuristic_queries == 2);
}

TEST_CASE_FIXTURE(Fresh, "the classifier's three products are split at a ragged vocabulary") {
  Device device(open());
  const Tensor hidden = device.zeros(DType::BF16, {16, 8});
  const Tensor table = device.zeros(DType::BF16, {2064, 8});
  const Tensor grad_table = device.empty(DType::F32, {2064, 8});
  const Tensor padded = device.zeros(DType::BF16, {16, 2064});
  for (const int64_t classes : {2056, 2057}) {
    emulator::usage() = {};
    const Matrix logits = padded.matrix().col_range(0, classes);
    const Matrix weight = table.matrix().row_range(0, classes);
    device.launch(Matmul{hidden.matrix(), weight, logits, false, true});
    device.launch(Matmul{logits, hidden.matrix(), grad_table.matrix().row_range(0, classes), true});
    device.launch(Matmul{logits, weight, hidden.matrix()});
    // The bulk is the same call both times, and the last class goes to our own kernel.
    CHECK(emulator::usage().heuristic_queries == (classes == 2056 ? 3 : 0));
  }
}

TEST_CASE_FIXTURE(Fresh,
                  "GELU is an epilogue on Hopper, and forward only if runs need not repeat") {
  const auto epilogues = [](const std::string& options) {
    const auto mlp = std::ranges::find(testing::op_cases(), "GELU MLP [56, 24, 80]" + options,
                                       &testing::OpCase::name);
    REQUIRE(mlp != testing::op_cases().end());
    emulator::usage() = {};
    Device device(open());
    Device cpu(cpu::make_backend(1));
    CHECK(testing::relative_error(mlp->run(device, DType::BF16).gradients.front(),
                                  mlp->run(cpu, DType::BF16).gradients.front()) < 1.0 / 64);
    return emulator::usage().gelu_epilogues;
  };
  CHECK(epilogues("") == 1);
  CHECK(epilogues(", not deterministic") == 2);
  emulator::broken_part() = "cublas-no-gelu";
  CHECK(epilogues(", not deterministic") == 0);
  emulator::broken_part().clear();
  emulator::settings().capability = 89;
  CHECK(epilogues(", not deterministic") == 0);
}

/// The sums of `inner` ones.
testing::Values multiply_ones(Device& device, int64_t rows, int64_t inner) {
  const auto ones = [&](int64_t height) {
    return testing::upload(device, testing::Values(height * inner, 1), DType::F32, {height, inner});
  };
  const Tensor out = device.empty(DType::F32, {rows, 8});
  device.launch(Matmul{ones(rows).matrix(), ones(8).matrix(), out.matrix(), false, true});
  return testing::download(device, out);
}

TEST_CASE_FIXTURE(Fresh, "the split-K algorithm that gives wrong sums is skipped") {
  Device device(open());
  CHECK(multiply_ones(device, 8, 4097) == testing::Values(64, 4097));
}

TEST_CASE_FIXTURE(Fresh, "a thin matmul that cuBLASLt refuses runs on our own kernel") {
  emulator::broken_part() = "cublas-thin";
  Device device(open());
  for (int call = 0; call < 2; ++call)
    CHECK(multiply_ones(device, 1, 75) == testing::Values(8, 75));
}

TEST_CASE("MFU is measured against the datasheet's dense peak") {
  CHECK(cuda::datasheet_flops("NVIDIA H100 80GB HBM3").bf16 == 989e12);
  CHECK(cuda::datasheet_flops("NVIDIA H100 PCIe").fp8 == 1513e12);
  CHECK(cuda::datasheet_flops("NVIDIA A100-SXM4-80GB").bf16 == 312e12);
  for (const char* name : {"NVIDIA RTX A1000", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"})
    CHECK(cuda::datasheet_flops(name).total() == 0);
}

TEST_CASE_FIXTURE(Fresh, "FP8 products that break cuBLASLt's rules are refused by name") {
  Device device(open());
  const Tensor codes = device.zeros(DType::E4M3, {32, 64});
  const Tensor out = device.empty(DType::BF16, {32, 32});
  const Matmul sound{codes.matrix().col_range(0, 32), codes.matrix().col_range(0, 32), out.matrix(),
                     false, true};
  device.launch(sound);
  const auto refused = [&](const std::function<void(Matmul&)>& change) {
    Matmul call = sound;
    change(call);
    check_mentions(message_of<std::runtime_error>([&] { device.launch(call); }),
                   {"cuBLASLt has no algorithm", "float8"});
  };
  refused([](Matmul& call) { call.transpose_b = false; });
  refused([](Matmul& call) { call.transpose_a = true; });
  refused([](Matmul& call) { call.a.dtype = call.b.dtype = DType::E5M2; });
  refused([](Matmul& call) { call.a.cols = call.b.cols = 24; });
  refused([](Matmul& call) { call.b.rows = call.out.cols = 20; });
  refused([](Matmul& call) { call.a.stride = 40; });
  refused([&](Matmul& call) { call.a = codes.matrix().col_range(8, 32); });
  emulator::settings().capability = 80;
  refused([](Matmul& call) { call.fast_accumulate = true; });
}

}  // namespace
}  // namespace trainer::kernels
