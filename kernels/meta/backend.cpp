#include "kernels/meta/backend.h"

namespace trainer::kernels::meta {
namespace {

class MetaBackend final : public Backend {
 public:
  explicit MetaBackend(Target target)
      : info_{.target = target, .name = "meta", .has_memory = false, .segment_bytes = 1L << 40} {}

  const DeviceInfo& info() const override { return info_; }

  void* allocate(Space /*space*/, int64_t bytes) override {
    const uintptr_t address = next_address_;
    next_address_ += round_up(bytes, kAlignment);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(Space /*space*/, void* /*data*/, int64_t /*bytes*/) noexcept override {}

  void launch(const Kernel& /*kernel*/, void* /*workspace*/) override {}
  void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Direction /*direction*/,
            Stream /*stream*/) override {}

  std::unique_ptr<Event> record(Stream /*stream*/) override { return std::make_unique<Event>(); }
  void wait(Stream /*stream*/, const Event& /*event*/) override {}
  void synchronize(const Event& /*event*/) override {}

  std::unique_ptr<Collective> connect(std::unique_ptr<Collective> host_group) override {
    return std::make_unique<SilentGroup>(host_group->rank(), host_group->size());
  }

 private:
  DeviceInfo info_;
  uintptr_t next_address_ = uintptr_t{1} << 54;  // beyond any mapping, so a stray access faults
};

}  // namespace

std::unique_ptr<Backend> make_backend(Target target) {
  return std::make_unique<MetaBackend>(target);
}

}  // namespace trainer::kernels::meta
