#include "kernels/meta/backend.h"

namespace trainer::kernels::meta {
namespace {

class CountingGroup final : public Collective {
 public:
  CountingGroup(int rank, int size, Stream stream, std::shared_ptr<Traffic> traffic)
      : rank_(rank), size_(size), stream_(stream), traffic_(std::move(traffic)) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Stream stream() const override { return stream_; }
  void all_gather(std::span<const Buffer> buffers) override { pass_around(buffers, 1); }
  void reduce_scatter(std::span<const Buffer> buffers) override { pass_around(buffers, 1); }
  void all_reduce(std::span<const Buffer> buffers, Reduction /*reduction*/) override {
    pass_around(buffers, 2);
  }
  void exchange(int /*peer*/, const Buffer& outgoing, const Buffer& /*incoming*/) override {
    traffic_->sent_bytes += bytes_of(outgoing);
  }
  void all_to_all(std::span<const Message> outgoing,
                  std::span<const Message> /*incoming*/) override {
    for (const Message& message : outgoing)
      traffic_->sent_bytes += message.peer == rank_ ? 0 : bytes_of(message.buffer);
  }

 private:
  static double bytes_of(const Buffer& buffer) {
    return static_cast<double>(buffer.count * size_of(buffer.dtype));
  }
  void pass_around(std::span<const Buffer> buffers, int laps) {
    for (const Buffer& buffer : buffers)
      traffic_->sent_bytes += laps * bytes_of(buffer) * (size_ - 1) / size_;
  }

  int rank_, size_;
  Stream stream_;
  std::shared_ptr<Traffic> traffic_;
};

class MetaBackend final : public Backend {
 public:
  MetaBackend(Target target, std::shared_ptr<Traffic> traffic)
      : info_{.target = target, .name = "meta", .has_memory = false, .segment_bytes = 1L << 50},
        traffic_(std::move(traffic)) {}

  const DeviceInfo& info() const override { return info_; }

  void* allocate(Space /*space*/, int64_t bytes) override {
    const uintptr_t address = next_address_;
    next_address_ += round_up(bytes, kAlignment);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(Space /*space*/, void* /*data*/, int64_t /*bytes*/) noexcept override {}

  void launch(const Kernel& /*kernel*/, void* /*workspace*/) override {}
  void copy(void* /*to*/, const void* /*from*/, int64_t bytes, Direction /*direction*/,
            Stream /*stream*/) override {
    traffic_->copied_bytes += static_cast<double>(bytes);
  }

  std::unique_ptr<Event> record(Stream /*stream*/) override { return std::make_unique<Event>(); }
  void wait(Stream /*stream*/, const Event& /*event*/) override {}
  void synchronize(const Event& /*event*/) override {}

  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group,
                                      Stream stream) override {
    return std::make_unique<CountingGroup>(host_group->rank(), host_group->size(), stream,
                                           traffic_);
  }

 private:
  DeviceInfo info_;
  std::shared_ptr<Traffic> traffic_;
  uintptr_t next_address_ = uintptr_t{1} << 54;  // beyond any mapping, so a stray access faults
};

}  // namespace

std::unique_ptr<Backend> make_backend(Target target, std::shared_ptr<Traffic> traffic) {
  return std::make_unique<MetaBackend>(target, std::move(traffic));
}

}  // namespace trainer::kernels::meta
