#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "kernels/api/collective.h"
#include "kernels/api/flops.h"
#include "kernels/api/target.h"

namespace trainer::kernels {

constexpr int64_t kAlignment = 256;  ///< Of every allocation and workspace.

/// Host memory is what copies start from and end in; on a GPU it is pinned.
enum class Space : uint8_t { Device, Host };

enum class Direction : uint8_t { ToDevice, ToHost };

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
};

/// The time at which a stream passes a point.
class Timestamp {
 public:
  virtual ~Timestamp() = default;

  /// Waits for the stream. Both timestamps come from one backend.
  virtual double seconds_since(const Timestamp& earlier) const = 0;
};

/// For a backend whose kernels and copies end before their calls return.
class HostTimestamp final : public Timestamp {
 public:
  double seconds_since(const Timestamp& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const HostTimestamp&>(earlier).time_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

struct DeviceInfo {
  Target target;
  std::string name;
  bool has_fp8 = true;
  bool has_fp8_blocks = true;  ///< Whether matmuls take a ScaleBlock other than Tensor.
  bool has_memory = true;      ///< False on meta, whose addresses, host ones too, lead nowhere.
  int64_t segment_bytes = 0;   ///< The least that is worth asking `allocate` for.
  Flops peak_flops;            ///< For each second; 0 where it is not known.
  int multiprocessors = 1;
  int capability = 0;  ///< Of a GPU, such as 90.

  bool is_gpu() const { return target.kind == DeviceKind::Cuda; }
};

struct DeviceMemory {
  int64_t free_bytes, total_bytes;
};

/// Shows another thread how collectives fare, while the backend's own may be blocked.
class CommunicationProbe {
 public:
  virtual ~CommunicationProbe() = default;

  /// Queues a mark on the stream, from the backend's thread.
  virtual void mark(Stream stream, uint32_t value) = 0;

  // Any thread may call these two, which never wait for the device.
  /// The last mark that the stream has passed, or 0.
  virtual uint32_t last_mark(Stream stream) const = 0;
  /// Why a queued collective will never end, if the library knows.
  virtual std::optional<std::string> failure() const = 0;
};

/// One device. Calls come from one thread, and failures are thrown as std::runtime_error.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  /// Null when memory has run out.
  virtual void* allocate(Space space, int64_t bytes) = 0;
  virtual void release(Space space, void* data, int64_t bytes) noexcept = 0;
  /// As it stands now. Absent if the device has no memory of its own.
  virtual std::optional<DeviceMemory> memory() const { return std::nullopt; }

  virtual void launch(const Kernel& kernel, void* workspace) = 0;
  /// Queues a copy. Its host side comes from `allocate`, and is in use until the stream passes it.
  virtual void copy(void* to, const void* from, int64_t bytes, Direction direction,
                    Stream stream) = 0;

  /// Marks what `stream` has been given so far. The event may be dropped at any time.
  virtual std::unique_ptr<Event> record(Stream stream) = 0;
  /// Holds later work on `stream` until `event` has passed.
  virtual void wait(Stream stream, const Event& event) = 0;
  /// Holds the calling thread until `event` has passed.
  virtual void synchronize(const Event& event) = 0;
  /// Like `record`, for the profiler.
  virtual std::unique_ptr<Timestamp> timestamp(Stream /*stream*/) {
    return std::make_unique<HostTimestamp>();
  }

  /// Turns a group that blocks and works on ordinary memory into one that works on device memory
  /// and queues on `stream`, or on Stream::Communication if two streams could deadlock. All of the
  /// group's ranks call this together.
  virtual std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                              Stream stream) = 0;
  /// Lives as long as the backend. Null if collectives do not run on the device.
  virtual CommunicationProbe* probe() { return nullptr; }
};

// The CUDA backend is a module, loaded only when it is wanted, that exports these functions.
extern "C" {
/// The number of GPUs: 0 if there is no driver or none is visible. Throws if they are unusable.
int trainer_cuda_device_count();
/// A GPU's PCI address, as domain << 16 | bus << 8 | device. Unlike its index, this is the same in
/// every process of the machine. It makes no context.
int64_t trainer_cuda_bus_id(int device_index);
/// A backend, owned by the caller, that touches no GPU but this one.
Backend* trainer_cuda_open(int device_index);
}

}  // namespace trainer::kernels
