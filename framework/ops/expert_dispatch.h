#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

/// Moves a layer's rows, which are sorted by expert, to the expert-parallel ranks that have those
/// experts, and back. On one rank they stay where they are.
class ExpertDispatch {
 public:
  /// Collective. With expert parallelism, the host waits here for all ranks' `offsets`.
  ExpertDispatch(const Context& context, const kernels::Routing& routing, Tensor offsets);

  /// This rank's experts, and the rows that they have been sent.
  int64_t experts() const { return experts_; }
  int64_t rows() const { return rows_; }
  const int32_t* offsets() const { return offsets_.data<int32_t>(); }
  /// The most rows that any routing could send them, and what an even one sends.
  int64_t most_rows() const { return most_rows_; }
  int64_t even_rows() const { return even_rows_; }

  /// For this rank's experts' rows, in memory for `most_rows`.
  Tensor buffer(DType dtype, int64_t cols) const;
  Tensor to_experts(Tensor sorted) const;
  Tensor from_experts(Tensor received) const;

 private:
  struct Span {
    int peer;
    int64_t first, rows;
  };

  std::vector<int32_t> exchange_offsets(const kernels::Routing& routing) const;
  void send(const Tensor& from, const std::vector<Span>& outgoing, const Tensor& to,
            const std::vector<Span>& incoming) const;

  Device& device_;
  kernels::Collective* group_;
  Tensor offsets_;
  int64_t experts_, picks_, rows_, even_rows_, most_rows_;
  std::vector<Span> sorted_, received_;  // one for each expert and rank that has rows
};

}  // namespace trainer::ops
