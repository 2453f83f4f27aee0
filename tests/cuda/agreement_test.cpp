// The op cases on the CUDA backend, emulated or real, against the CPU backend.

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <thread>

#include <fmt/core.h>
#include <unistd.h>

#include "framework/selftest/known_answers.h"
#include "kernels/cpu/backend.h"
#include "kernels/meta/backend.h"
#include "tests/cuda/module.h"
#include "tests/cuda/real_size_cases.h"
#include "tests/ops/packed.h"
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
    Kernel call = kernel;
    if (fault) fault(call);
    backend_.launch(call, workspace);
  }
  void copy(void* to, const void* from, int64_t bytes, Direction direction,
            Stream stream) override {
    backend_.copy(to, from, bytes, direction, stream);
  }
  std::unique_ptr<Event> record(Stream stream) override { return backend_.record(stream); }
  void wait(Stream stream, const Event& event) override { backend_.wait(stream, event); }
  void synchronize(const Event& event) override { backend_.synchronize(event); }
  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                      kernels::Stream stream) override {
    return backend_.connect(std::move(host_group), stream);
  }

  std::function<void(Kernel&)> fault;  ///< If set, it changes each call on its way.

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

double error_in_norm(const Values& actual, const Values& expected) {
  double error = 0;
  double norm = 1e-60;
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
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
      // Long rows have values far below their largest, which that measure would not see.
      CHECK(error_in_norm(actual[i], expected[i]) <= 2 * tolerance);
    }
  }
}

class Comparison {
 public:
  explicit Comparison(int cpu_threads) : cpu_(cpu::make_backend(cpu_threads)) {}

  /// A failed kernel spoils its process's CUDA context, so the cases after one that throws run in a
  /// new process of this program, with `arguments`.
  void check_all(const std::vector<OpCase>& cases, const std::vector<DType>& dtypes,
                 const std::string& arguments) {
    for (size_t index = first_case(); index < cases.size(); ++index) {
      try {
        for (const DType dtype : dtypes) check(cases[index], dtype);
      } catch (const std::exception& error) {
        FAIL_CHECK(cases[index].name, " threw: ", std::string(error.what()));
        std::fflush(stdout);
        const std::string rest =
            fmt::format("TRAINER_FIRST_CASE={} /proc/{}/exe {}", index + 1, getpid(), arguments);
        CHECK(std::system(rest.c_str()) == 0);  // NOLINT(bugprone-command-processor)
        return;
      }
    }
  }

  static size_t first_case() {
    const char* first = std::getenv("TRAINER_FIRST_CASE");
    return first ? std::stoul(first) : 0;
  }

  std::set<size_t> launched;

 private:
  void check(const OpCase& op, DType dtype) {
    const bool has_blocks = op.name.find("block scales") != std::string::npos;
    if (multiplies_fp8(op) && !(has_blocks ? gpu_->info().has_fp8_blocks : gpu_->info().has_fp8))
      return;
    INFO(op.name, " in ", name_of(dtype));
    Device device(std::make_unique<Unsegmented>(*gpu_, launched));
    const Outcome expected = op.run(cpu_, dtype);
    const Outcome actual = op.run(device, dtype);
    const double tolerance = tolerance_of(op, dtype);
    CHECK(actual.loss == doctest::Approx(expected.loss).epsilon(dtype == DType::F32 ? 1e-6 : 1e-4));
    check_each("output", actual.outputs, expected.outputs, tolerance);
    check_each("gradient", actual.gradients, expected.gradients, tolerance);

    const Outcome again = op.run(device, dtype);  // now on memory that holds old values
    CHECK(again.loss == actual.loss);
    CHECK((again.outputs == actual.outputs));
    if (op.gradients_repeat) CHECK((again.gradients == actual.gradients));
  }

  std::unique_ptr<Backend> gpu_ = open_cuda(0);
  Device cpu_;
};

TEST_CASE("every kernel agrees with the CPU's, and repeats exactly") {
  Comparison comparison(1);
  comparison.check_all(op_cases(), {DType::F32, DType::BF16}, "");
  if (Comparison::first_case() == 0)
    CHECK(comparison.launched.size() == std::variant_size_v<Kernel>);
}

// Only Hopper takes them. The mock checks what the real library would be told.
TEST_CASE("packed sequences reach cuDNN in its ragged layout" * doctest::test_suite("emulated")) {
  if (open_cuda(0)->info().capability != 90) {
    CHECK_THROWS(PackedAttention{{9, 4}, {1, 1, 8}}
                     .packed({true, true, true})
                     .run(*std::make_unique<Device>(open_cuda(0)), DType::BF16));
    return;
  }
  std::vector<OpCase> cases;
  for (const bool deterministic : {true, false}) {
    for (const PackedAttention& shape : {PackedAttention{{1, 127, 20, 65}, {4, 2, 8}},
                                         {{70, 3}, {2, 2, 16}, {true, 41}},
                                         {std::vector<int32_t>(32, 2), {2, 1, 8}},
                                         {std::vector<int32_t>(33, 2), {2, 1, 8}}})
      cases.push_back(shape.packed({true, deterministic, true}));
  }
  Comparison(1).check_all(cases, {DType::BF16}, "--test-suite=emulated");
}

/// The fault of a backend that overlooks an option of one kernel.
template <class Call>
std::function<void(Kernel&)> overlook(void (*clear)(Call&)) {
  return [clear](Kernel& kernel) {
    if (auto* call = std::get_if<Call>(&kernel)) clear(*call);
  };
}

TEST_CASE("the self-test passes calls from the meta device, and sees an overlooked option") {
  Device meta(meta::make_backend({DeviceKind::Cuda}));
  Device cpu(cpu::make_backend(1));
  const std::unique_ptr<Backend> gpu = open_cuda(0);
  std::set<size_t> launched;
  const auto mismatch = [&](std::string_view prefix, std::function<void(Kernel&)> fault) {
    selftest::KnownAnswerTest test;
    meta.on_launch = [&](const Kernel& call) { test.add(call); };
    for (const OpCase& op : op_cases()) {
      if (op.name.starts_with(prefix)) op.run(meta, DType::BF16);
    }
    meta.on_launch = nullptr;
    auto backend = std::make_unique<Unsegmented>(*gpu, launched);
    backend->fault = std::move(fault);
    Device device(std::move(backend));
    return test.find_mismatch(device, cpu).value_or("");
  };
  for (const char* prefix :
       {"packed", "loss", "primitive", "experts", "GELU MLP", "AdamW, with FP8"})
    CHECK(mismatch(prefix, {}) == "");

  const auto finds = [&](const char* prefix, const char* kernel, const auto& fault) {
    return mismatch(prefix, overlook(+fault)).starts_with(kernel);
  };
  CHECK(finds("packed rope", "Rope", [](Rope& call) { call.positions = nullptr; }));
  CHECK(finds("packed embed", "Embedding", [](Embedding& call) { call.position_ids = nullptr; }));
  CHECK(finds("packed dropout", "Norm", [](Norm& call) { call.dropout.places = nullptr; }));
  CHECK(finds("packed attention, 37", "Attention",
              [](Attention& call) { call.dropout.places = nullptr; }));
  CHECK(finds("loss", "CrossEntropy", [](CrossEntropy& call) { call.label_smoothing = 0; }));
  CHECK(finds("loss", "CrossEntropy", [](CrossEntropy& call) { call.z_loss = 0; }));
  CHECK(finds("GELU MLP", "Matmul", [](Matmul& call) { call.gelu.out = {}; }));
  CHECK(finds("GELU MLP", "Matmul", [](Matmul& call) { call.gelu.in = {}; }));
  const char* balanced = "experts, 2 of 4";
  CHECK(finds(balanced, "Route", [](Route& call) { call.routing.renormalize = false; }));
  CHECK(finds(balanced, "RouteBackward", [](RouteBackward& call) { call.sums = nullptr; }));
  CHECK(finds(balanced, "RouterSums", [](RouterSums& call) { call.load = nullptr; }));
  CHECK(finds("experts, 2 of 2", "GroupedMatmul", [](GroupedMatmul& call) { call.scale = 1; }));
  CHECK(finds("loss", "CrossEntropy", [](CrossEntropy& call) { call.row_weights = nullptr; }));
}

void check_large(const std::vector<OpCase>& cases, const std::string& suite) {
  Comparison(static_cast<int>(std::min(std::thread::hardware_concurrency(), 16U)))
      .check_all(cases, {DType::BF16}, fmt::format("--no-skip '--test-suite={}'", suite));
}

// tools/gpu-check runs these, which would take the emulator hours.
TEST_CASE("kernels agree at real sizes" * doctest::test_suite("real sizes") * doctest::skip()) {
  check_large(real_size_cases(), "real sizes");
}

TEST_CASE("cuDNN's attention agrees" * doctest::test_suite("cudnn") * doctest::skip()) {
  check_large(cudnn_cases(), "cudnn");
}

}  // namespace
}  // namespace trainer::testing
