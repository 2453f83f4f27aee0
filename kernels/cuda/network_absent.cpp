// The network of a build without NCCL.

#include <stdexcept>

#include "kernels/cuda/network.h"
#include "kernels/cuda/runtime.h"

namespace trainer::kernels::cuda {
namespace {

class AbsentNetwork final : public Network {
 public:
  std::unique_ptr<Collective> connect(Collective& host_group, Stream /*stream*/) override {
    if (host_group.size() == 1) return std::make_unique<SilentGroup>();
    throw std::runtime_error(
        "more than one GPU needs NCCL, which this build lacks; install it, or set NCCL_ROOT to its "
        "folder, and build again");
  }
  void wait_for(cudaEvent_t event) override {
    check(cudaEventSynchronize(event), "finish its work");
  }
  CommunicationProbe* probe() override { return nullptr; }
};

}  // namespace

std::shared_ptr<Network> make_network(int /*device_index*/, const Streams& /*streams*/) {
  return std::make_shared<AbsentNetwork>();
}

}  // namespace trainer::kernels::cuda
