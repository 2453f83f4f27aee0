#include "framework/parallel/mesh.h"

namespace trainer::parallel {

Mesh::Mesh(Device& device, const World& world, const Layout& layout) : layout_(layout) {
  const auto connect = [&](int color, int rank, int size) -> std::shared_ptr<kernels::Collective> {
    return device.backend().connect(device.info().has_memory
                                        ? world.split(color)
                                        : std::make_unique<kernels::SilentGroup>(rank, size));
  };
  // A group is known by its first rank. A communicator costs GPU memory, so none is made twice.
  const auto along = [&](int rank, int size, int stride) -> std::shared_ptr<kernels::Collective> {
    if (size == layout.ranks) return everyone_;
    if (size == 1) return std::make_shared<kernels::SilentGroup>();
    return connect(layout.rank - rank * stride, rank, size);
  };
  const int stage_ranks = layout.ranks / layout.stages;
  everyone_ = connect(0, layout.rank, layout.ranks);
  tensor_ = along(layout.tensor_rank(), layout.tensor, 1);
  shards_ = along(layout.shard(), layout.shards, layout.tensor);
  replicas_ = along(layout.replica(), layout.replicas(), layout.tensor * layout.shards);
  ends_ = stages_ = along(layout.stage(), layout.stages, stage_ranks);
  if (layout.stages <= 2) return;
  ends_ = layout.is_first_stage() || layout.is_last_stage()
              ? connect(layout.rank % stage_ranks, layout.is_last_stage() ? 1 : 0, 2)
              : connect(layout.rank, 0, 1);
}

}  // namespace trainer::parallel
