// The op cases on the CUDA backend, emulated or real, against the CPU backend.

#include <algorithm>
#include <set>

#include "kernels/cpu/backend.h"
#include "tests/cuda/module.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using namespace kernels;

/// Lends a backend to a pool in such a way that each new tensor is an allocation of its own, whose
/// ends the emulator or compute-sanitizer can guard. Notes the kinds of kernel that pass through.
class Unsegmented final : public Backend {
 public:
  Unsegmented(Backend& backend, std::set<size_t>& launched)
      : backend_(backend), info_(backend.info()), launched_(launched) {
    info_.segment_bytes = 0;
  }

  const DeviceInfo& info() const override { return info_; }
  void* allocate(Space space, int64_t bytes) override { return backend_.allocate(space, bytes); }
  void release(Space space, void* data, int64_t bytes) noexcept override {
    backend_.release(space, data, bytes);
  }
  void launch(const Kernel& kernel, void* workspace) override {
    launched_.insert(kernel.index());
    backend_.launch(kernel, workspace);
  }
  void copy(void* to, const void* from, int64_t bytes, Direction direction,
            Stream stream) override {
    backend_.copy(to, from, bytes, direction, stream);
  }
  std::unique_ptr<Event> record(Stream stream) override { return backend_.record(stream); }
  void wait(Stream stream, const Event& event) override { backend_.wait(stream, event); }
  void synchronize(const Event& event) override { backend_.synchronize(event); }
  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group) override {
    return backend_.connect(std::move(host_group));
  }

 private:
  Backend& backend_;
  DeviceInfo info_;
  std::set<size_t>& launched_;
};

bool multiplies_fp8(const OpCase& op) { return op.name.starts_with("FP8 products"); }

double tolerance_of(const OpCase& op, DType dtype) {
  if (op.exact) return 0;
  if (dtype == DType::BF16) return 1.0 / 64;  // two units in the last place of the largest value
  return multiplies_fp8(op) ? 1e-3 : 1e-5;    // FP8 tensor cores keep a narrow running sum
}

void check_each(const char* kind, const std::vector<Values>& actual,
                const std::vector<Values>& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO(std::string(kind), " ", i);
    // What is zero in theory, such as the gradient of a lone key, is rounding error in practice.
    const auto negligible = [](float value) { return std::fabs(value) < 1e-6F; };
    if (tolerance > 0 && std::ranges::all_of(expected[i], negligible)) {
      CHECK(std::ranges::all_of(actual[i], negligible));
    } else {
      CHECK(relative_error(actual[i], expected[i]) <= tolerance);
    }
  }
}

TEST_CASE("every kernel agrees with the CPU's, and repeats exactly") {
  const auto gpu = open_cuda(0);
  Device cpu(cpu::make_backend(1));
  std::set<size_t> launched;
  for (const OpCase& op : op_cases()) {
    if (multiplies_fp8(op) && !gpu->info().has_fp8) continue;
    for (const DType dtype : {DType::F32, DType::BF16}) {
      INFO(op.name, " in ", name_of(dtype));
      Device device(std::make_unique<Unsegmented>(*gpu, launched));
      const Outcome expected = op.run(cpu, dtype);
      const Outcome actual = op.run(device, dtype);
      const double tolerance = tolerance_of(op, dtype);
      CHECK(actual.loss ==
            doctest::Approx(expected.loss).epsilon(dtype == DType::F32 ? 1e-6 : 1e-4));
      check_each("output", actual.outputs, expected.outputs, tolerance);
      check_each("gradient", actual.gradients, expected.gradients, tolerance);

      const Outcome again = op.run(device, dtype);  // now on memory that holds old values
      CHECK(again.loss == actual.loss);
      CHECK(again.outputs == actual.outputs);
      CHECK(again.gradients == actual.gradients);
    }
  }
  CHECK(launched.size() == std::variant_size_v<Kernel>);
}

}  // namespace
}  // namespace trainer::testing
