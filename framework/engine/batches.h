#pragma once

#include <functional>
#include <future>

#include "framework/data/packing.h"
#include "framework/engine/settings.h"
#include "framework/parallel/schedule.h"

namespace trainer::engine {

/// How every rank cuts up its share of a global batch. All run as many micro-batches. Packed
/// samples may need fewer than `micro_batches`, each of which holds `micro_size` of full length.
struct Batching {
  int64_t global_size, micro_size, micro_batches;

  static Batching choose(const TrainOptions& train, const parallel::Layout& layout,
                         const data::Dataset& dataset);
};

/// With this many micro-batches, stages are idle for less than a fifth of a step.
int64_t fewest_micro_batches(const parallel::Layout& layout);

/// The size nearest to `most`, and no greater, that cuts a rank's samples with the least padding.
int64_t even_micro_size(const TrainOptions& train, const parallel::Layout& layout, int64_t most);

/// The micro-batch size that a step can put to use, up to `tokens` on each rank.
int64_t useful_micro_size(const TrainOptions& train, const parallel::Layout& layout,
                          const data::Dataset& dataset, int64_t tokens);

/// Of a whole global batch.
struct BatchTotals {
  int64_t weight = 0, tokens = 0, targets = 0, samples = 0;
};

/// Memory, on the host and on the device, for a rank's share of one global batch.
class RankBatch {
 public:
  RankBatch(const data::Dataset& dataset, const Batching& batching, const parallel::Layout& layout,
            Device& device);

  /// Gives the index for a place in the global batch, or -1 for none.
  using SampleAt = std::function<int64_t(int64_t)>;
  /// Starts to read the samples, on another thread. The device must be done with the previous ones.
  void start(SampleAt sample_at);
  /// Collective. Waits for them, and queues their copy on `stream`.
  void finish(const comm::World& world, Stream stream);
  void fill(SampleAt sample_at, const comm::World& world, Stream stream) {
    start(std::move(sample_at));
    finish(world, stream);
  }

  int64_t micro_batches() const { return micro_batches_; }
  parallel::MicroBatch micro_batch(int64_t index) const;
  const BatchTotals& totals() const { return totals_; }

 private:
  struct Field {
    std::string name;
    Tensor host, device;  // some stay on the host; their first axis is the micro-batch
  };

  void add_field(const std::string& name, DType dtype, Shape shape, bool on_host = false);
  void allocate_packed();
  // Each returns the totals of this rank's samples.
  BatchTotals read_padded(const SampleAt& sample_at);
  BatchTotals read_packed(const SampleAt& sample_at);
  void count(int64_t index, BatchTotals& totals) const;

  const data::Dataset& dataset_;
  Batching batching_;
  parallel::Layout layout_;
  Device& device_;
  int64_t first_, end_;
  int64_t micro_batches_;
  int64_t granule_ = 1, reserved_rows_ = 0;  // of a packed micro-batch
  std::vector<data::PackedBatch> packed_;
  int64_t filled_rows_;  // unless they are packed: the rows of all micro-batches before any padding
  BatchTotals totals_;
  std::vector<Field> fields_;
  std::future<BatchTotals> reading_;  // last, so that it ends before what it writes to
};

}  // namespace trainer::engine
