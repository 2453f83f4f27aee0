#include "tests/weights/fixtures.h"

#include <algorithm>
#include <cstring>

#include "kernels/api/random.h"

namespace trainer::testing {
namespace {

using kernels::Space;

class StrictBackend final : public kernels::Backend {
 public:
  explicit StrictBackend(int failing_copy) : failing_copy_(failing_copy) {}

  const kernels::DeviceInfo& info() const override { return info_; }

  void* allocate(Space space, int64_t bytes) override {
    void* data = std::memset(std::aligned_alloc(kernels::kAlignment, bytes), 0xFF, bytes);
    return space == Space::Device ? mirror(data) : data;
  }
  void release(Space space, void* data, int64_t /*bytes*/) noexcept override {
    if (space == Space::Host && done_ < queue_.size()) std::abort();  // freed under a copy
    std::free(space == Space::Device ? mirror(data) : data);
  }

  void launch(const kernels::Kernel& /*kernel*/, void* /*workspace*/) override {
    throw std::logic_error("the strict device has no kernels");
  }
  void copy(void* to, const void* from, int64_t bytes, kernels::Direction direction,
            Stream /*stream*/) override {
    if (std::ssize(queue_) + 1 == failing_copy_) throw std::runtime_error("the device failed");
    const bool inward = direction == kernels::Direction::ToDevice;
    queue_.push_back({inward ? mirror(to) : to, inward ? from : mirror(from), bytes});
  }

  std::unique_ptr<kernels::Event> record(Stream /*stream*/) override {
    return std::make_unique<Mark>(queue_.size());
  }
  void wait(Stream /*stream*/, const kernels::Event& /*event*/) override {}
  void synchronize(const kernels::Event& event) override {
    for (; done_ < static_cast<const Mark&>(event).copies; ++done_) {
      std::memcpy(queue_[done_].to, queue_[done_].from, queue_[done_].bytes);
    }
  }

  std::unique_ptr<kernels::Collective> connect(std::unique_ptr<kernels::Collective> host_group,
                                               kernels::Stream /*stream*/) override {
    return host_group;
  }

 private:
  struct Copy {
    void* to;
    const void* from;
    int64_t bytes;
  };
  struct Mark final : kernels::Event {
    explicit Mark(size_t count) : copies(count) {}
    size_t copies;
  };

  /// Swaps a real address for one beyond any mapping, and back.
  static void* mirror(const void* address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ (uintptr_t{1} << 54));
  }

  kernels::DeviceInfo info_{.name = "strict"};
  int failing_copy_;
  std::vector<Copy> queue_;
  size_t done_ = 0;
};

}  // namespace

const comm::World& all_ranks() {
  static const comm::World world = comm::World::join();
  return world;
}

Device strict_device(int failing_copy) {
  return Device(std::make_unique<StrictBackend>(failing_copy));
}

Box shard(const Shape& shape, size_t axis, int index, int parts) {
  const int64_t length = ceil_div(shape[axis], parts);
  Box box = Box::full(shape);
  box.offset[axis] = std::min(index * length, shape[axis]);
  box.extent[axis] = std::min(length, shape[axis] - box.offset[axis]);
  return box;
}

std::vector<float> pattern(const std::string& name, const Shape& shape, const Box& box) {
  const auto start = static_cast<int64_t>(random_key(0, name) % 100'000);
  std::vector<float> values(box.count());
  for_each_run(Box::full(shape), box, [&](int64_t index, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) values[first + i] = static_cast<float>(start + index + i);
  });
  return values;
}

Piece lazy_piece(Device& device, const std::string& name, const Shape& shape, const Box& box,
                 Space space) {
  Pool& pool = space == Space::Host ? device.host_pool() : device.device_pool();
  const auto storage = [&pool, box, tensor = std::make_shared<Tensor>()] {
    if (!*tensor) *tensor = Tensor(pool, DType::F32, box.extent);
    return *tensor;
  };
  return {name, shape, DType::F32, box, storage};
}

std::vector<float> values_of(Device& device, const Tensor& tensor) {
  if (tensor.space() == Space::Host) {
    return {tensor.data<float>(), tensor.data<float>() + tensor.count()};
  }
  std::vector<float> values(tensor.count());
  device.read(values.data(), tensor);
  return values;
}

std::vector<float> read_box(weights::Source& source, const std::string& name, const Box& box) {
  std::vector<float> values(box.count());
  source.read(name, box, DType::F32, std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace trainer::testing
