#include "framework/ops/expert_dispatch.h"

#include <algorithm>

namespace trainer::ops {

ExpertDispatch::ExpertDispatch(const Context& context, const kernels::Routing& routing,
                               Tensor offsets)
    : device_(context.device),
      group_(context.expert_group),
      offsets_(std::move(offsets)),
      experts_(routing.experts),
      picks_(routing.tokens * routing.top_k),
      rows_(picks_),
      even_rows_(context.reserved(picks_)),
      most_rows_(even_rows_) {
  if (!group_) return;
  const int ranks = group_->size();
  experts_ /= ranks;
  most_rows_ = ranks * context.reserved(routing.tokens) * std::min(routing.top_k, experts_);

  const std::vector<int32_t> all = exchange_offsets(routing);
  const auto span_of = [&](int rank, int64_t expert) {
    const int32_t* offset = &all[rank * (routing.experts + 1) + expert];
    return Span{rank, offset[0], offset[1] - offset[0]};
  };
  for (int64_t expert = 0; expert < routing.experts; ++expert) {
    const Span span = span_of(group_->rank(), expert);
    if (span.rows > 0)
      sorted_.push_back({static_cast<int>(expert / experts_), span.first, span.rows});
  }
  std::vector<int32_t> own{0};
  rows_ = 0;
  for (int64_t expert = 0; expert < experts_; ++expert) {
    for (int peer = 0; peer < ranks; ++peer) {
      const int64_t count = span_of(peer, group_->rank() * experts_ + expert).rows;
      if (count > 0) received_.push_back({peer, rows_, count});
      rows_ += count;
    }
    own.push_back(static_cast<int32_t>(rows_));
  }
  offsets_ = device_.empty(DType::I32, {experts_ + 1});
  device_.queue_write(offsets_, own.data());
}

/// Every rank's offsets. The meta device reads nothing, and is given an even routing.
std::vector<int32_t> ExpertDispatch::exchange_offsets(const kernels::Routing& routing) const {
  const int64_t width = routing.experts + 1;
  const Tensor all = device_.empty(DType::I32, {group_->size(), width});
  kernels::Buffer buffer = buffer_of(all);
  buffer.own_slice = offsets_.data();
  device_.communicate(*group_, [&] { group_->all_gather({&buffer, 1}); });
  std::vector<int32_t> values(all.count());
  for (int64_t i = 0; i < all.count(); ++i)
    values[i] = static_cast<int32_t>(picks_ * (i % width) / routing.experts);
  device_.read(values.data(), all);
  return values;
}

Tensor ExpertDispatch::buffer(DType dtype, int64_t cols) const {
  return device_.empty(dtype, {most_rows_, cols}).rows(0, rows_);
}

Tensor ExpertDispatch::to_experts(Tensor sorted) const {
  if (!group_) return sorted;
  Tensor received = buffer(sorted.dtype(), sorted.shape()[1]);
  send(sorted, sorted_, received, received_);
  return received;
}

Tensor ExpertDispatch::from_experts(Tensor received) const {
  if (!group_) return received;
  Tensor sorted =
      device_.empty(received.dtype(), {even_rows_, received.shape()[1]}).rows(0, picks_);
  send(received, received_, sorted, sorted_);
  return sorted;
}

void ExpertDispatch::send(const Tensor& from, const std::vector<Span>& outgoing, const Tensor& to,
                          const std::vector<Span>& incoming) const {
  const auto messages = [](const Tensor& tensor, const std::vector<Span>& spans) {
    std::vector<kernels::Message> list;
    list.reserve(spans.size());
    for (const Span& span : spans)
      list.push_back({span.peer, buffer_of(tensor.rows(span.first, span.rows))});
    return list;
  };
  device_.communicate(
      *group_, [&] { group_->all_to_all(messages(from, outgoing), messages(to, incoming)); });
}

}  // namespace trainer::ops
