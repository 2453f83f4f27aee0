#include "framework/engine/batches.h"

#include <algorithm>

namespace trainer::engine {

Batching Batching::choose(const TrainOptions& train, int ranks, int64_t seq_len) {
  constexpr int64_t kAutomaticTokens = 8192;
  const int64_t share = ceil_div(train.global_batch_size, ranks);
  const int64_t most =
      train.micro_batch_size.value_or(std::max<int64_t>(1, kAutomaticTokens / seq_len));
  const int64_t count = ceil_div(share, most);
  return {train.global_batch_size,
          train.micro_batch_size ? std::min(most, share) : ceil_div(share, count), count};
}

RankBatch::RankBatch(const data::Dataset& dataset, const Batching& batching,
                     const parallel::Layout& layout, Device& device,
                     const std::function<int64_t(int64_t)>& sample_at)
    : first_(batching.global_size * layout.rank / layout.ranks), micro_size_(batching.micro_size) {
  const int64_t end = batching.global_size * (layout.rank + 1) / layout.ranks;
  const int64_t samples = batching.micro_size * batching.micro_batches;
  const std::vector<data::Field> fields = dataset.fields();
  for (const data::Field& field : fields) {
    Shape shape = field.shape;
    shape.insert(shape.begin(), samples);
    host_.push_back(device.host(field.dtype, shape));
    fields_[field.name] = device.empty(field.dtype, shape);
  }
  std::vector<std::byte*> out(fields.size());
  for (int64_t sample = 0; sample < samples && device.info().has_memory; ++sample) {
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = host_[i].data() + host_[i].bytes() / samples * sample;
    const int64_t index = first_ + sample < end ? sample_at(first_ + sample) : -1;
    if (index < 0) {
      dataset.read_padding(out);
    } else {
      dataset.read(index, out);
      weight_ += dataset.weight(index);
    }
  }
  for (size_t i = 0; i < fields.size(); ++i) device.copy(fields_[fields[i].name], host_[i]);
}

nn::Batch RankBatch::micro_batch(int64_t index) const {
  nn::Batch batch;
  for (const auto& [name, tensor] : fields_)
    batch[name] = tensor.rows(index * micro_size_, micro_size_);
  return batch;
}

}  // namespace trainer::engine
