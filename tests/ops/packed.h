#pragma once

// Attention over packed sequences, launched directly, and the same sequences one at a time.

#include <vector>

#include "framework/ops/attention.h"
#include "tests/ops/rig.h"

namespace trainer::testing {

/// Sequences laid end to end, as kernels are told of them.
struct Packing {
  static constexpr uint32_t kDropoutSeqLen = 10000;

  /// Out of order, as when a step's records are dealt by load.
  static int32_t sample_of(size_t sequence) { return static_cast<int32_t>(sequence ^ 5U); }

  Packing(Rig& rig, const std::vector<int32_t>& lengths);

  int64_t rows() const { return starts.back(); }
  Dropout dropout(const Rig& rig, double rate) const;

  std::vector<int32_t> starts;
  int64_t longest;
  Tensor cu_seqlens, positions, places;
};

struct PackedAttention {
  std::vector<int32_t> lengths;
  ops::Heads heads;
  ops::AttentionMask reach;
  double dropout = 0;

  /// One call. The outputs are the log-sum-exps and the attention; the leaf is q | k | v.
  OpCase packed(kernels::AttentionChoice choice = {}) const;
  /// The same results from an unpacked call for each sequence.
  OpCase alone() const;
};

/// Lengths of 1, lengths around the edges of every backend's tiles, and many tiny sequences.
std::vector<PackedAttention> packed_attentions();

}  // namespace trainer::testing
