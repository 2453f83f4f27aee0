#include "framework/planner/self_test.h"

#include <algorithm>
#include <array>

#include "framework/base/host_name.h"
#include "framework/engine/devices.h"
#include "framework/selftest/cudnn_check.h"
#include "framework/selftest/known_answers.h"
#include "kernels/api/cudnn_plan.h"
#include "kernels/cpu/backend.h"

namespace trainer::planner {
namespace {

/// Why cuDNN is not worth trying; empty if it is.
std::string_view reason_against_cudnn(const engine::Resolved& spec) {
  constexpr double kMinLength = 256;
  const engine::AttentionKernels setting = spec.settings.train.attention;
  if (setting == engine::AttentionKernels::Native) return "train.attention=native";
  if (std::ranges::any_of(spec.data.train->fields(), &data::Field::on_host))
    return "cuDNN would compile a kernel for each length of sample";
  if (setting == engine::AttentionKernels::Auto && spec.data.train->mean_length() < kMinLength)
    return "samples this short would not repay cuDNN's start-up";
  return {};
}

/// What a step launches on this rank.
struct Workload {
  selftest::KnownAnswerTest test;
  /// By window and numbers of heads: a rank's calls differ in no more.
  std::map<std::array<int64_t, 3>, kernels::Attention> attention;
};

/// Why this rank cannot use cuDNN; empty if it can.
std::string try_cudnn(const Workload& workload, Device& gpu) {
  for (const auto& [shape, call] : workload.attention) {
    if (const auto obstacle = kernels::cuda::cudnn_obstacle(call); !obstacle.empty())
      return std::string(obstacle);
    if (const auto fault = selftest::find_cudnn_fault(gpu, call)) return *fault;
  }
  return {};
}

/// All ranks take cuDNN or none does, so that replicas compute alike.
bool may_use_cudnn(const engine::Runtime& runtime, const engine::Resolved& spec,
                   const Workload& workload, Device& gpu) {
  std::string reason(reason_against_cudnn(spec));
  try {
    runtime.world.agree([&] {
      if (reason.empty()) reason = try_cudnn(workload, gpu);
      if (!reason.empty()) reject("{}", reason);
    });
  } catch (const InputError& error) {
    if (spec.settings.train.attention == engine::AttentionKernels::Cudnn) {
      runtime.world.agree(
          [&] { reject("train.attention=cudnn: {}; set train.attention=auto", error.what()); });
    }
    runtime.console.info("attention: native ({})", error.what());
    return false;
  }
  const bool whole = std::ranges::all_of(workload.attention, [](const auto& entry) {
    return kernels::cuda::cudnn_backward_bytes(entry.second).has_value();
  });
  runtime.console.info("attention: cudnn{}",
                       whole ? "" : ", with the native backward pass (train.deterministic=true)");
  return true;
}

}  // namespace

kernels::AttentionChoice wanted_attention(const engine::Runtime& runtime,
                                          const engine::Resolved& spec) {
  return {.cudnn = runtime.device.info().is_gpu() && reason_against_cudnn(spec).empty(),
          .deterministic = spec.settings.train.deterministic,
          .packed = spec.data.train->is_packed()};
}

kernels::AttentionChoice self_test(const Subject& job, const engine::Settings& settings) {
  const engine::Runtime& runtime = job.runtime;
  if (!runtime.device.info().is_gpu() || job.spec.total_steps == 0) return job.attention;
  const Stopwatch watch;
  Workload workload;
  Device gpu = runtime.device.with_own_pools();
  runtime.world.agree([&] {
    list_kernels(job, settings, [&](const kernels::Kernel& kernel) {
      workload.test.add(kernel);
      if (const auto* call = std::get_if<kernels::AttentionBackward>(&kernel))
        workload.attention.try_emplace(
            {call->forward.window, call->forward.heads, call->forward.kv_heads}, call->forward);
    });
    Device cpu(kernels::cpu::make_backend(1));
    if (const auto mismatch = workload.test.find_mismatch(gpu, cpu)) {
      throw std::runtime_error(
          fmt::format("the GPU self-test failed on {} of {}: kernel {}. Nothing was trained. Run "
                      "on another GPU; if that fails too, the kernel is at fault: report it with "
                      "the archive of tools/gpu-check",
                      runtime.device.info().name, own_host_name().data(), *mismatch));
    }
  });
  runtime.console.info("GPU self-test: {} kernels match the CPU ({:.2f} s)", workload.test.size(),
                       watch.seconds());
  kernels::AttentionChoice attention = job.attention;
  attention.cudnn = may_use_cudnn(runtime, job.spec, workload, gpu);
  return attention;
}

}  // namespace trainer::planner
