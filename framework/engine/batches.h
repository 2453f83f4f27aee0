#pragma once

#include "framework/data/dataset.h"
#include "framework/engine/settings.h"
#include "framework/nn/module.h"

namespace trainer::engine {

/// How every rank cuts up its share of a global batch. All run the same shapes, padded as needed.
struct Batching {
  int64_t global_size, micro_size, micro_batches;

  static Batching choose(const TrainOptions& train, int ranks, int64_t seq_len);
};

/// A rank's share of one global batch, on its way to the device. It must live until the device has
/// been synchronised.
class RankBatch {
 public:
  /// `sample_at` gives the dataset's index for a place in the global batch, or -1 for none.
  RankBatch(const data::Dataset& dataset, const Batching& batching, const parallel::Layout& layout,
            Device& device, const std::function<int64_t(int64_t)>& sample_at);

  nn::Batch micro_batch(int64_t index) const;
  /// The place in the global batch of a micro-batch's first sample.
  int64_t first_sample(int64_t index) const { return first_ + index * micro_size_; }
  int64_t weight() const { return weight_; }

 private:
  int64_t first_, micro_size_;
  int64_t weight_ = 0;
  std::vector<Tensor> host_;
  nn::Batch fields_;
};

}  // namespace trainer::engine
