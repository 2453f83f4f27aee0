#include "framework/parallel/mesh.h"

#include "kernels/meta/backend.h"

namespace trainer::parallel {

Mesh::Mesh(Device& device, const World& world, const Layout& layout) : layout_(layout) {
  const auto connect = [&](int color, int rank, int size) -> std::shared_ptr<kernels::Collective> {
    if (everyone_ && size == layout.ranks) return everyone_;  // a communicator costs GPU memory
    const bool real = device.info().has_memory;
    return device.backend().connect(real ? world.split(color)
                                         : kernels::meta::make_group(rank, size));
  };
  everyone_ = connect(0, layout.rank, layout.ranks);
  shards_ = connect(layout.replica(), layout.shard(), layout.shards);
  replicas_ = connect(layout.shard(), layout.replica(), layout.replicas());
}

}  // namespace trainer::parallel
