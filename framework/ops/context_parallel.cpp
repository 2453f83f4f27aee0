#include "framework/ops/context_parallel.h"

#include <algorithm>

namespace trainer::ops {
namespace {

/// Without `most` and `runs`.
HeadShare deal_heads(const Heads& all, int rank, int ranks) {
  const int64_t group = all.query / all.key_value;
  const int64_t first = ceil_div(all.query * rank, ranks);
  const int64_t end = ceil_div(all.query * (rank + 1), ranks);
  const int64_t key_value = first == end ? 0 : ceil_div(end, group) - first / group;
  return {first, first / group, {end - first, key_value, all.width, all.scale}};
}

/// The all-to-all of q | k | v, or of attention's output, in both directions.
class HeadExchange {
 public:
  HeadExchange(Context& context, const Heads& heads, bool with_keys)
      : context_(context),
        group_(*context.context_parallel()),
        rows_(context.rows()),
        queries_(heads.query * heads.width),
        features_(with_keys ? heads.qkv_features() : queries_),
        starts_{0} {
    for (int peer = 0; peer < group_.size(); ++peer) {
      const HeadShare share = deal_heads(heads, peer, group_.size());
      int64_t width = 0;
      const auto add = [&](int64_t first_head, int64_t count) {
        if (count > 0)
          blocks_.push_back({peer, first_head * heads.width, width, count * heads.width});
        width += count * heads.width;
      };
      add(share.first_query, share.heads.query);
      for (int64_t which = 0; with_keys && which < 2; ++which)
        add(heads.query + which * heads.key_value + share.first_key_value, share.heads.key_value);
      starts_.push_back(starts_.back() + width);
      widest_ = std::max(widest_, width);
    }
  }

  Tensor to_heads(const Tensor& own_rows) const {
    const Tensor packed = context_.activation(rows_, starts_.back());
    for (const Block& block : blocks_)
      context_.device.launch(kernels::Convert{block.in_rows(own_rows), in_message(packed, block)});
    Tensor all_rows =
        context_.narrowed(context_.dtype, rows_ * group_.size(), width_of(group_.rank()), widest_);
    context_.device.communicate(group_,
                                [&] { group_.all_to_all(by_heads(packed), by_rows(all_rows)); });
    return all_rows;
  }

  /// The columns of a key-value head that several ranks have are summed.
  Tensor to_rows(const Tensor& all_rows) const {
    const Tensor packed = context_.activation(rows_, starts_.back());
    context_.device.communicate(group_,
                                [&] { group_.all_to_all(by_rows(all_rows), by_heads(packed)); });
    Tensor own_rows = context_.activation(rows_, features_);
    const bool overlaps = starts_.back() > features_;
    if (overlaps) context_.device.zero(own_rows);
    for (const Block& block : blocks_) {
      context_.device.launch(kernels::Convert{in_message(packed, block), block.in_rows(own_rows),
                                              overlaps && block.column >= queries_});
    }
    return own_rows;
  }

 private:
  /// Some columns of this rank's rows, and their place in a peer's message.
  struct Block {
    int peer;
    int64_t column, message_column, count;

    Matrix in_rows(const Tensor& rows) const { return rows.matrix().col_range(column, count); }
  };

  int64_t width_of(int peer) const { return starts_[peer + 1] - starts_[peer]; }
  Tensor message(const Tensor& packed, int peer) const {
    return packed.view(rows_ * starts_[peer], {rows_, width_of(peer)});
  }
  Matrix in_message(const Tensor& packed, const Block& block) const {
    return message(packed, block.peer).matrix().col_range(block.message_column, block.count);
  }
  std::vector<kernels::Message> by_heads(const Tensor& packed) const {
    std::vector<kernels::Message> messages(group_.size());
    for (int peer = 0; peer < group_.size(); ++peer)
      messages[peer] = {peer, buffer_of(message(packed, peer))};
    return messages;
  }
  std::vector<kernels::Message> by_rows(const Tensor& all_rows) const {
    std::vector<kernels::Message> messages(group_.size());
    for (int peer = 0; peer < group_.size(); ++peer)
      messages[peer] = {peer, buffer_of(all_rows.rows(peer * rows_, rows_))};
    return messages;
  }

  Context& context_;
  kernels::Collective& group_;
  int64_t rows_, queries_, features_;
  std::vector<Block> blocks_;
  std::vector<int64_t> starts_;  // the columns of the messages before each peer's
  int64_t widest_ = 0;
};

}  // namespace

HeadShare HeadShare::of(const Heads& all, int rank, int ranks) {
  HeadShare share = deal_heads(all, rank, ranks);
  share.most = share.heads;
  for (int peer = 0; peer < ranks; ++peer) {
    const Heads other = deal_heads(all, peer, ranks).heads;
    share.most.query = std::max(share.most.query, other.query);
    share.most.key_value = std::max(share.most.key_value, other.key_value);
  }
  const int64_t group = all.query / all.key_value;
  const int64_t end = share.first_query + share.heads.query;
  for (int64_t head = share.first_query, key_value = 0; head < end; ++key_value) {
    const int64_t count = std::min(end, (head / group + 1) * group) - head;
    if (share.runs.empty() || share.runs.back().query != count * share.runs.back().key_value)
      share.runs.push_back({head - share.first_query, 0, key_value, 0});
    share.runs.back().query += count;
    ++share.runs.back().key_value;
    head += count;
  }
  return share;
}

Variable rows_to_heads(Context& context, const Variable& qkv, const Heads& heads) {
  const HeadExchange exchange(context, heads, true);
  return context.result(exchange.to_heads(qkv.value),
                        [&context, exchange, input = qkv.grad](const Tensor& grad) {
                          input->add(context.device, exchange.to_rows(grad));
                        });
}

Variable heads_to_rows(Context& context, const Variable& out, const Heads& heads) {
  const HeadExchange exchange(context, heads, false);
  return context.result(exchange.to_rows(out.value),
                        [&context, exchange, input = out.grad](const Tensor& grad) {
                          input->add(context.device, exchange.to_heads(grad));
                        });
}

}  // namespace trainer::ops
