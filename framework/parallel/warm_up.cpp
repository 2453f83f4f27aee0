#include "framework/parallel/warm_up.h"

#include <algorithm>
#include <array>

namespace trainer::parallel {

void warm_up(const Mesh& mesh, Device& device) {
  constexpr int64_t kSlice = 64;
  // Not from the pool, whose first segment and peak are to be the plan's.
  const int64_t bytes = (mesh.layout().ranks + 1) * kSlice * size_of(DType::F32);
  kernels::Backend& backend = device.backend();
  auto* const data = static_cast<float*>(backend.allocate(kernels::Space::Device, bytes));
  if (!data)
    throw OutOfMemory(
        "out of device memory: the GPU is full before the job has begun; see what else runs on it");
  const auto release = [&](float* block) {
    // After a failure, freeing would wait for a collective that may never end.
    if (std::uncaught_exceptions() == 0) backend.release(kernels::Space::Device, block, bytes);
  };
  const std::unique_ptr<float, decltype(release)> owner(data, release);

  std::vector<kernels::Collective*> done;
  for (kernels::Collective* group :
       {&mesh.everyone(), &mesh.tensor(), &mesh.shards(), &mesh.replicas(), &mesh.stages(),
        &mesh.ends(), &mesh.context(), &mesh.experts(), &mesh.expert_shards(),
        &mesh.expert_replicas()}) {
    if (std::ranges::count(done, group) > 0) continue;
    done.push_back(group);
    const std::array buffers{kernels::Buffer{data, DType::F32, group->size() * kSlice}};
    device.communicate(*group, [&] {
      group->all_gather(buffers);
      group->reduce_scatter(buffers);
      group->all_reduce(buffers, kernels::Reduction::Sum);
    });
  }
  // With each other rank that is at most `reach` away, round the ring.
  const auto trade = [&](kernels::Collective& group, int reach) {
    std::vector<kernels::Message> outgoing, incoming;
    for (int peer = 0; peer < group.size(); ++peer) {
      const int distance = std::abs(peer - group.rank());
      if (distance == 0 || std::min(distance, group.size() - distance) > reach) continue;
      outgoing.push_back({peer, {data, DType::F32, kSlice}});
      incoming.push_back({peer, {data + (1 + peer) * kSlice, DType::F32, kSlice}});
    }
    device.communicate(group, [&] { group.all_to_all(outgoing, incoming); });
  };
  trade(mesh.context(), mesh.context().size());
  trade(mesh.experts(), mesh.experts().size());
  trade(mesh.stages(), 1);
  device.synchronize();
}

}  // namespace trainer::parallel
