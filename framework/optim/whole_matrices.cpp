#include "framework/optim/whole_matrices.h"

#include <map>

#include "framework/parallel/fsdp.h"

namespace trainer::optim {
namespace {

/// The ranks of this one's stage, numbered from 0.
class Stage {
 public:
  explicit Stage(const parallel::Mesh& mesh)
      : everyone_(mesh.everyone()),
        first_(mesh.layout().at_stage(mesh.layout().stage())),
        own_(mesh.layout().rank - first_.rank) {}

  int size() const { return first_.ranks / first_.stages; }
  int own() const { return own_; }
  parallel::Layout layout_of(int member) const {
    parallel::Layout layout = first_;
    layout.rank += member;
    return layout;
  }

  /// Of the ranks that have the same share of a matrix, the one nearest to its owner sends it.
  bool sends(int member, int owner, const LayerMatrix& matrix) const {
    const parallel::Layout from = layout_of(member);
    const parallel::Layout to = layout_of(owner);
    const nn::Parameter& weight = matrix.layer->weight();
    return parallel::layout_for(weight, from).replica() ==
               parallel::layout_for(weight, to).replica() &&
           (from.tensor_rank() == to.tensor_rank() ||
            weight.tensor_sharding == nn::Parameter::TensorSharding::Shard);
  }

  /// Sends outgoing[m] to each member m and receives incoming[m] from it; any may be absent. In
  /// each turn all ranks are in pairs, so no chain of them waits.
  void all_to_all(Device& device, std::span<const Tensor> outgoing,
                  std::span<const Tensor> incoming) const {
    if (outgoing[own_])
      device.launch(kernels::Convert{outgoing[own_].matrix(), incoming[own_].matrix()});
    if (size() == 1) return;
    device.communicate(everyone_, [&] {
      for (int turn = 0; turn < size(); ++turn) {
        const int peer = (turn + size() - own_) % size();
        if (peer == own_ || (!outgoing[peer] && !incoming[peer])) continue;
        everyone_.exchange(first_.rank + peer, buffer_of(outgoing[peer]),
                           buffer_of(incoming[peer]));
      }
    });
  }

 private:
  kernels::Collective& everyone_;
  parallel::Layout first_;
  int own_;
};

/// On its owner: a matrix, and its shares packed for messages.
struct Assembly {
  explicit Assembly(const Stage& stage) : arriving(stage.size()), leaving(stage.size()) {}

  void allocate(Device& device, const Stage& stage, const LayerMatrix& matrix) {
    whole = device.empty(DType::BF16, matrix.box.extent);
    const Tensor room = device.empty(DType::BF16, {whole.count()});
    int64_t used = 0;
    for (int member = 0; member < stage.size(); ++member) {
      const Box box = matrix.share_of(stage.layout_of(member)).box;
      if (box.count() == 0) continue;
      Tensor& share = packed[box.offset];
      if (!share) {
        share = room.view(used, box.extent);
        used += box.count();
      }
      leaving[member] = share;
      if (stage.sends(member, stage.own(), matrix)) arriving[member] = share;
    }
  }

  Matrix block(const Shape& offset, const Tensor& share) const {
    return whole.matrix().block(offset[0], offset[1], share.shape()[0], share.shape()[1]);
  }

  Tensor whole;
  std::map<Shape, Tensor> packed;         ///< By offset.
  std::vector<Tensor> arriving, leaving;  ///< The same tensors, by member.
};

}  // namespace

std::vector<LayerMatrix> LayerMatrix::all_of(const nn::Linear& layer, int expert_ranks) {
  const size_t ranks = layer.experts() > 0 ? expert_ranks : 1;
  std::vector<LayerMatrix> matrices;
  const std::vector<nn::NamedTensor>& parts = layer.weight().parts();
  const size_t axis = layer.output_axis();
  for (size_t turn = 0; turn < parts.size(); ++turn) {
    const size_t part = turn % ranks * (parts.size() / ranks) + turn / ranks;
    Box box = Box::full(parts[part].shape);
    if (layer.sections().empty()) matrices.push_back({&layer, part, box});
    for (const int64_t length : layer.sections()) {
      box.extent[axis] = length;
      matrices.push_back({&layer, part, box});
      box.offset[axis] += length;
    }
  }
  return matrices;
}

LayerMatrix::Share LayerMatrix::share_of(const parallel::Layout& rank) const {
  // A stack of experts has hundreds of parts of one shape, so only this one is described.
  const bool is_stack = layer->experts() > 0;
  const std::vector<nn::NamedTensor>& parts = layer->weight().parts();
  nn::Parameter weight = layer->weight_of_rank({rank.tensor_rank(), rank.tensor},
                                               is_stack ? std::vector{parts[part]} : parts);
  const int64_t rows = weight.shape()[0];
  if (is_stack) {
    const int64_t each = std::ssize(parts) / rank.expert;
    weight.shard = parallel::shard_of(each * rows, rank.of_experts());
    weight.shard.first_row += (rank.expert_rank() * each - static_cast<int64_t>(part)) * rows;
  } else {
    weight.shard = parallel::shard_of(rows, rank);
  }
  for (const nn::Parameter::Segment& segment : weight.segments_in(0, weight.shard.rows)) {
    if (!is_stack && segment.part != part) continue;
    const Box common = segment.box.intersect(box);
    if (common.count() == 0) continue;
    return {{{common.offset[0] - box.offset[0], common.offset[1] - box.offset[1]}, common.extent},
            segment.first_row + common.offset[0] - segment.box.offset[0],
            segment.first_column.value_or(0) + common.offset[1] - segment.box.offset[1]};
  }
  return {Box::full({0, 0}), 0, 0};
}

void change_on_owners(Device& device, const parallel::Mesh& mesh,
                      std::span<const LayerMatrix> matrices, std::span<const Tensor> shares,
                      const std::function<void(const Tensor&)>& change) {
  const Stage stage(mesh);
  std::vector<Tensor> to_owners(stage.size()), from_owners(stage.size());
  for (int owner = 0; owner < std::ssize(matrices); ++owner) {
    if (shares[owner].count() == 0) continue;
    from_owners[owner] = shares[owner];
    if (stage.sends(stage.own(), owner, matrices[owner])) to_owners[owner] = shares[owner];
  }
  Assembly own(stage);
  if (stage.own() < std::ssize(matrices)) own.allocate(device, stage, matrices[stage.own()]);

  stage.all_to_all(device, to_owners, own.arriving);
  for (const auto& [offset, share] : own.packed)
    device.launch(kernels::Convert{share.matrix(), own.block(offset, share)});
  if (own.whole) change(own.whole);
  for (const auto& [offset, share] : own.packed)
    device.launch(kernels::Convert{own.block(offset, share), share.matrix()});
  stage.all_to_all(device, own.leaving, from_owners);
}

}  // namespace trainer::optim
