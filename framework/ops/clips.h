#pragma once

// Ops on samples of different lengths, whose rows are packed with no padding. A sample's results
// depend on no other's.

#include "framework/ops/attention.h"

namespace trainer::ops {

struct Range {
  int64_t first, count;
};

/// Each sample's rows, in order and with no gaps. None is empty.
using Clips = std::vector<Range>;

Clips pack_clips(const std::vector<int64_t>& lengths);
int64_t rows_of(const Clips& clips);

Variable clip_dropout(Context& context, Variable x, const Clips& clips, const Dropout& mask);

/// Attention over q | k | v, in which each row sees all of its clip.
Variable clip_attention(Context& context, const Variable& qkv, const Clips& clips,
                        const Heads& heads, const Dropout& mask);

/// Adds the vector `bias` to q | k | v, but for the keys' part. That would add the same to all of a
/// query's scores, and so change nothing but how many of their digits survive rounding.
Variable add_attention_bias(Context& context, Variable qkv, const Heads& heads, Weight& bias);

/// Overwrites ranges that do not overlap with copies of the vector `row`.
Variable replace_rows(Context& context, Variable x, std::vector<Range> ranges, Weight& row);

struct Patch {
  Range rows, cols;
};

Variable clear_patches(Context& context, Variable x, const std::vector<Patch>& patches);

/// What a clip is to say, and the factor on its loss.
struct Transcript {
  int64_t label_count;
  double weight;
};

/// Adds the clips' CTC losses to context.loss_sum. The I32 `labels` have a row for each clip.
void ctc_loss(Context& context, const Variable& logits, const Clips& clips, const Tensor& labels,
              const std::vector<Transcript>& transcripts, int32_t blank);

}  // namespace trainer::ops
