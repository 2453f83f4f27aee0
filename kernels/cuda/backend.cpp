#include "kernels/api/backend.h"

#include <array>
#include <stdexcept>

#include <fmt/core.h>

#include "kernels/cuda/datasheet.h"
#include "kernels/cuda/dispatcher.h"
#include "kernels/cuda/network.h"
#include "kernels/cuda/runtime.h"

namespace trainer::kernels {
namespace cuda {
namespace {

struct CudaEvent final : Event {
  explicit CudaEvent(cudaStream_t stream) : handle(record_event(stream)) {}
  OwnedEvent handle;
};

cudaEvent_t handle_of(const Event& event) {
  return static_cast<const CudaEvent&>(event).handle.get();
}

class CudaTimestamp final : public Timestamp {
 public:
  explicit CudaTimestamp(cudaStream_t stream) : event_(record_event(stream, cudaEventDefault)) {}

  double seconds_since(const Timestamp& earlier) const override {
    check(cudaEventSynchronize(event_.get()), "finish its work");
    float milliseconds = 0;
    check(cudaEventElapsedTime(
              &milliseconds, static_cast<const CudaTimestamp&>(earlier).event_.get(), event_.get()),
          "time its work");
    return milliseconds / 1e3;
  }

 private:
  OwnedEvent event_;
};

/// Makes the GPU this thread's, before any other call can start a context on GPU 0.
DeviceInfo select_device(int index) {
  check(cudaSetDevice(index), fmt::format("select GPU {}", index).c_str());
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  const std::string name = properties.name;
  const int capability = 10 * properties.major + properties.minor;
  if (capability < 80) {
    throw std::runtime_error(
        fmt::format("GPU {} ({}) has compute capability {}.{}, and 8.0 or later is needed; choose "
                    "another with CUDA_VISIBLE_DEVICES, or set device=cpu",
                    index, name, properties.major, properties.minor));
  }
  // Large enough that a step seldom spans a gap, small enough that little is held unused.
  const auto share = static_cast<int64_t>(properties.totalGlobalMem / 512);
  return {.target = {DeviceKind::Cuda},
          .name = fmt::format("{} (GPU {})", name, index),
          .has_fp8 = capability >= 89,
          .has_fp8_blocks = capability == 90 && CUDART_VERSION >= 12090,
          .segment_bytes = round_up(share, int64_t{2} << 20),
          .peak_flops = datasheet_flops(name),
          .multiprocessors = properties.multiProcessorCount,
          .capability = capability};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int device_index)
      : info_(select_device(device_index)),
        // Collectives go first, or a long kernel here would stall every other rank.
        streams_{make_stream(Priority::Normal), make_stream(Priority::Highest),
                 make_stream(Priority::Normal)},
        network_(make_network(device_index, streams_)) {}

  const DeviceInfo& info() const override { return info_; }

  void* allocate(Space space, int64_t bytes) override {
    void* data = nullptr;
    const cudaError_t status = space == Space::Device
                                   ? cudaMalloc(&data, bytes)
                                   : cudaHostAlloc(&data, bytes, cudaHostAllocDefault);
    if (status == cudaErrorMemoryAllocation) return nullptr;
    check(status, "allocate memory");
    return data;
  }
  void release(Space space, void* data, int64_t /*bytes*/) noexcept override {
    warn_if_failed(space == Space::Device ? cudaFree(data) : cudaFreeHost(data), "free memory");
  }
  std::optional<DeviceMemory> memory() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure its memory");
    return DeviceMemory{static_cast<int64_t>(free), static_cast<int64_t>(total)};
  }

  void launch(const Kernel& kernel, void* workspace) override {
    dispatcher_.launch(kernel, {stream_of(Stream::Compute), workspace, info_.capability});
  }
  void copy(void* to, const void* from, int64_t bytes, Direction direction,
            Stream stream) override {
    if (bytes == 0) return;
    const cudaMemcpyKind kind =
        direction == Direction::ToDevice ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    check(cudaMemcpyAsync(to, from, bytes, kind, stream_of(stream)), "queue a copy");
  }

  std::unique_ptr<Event> record(Stream stream) override {
    return std::make_unique<CudaEvent>(stream_of(stream));
  }
  void wait(Stream stream, const Event& event) override {
    check(cudaStreamWaitEvent(stream_of(stream), handle_of(event), 0), "order two streams");
  }
  void synchronize(const Event& event) override { network_->wait_for(handle_of(event)); }
  std::unique_ptr<Timestamp> timestamp(Stream stream) override {
    return std::make_unique<CudaTimestamp>(stream_of(stream));
  }

  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                      Stream stream) override {
    return network_->connect(*host_group, stream);
  }
  CommunicationProbe* probe() override { return network_->probe(); }

 private:
  cudaStream_t stream_of(Stream stream) const {
    return streams_[static_cast<size_t>(stream)].get();
  }

  DeviceInfo info_;
  Streams streams_;
  std::shared_ptr<Network> network_;
  Dispatcher dispatcher_;
};

}  // namespace
}  // namespace cuda

[[gnu::visibility("default")]] int trainer_cuda_device_count() {
  int driver = 0;
  const cudaError_t asked = cudaDriverGetVersion(&driver);
  if (asked == cudaErrorStubLibrary || (asked == cudaSuccess && driver == 0)) return 0;
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary) return 0;
  if (status == cudaErrorInsufficientDriver) {
    throw std::runtime_error(fmt::format(
        "the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}; update the driver, "
        "build with an older toolkit, or set device=cpu",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000));
  }
  cuda::check(status, "count the GPUs");
  return count;
}

[[gnu::visibility("default")]] int64_t trainer_cuda_bus_id(int device_index) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device_index), "describe a GPU");
  return int64_t{properties.pciDomainID} << 16 | properties.pciBusID << 8 | properties.pciDeviceID;
}

[[gnu::visibility("default")]] Backend* trainer_cuda_open(int device_index) {
  return new cuda::CudaBackend(device_index);
}

}  // namespace trainer::kernels
