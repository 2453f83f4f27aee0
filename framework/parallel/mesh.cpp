#include "framework/parallel/mesh.h"

#include <map>
#include <tuple>

#include "framework/comm/collective_watch.h"
#include "framework/parallel/warm_up.h"
#include "kernels/meta/backend.h"

namespace trainer::parallel {

Mesh::Mesh(Device& device, const comm::World& world, const Layout& layout) : layout_(layout) {
  using Group = std::shared_ptr<kernels::Collective>;
  kernels::CommunicationProbe* const probe = world.size() > 1 ? device.backend().probe() : nullptr;
  if (probe) watch_ = std::make_unique<comm::CollectiveWatch>(world, *probe);
  int groups = 0;
  // All ranks call this together, each with its place in its own group.
  const auto connect = [&](int rank, int size, int stride, Stream stream) -> Group {
    const comm::Channel channel{groups++, {layout.rank - rank * stride, stride, size}};
    auto host_group = device.info().has_memory ? world.split(channel.members.first)
                                               : kernels::meta::imagine_group({rank, size, stride});
    if (size == 1) return std::make_shared<kernels::SilentGroup>();
    auto group = device.backend().connect(std::move(host_group), stream);
    return watch_ ? watch_->watch(std::move(group), channel) : std::move(group);
  };
  // A communicator costs GPU memory, so none is made twice.
  std::map<std::tuple<int, int, Stream>, Group> made;
  const auto along = [&](int size, int stride, Stream stream = Stream::Communication) -> Group {
    if (layout.fsdp_ranks() == 1) stream = Stream::Communication;  // there is nothing to pass
    if (size == 1) return std::make_shared<kernels::SilentGroup>();
    Group& group = made[{size, stride, stream}];
    if (!group) group = connect(layout.rank / stride % size, size, stride, stream);
    return group;
  };
  const int stage_ranks = layout.ranks / layout.stages;
  const Layout of_experts = layout.of_experts();
  everyone_ = along(layout.ranks, 1);
  tensor_ = along(layout.tensor, 1, Stream::Compute);
  context_ = along(layout.context, layout.tensor, Stream::Compute);
  experts_ = along(layout.expert, layout.tensor, Stream::Compute);
  shards_ = along(layout.shards, layout.tensor);
  replicas_ = along(layout.replicas(), layout.tensor * layout.shards);
  expert_shards_ = along(of_experts.shards, of_experts.tensor);
  expert_replicas_ = along(of_experts.replicas(), of_experts.tensor * of_experts.shards);
  ends_ = stages_ = along(layout.stages, stage_ranks, Stream::Compute);
  if (layout.stages > 2) {
    ends_ = layout.is_first_stage() || layout.is_last_stage()
                ? connect(layout.is_last_stage() ? 1 : 0, 2, layout.ranks - stage_ranks,
                          Stream::Communication)
                : connect(0, 1, 1, Stream::Communication);
  }
  if (probe) warm_up(*this, device);
}

Mesh::~Mesh() = default;

}  // namespace trainer::parallel
