#include "framework/engine/devices.h"

#include <dlfcn.h>

#include "framework/engine/installed_files.h"
#include "framework/engine/timed_backend.h"
#include "kernels/cpu/backend.h"
#include "kernels/meta/backend.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;

/// Whether the driver shows any GPU, found without loading CUDA's libraries, which take 200 MiB.
bool gpu_is_present() {
  std::error_code ignored;
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/dev/dxg", ignored);
}

bool gpus_are_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && (visible[0] == '\0' || visible[0] == '-');
}

fs::path cuda_module_path() {
  if (const char* chosen = std::getenv("TRAINER_CUDA_MODULE")) return chosen;
  return shipped_cuda_module();
}

template <class Function>
Function* symbol(void* module, const char* name) {
  void* address = dlsym(module, name);
  if (!address)
    reject("{} is not this build's CUDA module: it lacks {}; rebuild", cuda_module_path().string(),
           name);
  return reinterpret_cast<Function*>(address);
}

/// Null if there is no GPU.
std::unique_ptr<kernels::Backend> open_cuda(const parallel::World& world) {
  if (!std::getenv("TRAINER_CUDA_MODULE") && (!gpu_is_present() || gpus_are_hidden()))
    return nullptr;
  // The module stays loaded for good: exceptions that it throws outlive its backend.
  const std::unique_ptr<void, int (*)(void*)> module(
      dlopen(cuda_module_path().c_str(), RTLD_NOW | RTLD_NODELETE), dlclose);
  if (!module) {
    reject(
        "device: this machine has a GPU, but the CUDA module does not load ({}); build with the "
        "CUDA toolkit and put "
        "its libraries on LD_LIBRARY_PATH, or set device=cpu",
        dlerror());
  }
  const int gpus = symbol<decltype(kernels::trainer_cuda_device_count)>(
      module.get(), "trainer_cuda_device_count")();
  if (gpus == 0) return nullptr;
  // A scheduler may show each rank only its own GPU.
  if (gpus > 1 && gpus < world.local_size()) {
    reject("device: {} ranks on this machine would share {} GPUs; start one rank for each GPU",
           world.local_size(), gpus);
  }
  const auto open = symbol<decltype(kernels::trainer_cuda_open)>(module.get(), "trainer_cuda_open");
  return std::unique_ptr<kernels::Backend>(open(world.local_rank() % gpus));
}

}  // namespace

int thread_count(const Settings& settings, const parallel::World& world) {
  return static_cast<int>(settings.launcher.threads.value_or(world.core_share()));
}

std::unique_ptr<kernels::Backend> open_backend(const Settings& settings,
                                               const parallel::World& world) {
  const int threads = thread_count(settings, world);
  if (settings.mode == Mode::Plan) {
    const bool cuda =
        settings.device == DeviceChoice::Cuda ||
        (settings.device == DeviceChoice::Auto && gpu_is_present() && !gpus_are_hidden());
    return kernels::meta::make_backend(
        {cuda ? kernels::DeviceKind::Cuda : kernels::DeviceKind::Cpu, threads});
  }
  const bool computes = settings.mode != Mode::Verify && settings.mode != Mode::Export &&
                        settings.mode != Mode::Prepare;
  auto gpu = settings.device == DeviceChoice::Cpu || !computes ? nullptr : open_cuda(world);
  if (gpu && settings.fp8.enabled && !gpu->info().has_fp8) {
    reject("fp8.enabled: {} has no FP8 (it takes compute capability 8.9); set fp8.enabled=false",
           gpu->info().name);
  }
  if (!gpu && settings.device == DeviceChoice::Cuda && computes) {
    reject(
        "device=cuda: no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES, or set "
        "device=cpu");
  }
  auto backend = gpu ? std::move(gpu) : kernels::cpu::make_backend(threads);
  if (!settings.profile.enabled) return backend;
  return std::make_unique<TimedBackend>(std::move(backend));
}

DType compute_dtype(const Settings& settings, const Device& device) {
  const Precision precision = settings.train.precision;
  const bool gpu = device.info().target.kind == kernels::DeviceKind::Cuda;
  return precision == Precision::Bf16 || (precision == Precision::Auto && gpu) ? DType::BF16
                                                                               : DType::F32;
}

}  // namespace trainer::engine
