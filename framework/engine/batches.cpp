#include "framework/engine/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trainer::engine {
namespace {

using data::PackedBatch;

int64_t share_of_rank(const TrainOptions& train, const parallel::Layout& layout) {
  return ceil_div(train.global_batch_size, layout.data_ranks());
}

}  // namespace

int64_t fewest_micro_batches(const parallel::Layout& layout) {
  return std::max(1, 4 * (layout.stages - 1));
}

int64_t even_micro_size(const TrainOptions& train, const parallel::Layout& layout, int64_t most) {
  const int64_t share = share_of_rank(train, layout);
  return ceil_div(share, ceil_div(share, std::max<int64_t>(most, 1)));
}

int64_t useful_micro_size(const TrainOptions& train, const parallel::Layout& layout,
                          const data::Dataset& dataset, int64_t tokens) {
  const int64_t wanted = ceil_div(share_of_rank(train, layout), fewest_micro_batches(layout));
  const int64_t most =
      std::clamp<int64_t>(tokens * layout.context / dataset.max_length(), 1, wanted);
  if (dataset.is_packed()) {
    // Most steps then fit, and no memory is reserved for a batch of nothing but the longest sample.
    constexpr double kHeadroom = 1.5;
    const double typical = kHeadroom * dataset.mean_length() * static_cast<double>(wanted);
    const auto enough = std::ceil(typical / static_cast<double>(dataset.max_length()));
    if (enough < static_cast<double>(wanted))
      return std::clamp<int64_t>(static_cast<int64_t>(enough), 1, most);
  }
  return even_micro_size(train, layout, most);
}

Batching Batching::choose(const TrainOptions& train, const parallel::Layout& layout,
                          const data::Dataset& dataset) {
  constexpr int64_t kUsualTokens = 8192;
  const int64_t share = share_of_rank(train, layout);
  const int64_t size = train.micro_batch_size
                           ? std::min(*train.micro_batch_size, share)
                           : useful_micro_size(train, layout, dataset, kUsualTokens);
  return {train.global_batch_size, size, ceil_div(share, size)};
}

RankBatch::RankBatch(const data::Dataset& dataset, const Batching& batching,
                     const parallel::Layout& layout, Device& device)
    : dataset_(dataset),
      batching_(batching),
      layout_(layout),
      device_(device),
      first_(batching.global_size * layout.data_rank() / layout.data_ranks()),
      end_(batching.global_size * (layout.data_rank() + 1) / layout.data_ranks()),
      micro_batches_(batching.micro_batches),
      filled_rows_(batching.micro_size * batching.micro_batches * dataset.seq_len()) {
  if (dataset.is_packed() || layout.context > 1) {
    allocate_packed();
  } else {
    for (data::Field& field : dataset.fields()) {
      field.shape.insert(field.shape.begin(), batching.micro_size);
      add_field(field.name, field.dtype, field.shape, field.on_host);
    }
  }
  device.order(Stream::Transfer, Stream::Compute);  // kernels may still be using that memory
}

void RankBatch::add_field(const std::string& name, DType dtype, Shape shape, bool on_host) {
  shape.insert(shape.begin(), batching_.micro_batches);
  fields_.push_back(
      {name, device_.host(dtype, shape), on_host ? Tensor() : device_.empty(dtype, shape)});
}

void RankBatch::allocate_packed() {
  // Quantized matmuls need multiples of 16 rows. On a GPU, each new number of rows is a new search
  // for the best matmul kernel, whose tiles are 128 rows anyway.
  const bool gpu = device_.info().is_gpu();
  granule_ = std::lcm(gpu ? 128 : 16, layout_.tensor);
  const int64_t rows =
      round_up(batching_.micro_size * dataset_.max_length(), granule_ * layout_.context);
  reserved_rows_ = rows / layout_.context;
  const std::vector<data::Field> own = dataset_.fields();
  for (int array = 0; array < PackedBatch::kArrays; ++array) {
    add_field(array < std::ssize(own) ? own[array].name : "", DType::I32,
              {PackedBatch::elements(array, rows)});
  }
  // These sizes stand on the meta device, which reads nothing.
  packed_.resize(batching_.micro_batches, {.first_row = reserved_rows_ * layout_.context_rank(),
                                           .rows = reserved_rows_,
                                           .sequences = ceil_div(rows, dataset_.seq_len()),
                                           .longest = dataset_.seq_len(),
                                           .padded_targets = reserved_rows_});
}

void RankBatch::count(int64_t index, BatchTotals& totals) const {
  totals.weight += dataset_.weight(index);
  totals.tokens += dataset_.length(index);
  totals.targets += dataset_.targets(index);
  ++totals.samples;
}

BatchTotals RankBatch::read_padded(const SampleAt& sample_at) {
  const int64_t capacity = batching_.micro_size * batching_.micro_batches;
  BatchTotals totals;
  filled_rows_ = 0;
  std::vector<std::byte*> out(fields_.size());
  for (int64_t sample = 0; sample < capacity; ++sample) {
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = fields_[i].host.data() + fields_[i].host.bytes() / capacity * sample;
    const int64_t index = first_ + sample < end_ ? sample_at(first_ + sample) : -1;
    if (index < 0) {
      dataset_.read_padding(out);
    } else {
      dataset_.read(index, out);
      count(index, totals);
      filled_rows_ = sample * dataset_.seq_len() + dataset_.length(index);
    }
  }
  return totals;
}

// Every rank deals the whole global batch alike, and so needs no message to agree on it.
BatchTotals RankBatch::read_packed(const SampleAt& sample_at) {
  std::vector<PackedBatch::Sample> all;
  std::vector<int64_t> lengths;
  for (int64_t place = 0; place < batching_.global_size; ++place) {
    const int64_t index = sample_at(place);
    if (index < 0) continue;
    all.push_back({place, index});
    lengths.push_back(dataset_.length(index));
  }
  const int ranks = layout_.data_ranks();
  const auto bins = data::deal(lengths, batching_.micro_size * dataset_.max_length(), ranks,
                               fewest_micro_batches(layout_), batching_.micro_batches);
  micro_batches_ = std::ssize(bins) / ranks;
  BatchTotals totals;
  for (int64_t micro = 0; micro < micro_batches_; ++micro) {
    std::vector<PackedBatch::Sample> own;
    for (const int64_t sample : bins[micro * ranks + layout_.data_rank()]) {
      own.push_back(all[sample]);
      count(own.back().index, totals);
    }
    for (int array = 0; array < PackedBatch::kArrays; ++array)
      packed_[micro].arrays[array] = fields_[array].host.rows(micro, 1).data<int32_t>();
    packed_[micro].fill(dataset_, own, granule_, layout_.context_rank(), layout_.context);
  }
  return totals;
}

void RankBatch::start(SampleAt sample_at) {
  if (!device_.info().has_memory) return;
  reading_ = std::async(std::launch::async, [this, sample_at = std::move(sample_at)] {
    return packed_.empty() ? read_padded(sample_at) : read_packed(sample_at);
  });
}

void RankBatch::finish(const comm::World& world, Stream stream) {
  BatchTotals own;
  if (reading_.valid()) world.agree([&] { own = reading_.get(); });
  // Of the ranks that read the same samples, one counts them.
  if (!layout_.is_first_stage() || layout_.tensor_rank() > 0 || layout_.context_rank() > 0)
    own = {};
  std::array sums{own.weight, own.tokens, own.targets, own.samples};
  world.sum(sums);
  totals_ = {sums[0], sums[1], sums[2], sums[3]};
  for (const Field& field : fields_) {
    if (field.device)
      device_.copy(field.device.rows(0, micro_batches_), field.host.rows(0, micro_batches_),
                   stream);
  }
}

parallel::MicroBatch RankBatch::micro_batch(int64_t index) const {
  const auto part_of = [&](const Field& field) {
    const Tensor all = (field.device ? field.device : field.host).rows(index, 1);
    return all.view(0, {all.shape().begin() + 1, all.shape().end()});
  };
  parallel::MicroBatch micro;
  if (packed_.empty()) {
    for (const Field& field : fields_) micro.tensors[field.name] = part_of(field);
    micro.first_sample = first_ + index * batching_.micro_size;
    const int64_t rows = batching_.micro_size * dataset_.seq_len();
    const int64_t end = std::clamp<int64_t>(filled_rows_ - index * rows, 0, rows);
    micro.bounds = {{batching_.micro_size, dataset_.seq_len(), end}, batching_.micro_size};
    return micro;
  }
  const PackedBatch& batch = packed_[index];
  const auto on_device = [&](int array, int64_t rows) {
    return part_of(fields_[array]).rows(0, PackedBatch::elements(array, rows));
  };
  const auto on_host = [&](int array, int64_t count) {
    return std::span<const int32_t>(batch.arrays[array], batch.arrays[array] ? count : 0);
  };
  const auto own_run = [&](int array) {
    return part_of(fields_[array]).rows(batch.first_row, batch.rows);
  };
  for (const int array : {PackedBatch::kTokens, PackedBatch::kTargets})
    micro.tensors[fields_[array].name] = own_run(array);
  micro.bounds = {{.count = std::ssize(batch.keys),
                   .starts = part_of(fields_[PackedBatch::kSampleStarts]).data<int32_t>()},
                  std::min(batching_.global_size, reserved_rows_ * layout_.context)};
  micro.packing = {.rows = batch.rows,
                   .first_row = batch.first_row,
                   .reserved_rows = reserved_rows_,
                   .positions = own_run(PackedBatch::kPositions),
                   .places = on_device(PackedBatch::kPlaces, batch.rows * layout_.context),
                   .sequences = batch.sequences,
                   .longest = batch.longest,
                   .cu_seqlens = on_device(PackedBatch::kCuSeqlens, batch.sequences),
                   .host_cu_seqlens = on_host(PackedBatch::kCuSeqlens, batch.sequences + 1),
                   .target_rows = on_device(PackedBatch::kTargetRows, batch.padded_targets),
                   .target_ids = on_device(PackedBatch::kTargetIds, batch.padded_targets),
                   .target_slots = on_device(PackedBatch::kTargetSlots, batch.rows),
                   .host_target_rows = on_host(PackedBatch::kTargetRows, batch.targets),
                   .sample_keys = batch.keys};
  // Without bounds, a full micro-batch of full samples may go to cuDNN.
  if (!dataset_.is_packed() && batch.sequences == batching_.micro_size &&
      batch.sequences * dataset_.seq_len() == batch.rows * layout_.context)
    micro.packing.cu_seqlens = {};
  return micro;
}

}  // namespace trainer::engine
