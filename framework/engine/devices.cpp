#include "framework/engine/devices.h"

#include <algorithm>
#include <sstream>

#include <dlfcn.h>
#include <fmt/ranges.h>

#include "framework/base/console.h"
#include "framework/base/environment.h"
#include "framework/base/host_name.h"
#include "framework/base/installed_files.h"
#include "framework/comm/launcher.h"
#include "framework/engine/gpu_choice.h"
#include "framework/telemetry/timed_backend.h"
#include "framework/transforms/transforms.h"
#include "kernels/cpu/backend.h"
#include "kernels/meta/backend.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;

/// Whether the driver shows any GPU, found without loading CUDA's libraries, which take 200 MiB.
bool gpu_is_visible() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible && (visible[0] == '\0' || visible[0] == '-')) return false;
  std::error_code ignored;
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/dev/dxg", ignored);
}

fs::path cuda_module_path() {
  if (const char* chosen = std::getenv("TRAINER_CUDA_MODULE")) return chosen;
  return shipped_module("libtrainer_cuda.so");
}

/// It stays loaded for good: exceptions that it throws outlive its backend.
class CudaModule {
 public:
  CudaModule() : handle_(dlopen(cuda_module_path().c_str(), RTLD_NOW | RTLD_NODELETE), dlclose) {
    if (handle_) return;
    reject(
        "device: this machine has a GPU, but the CUDA module does not load ({}); build with the "
        "CUDA toolkit and put its libraries on LD_LIBRARY_PATH, or set device=cpu",
        dlerror());
  }

  std::vector<int64_t> bus_ids() const {
    std::vector<int64_t> ids(
        symbol<decltype(kernels::trainer_cuda_device_count)>("trainer_cuda_device_count")());
    for (int index = 0; index < std::ssize(ids); ++index)
      ids[index] = symbol<decltype(kernels::trainer_cuda_bus_id)>("trainer_cuda_bus_id")(index);
    return ids;
  }
  std::unique_ptr<kernels::Backend> open(int index) const {
    return std::unique_ptr<kernels::Backend>(
        symbol<decltype(kernels::trainer_cuda_open)>("trainer_cuda_open")(index));
  }

 private:
  template <class Function>
  Function* symbol(const char* name) const {
    void* address = dlsym(handle_.get(), name);
    if (!address) {
      reject("{} is not this build's CUDA module: it lacks {}; rebuild",
             cuda_module_path().string(), name);
    }
    return reinterpret_cast<Function*>(address);
  }

  std::unique_ptr<void, int (*)(void*)> handle_;
};

/// Collective. What each rank of this machine sees.
std::vector<GpuView> share_views(const comm::World& world, const std::vector<int64_t>& own) {
  std::vector<GpuView> views;
  for (const std::string& text : world.all_gather_on_machine(
           fmt::format("{};{}", fmt::join(own, " "), environment("NCCL_HOSTID")))) {
    GpuView& view = views.emplace_back(GpuView{.host_id = text.substr(text.find(';') + 1)});
    std::istringstream numbers(text);
    for (int64_t bus_id = 0; numbers >> bus_id;) view.bus_ids.push_back(bus_id);
  }
  return views;
}

int64_t count_ranks(const comm::World& world, bool condition) {
  int64_t count = condition ? 1 : 0;
  world.sum({&count, 1});
  return count;
}

/// Collective. NCCL would try to map the memory of a GPU that the rank may not open, and fail with
/// "invalid device ordinal". All ranks must agree on its transports.
void avoid_withheld_gpus(const comm::World& world, const std::vector<GpuView>& views,
                         const std::vector<int64_t>& gpus) {
  const GpuView& own = views[world.local_rank()];
  bool withheld = false;
  for (size_t peer = 0; peer < views.size(); ++peer) {
    withheld |= views[peer].host_id == own.host_id &&
                std::ranges::count(own.bus_ids, gpus[peer]) == 0 && !may_open_gpu(gpus[peer]);
  }
  if (count_ranks(world, withheld) == 0) return;
  // A user who has chosen the transports keeps them.
  if (setenv("NCCL_P2P_DISABLE", "1", /*overwrite=*/0) != 0 ||
      setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/0) != 0) {
    throw std::bad_alloc();
  }
  if (std::string_view(std::getenv("NCCL_P2P_DISABLE")) == "0") return;
  Console().warn(
      "ranks on one machine cannot see each other's GPUs, so NCCL goes through host memory and "
      "not NVLink (NCCL_P2P_DISABLE=1), which is much slower; under Slurm, add --gpu-bind=none "
      "to srun");
}

/// Collective. Null if there is no GPU.
std::unique_ptr<kernels::Backend> open_cuda(const comm::World& world) {
  std::optional<CudaModule> module;
  std::vector<int64_t> visible;
  world.agree([&] {
    if (std::getenv("TRAINER_CUDA_MODULE") || gpu_is_visible())
      visible = module.emplace().bus_ids();
  });
  if (count_ranks(world, !visible.empty()) == 0) return nullptr;

  const std::vector<GpuView> views = share_views(world, visible);
  std::vector<int64_t> gpus;
  world.agree([&] {
    if (!visible.empty()) return;
    reject(
        "device: a rank on {} sees no GPU, though other ranks do; give each rank one (check "
        "nvidia-smi and CUDA_VISIBLE_DEVICES there), or set device=cpu",
        own_host_name().data());
  });
  world.agree([&] { gpus = assign_gpus(views); });
  avoid_withheld_gpus(world, views, gpus);
  const auto index = std::ranges::find(visible, gpus[world.local_rank()]) - visible.begin();
  std::unique_ptr<kernels::Backend> backend;
  world.agree([&] { backend = module->open(static_cast<int>(index)); });
  return backend;
}

}  // namespace

int thread_count(const Settings& settings, const comm::World& world, int64_t sharers) {
  if (settings.launcher.threads) return static_cast<int>(*settings.launcher.threads);
  const char* asked = std::getenv("OMP_NUM_THREADS");  // a list, whose first entry is outermost
  const int64_t count =
      asked && !comm::torchrun_limited_threads() ? std::strtoll(asked, nullptr, 10) : 0;
  const int64_t share = std::max<int64_t>(world.core_share() / sharers, 1);
  return static_cast<int>(count > 0 ? std::min<int64_t>(count, 1024) : share);
}

std::unique_ptr<kernels::Backend> open_backend(const Settings& settings, const comm::World& world) {
  const bool plans = settings.mode == Mode::Plan;
  const int threads = thread_count(settings, world, plans ? settings.launcher.nproc : 1);
  if (plans) {
    const bool cuda = settings.device == DeviceChoice::Cuda ||
                      (settings.device == DeviceChoice::Auto && gpu_is_visible());
    return kernels::meta::make_backend(
        {cuda ? kernels::DeviceKind::Cuda : kernels::DeviceKind::Cpu, threads});
  }
  const bool computes = settings.mode != Mode::Verify && settings.mode != Mode::Export &&
                        settings.mode != Mode::Prepare;
  auto gpu = settings.device == DeviceChoice::Cpu || !computes ? nullptr : open_cuda(world);
  world.agree([&] {
    if (gpu) transforms::check_gpu(settings.transforms, gpu->info());
    if (!gpu && settings.device == DeviceChoice::Cuda && computes) {
      reject(
          "device=cuda: no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES, or set "
          "device=cpu");
    }
  });
  auto backend = gpu ? std::move(gpu) : kernels::cpu::make_backend(threads);
  if (!settings.profile.enabled) return backend;
  return std::make_unique<telemetry::TimedBackend>(std::move(backend));
}

DType compute_dtype(const Settings& settings, const Device& device) {
  const Precision precision = settings.train.precision;
  const bool gpu = device.info().is_gpu();
  return precision == Precision::Bf16 || (precision == Precision::Auto && gpu) ? DType::BF16
                                                                               : DType::F32;
}

}  // namespace trainer::engine
