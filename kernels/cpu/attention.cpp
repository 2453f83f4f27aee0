// A block of queries meets all of its keys at once. Scores are held as [key][query], with queries
// along the vector lanes, so softmax needs no sums across lanes and neither K nor V is transposed.
// Scratch memory is linear in the sequence length.

#include <utility>

#include "kernels/cpu/attention_schedule.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/reduce.h"
#include "kernels/cpu/tile.h"

namespace trainer::kernels::cpu {
namespace {

/// An operand of a small matmul: element (r, k) is data[r * row + k * step].
struct Strided {
  const float* data;
  int64_t row, step;
};

/// c = (or +=) a b. Rows of b and c are `width` floats long and apart, of which `cols` matter.
void multiply(InstructionSet isa, Strided a, const float* b, float* c, int64_t rows, int64_t cols,
              int64_t depth, int64_t width, bool accumulate = false) {
  vectorized(isa, [=]<class S>(S) {
    for (int64_t row = 0; row < rows;) {
      // Eight rows go as 4 + 4: a tile of 2 has too few sums to hide the FMA's latency.
      const int64_t left = rows - row;
      const int64_t height = left == 7 || left == 8 ? 4 : std::min<int64_t>(left, kTileRows);
      for (int64_t col = 0; col < cols; col += 2 * S::kLanes) {
        float* out = c + row * width + col;
        multiply_rows<S, 2>(height, {depth, a.data + row * a.row, a.row, a.step, b + col, width,
                                     out, width, accumulate ? out : nullptr, width});
      }
      row += height;
    }
  });
}

/// A thread's share of one key head of one sequence, and its scratch memory. It takes `kBlock`
/// queries at a time.
template <int64_t kBlock>
class Head {
 public:
  Head(const Attention& call, const Team& team, const Wave& wave, int64_t task, float* scratch)
      : call_(call),
        band_(call.band()),
        isa_(team.isa),
        sharers_(wave.sharers),
        share_(task % sharers_),
        kv_head_(wave.heads[task / sharers_].index),
        first_row_(wave.heads[task / sharers_].sequence.first_row),
        length_(wave.heads[task / sharers_].sequence.length),
        dim_(call.head_dim),
        width_(round_up(dim_, kWidestTile)),
        padded_(round_up(length_, kBlock)),
        free_(scratch),
        keys_(take(padded_ * width_)),
        values_(take(padded_ * width_)),
        scores_(take(padded_ * kBlock)),
        queries_(take(kBlock * width_)),
        queries_by_lane_(take(kBlock * width_)),
        result_by_lane_(take(kBlock * width_)) {
    band_.queries = band_.keys = static_cast<int>(length_);
  }

  void forward() {
    load(call_.k, kv_head_, 0, length_, keys_, 1.0F);
    load(call_.v, kv_head_, 0, length_, values_, 1.0F);
    for_blocks([&](const Block& block) {
      score(block);
      float share[kBlock];
      vectorized(isa_, [&](auto) { softmax(block, share); });
      if (call_.dropout.active()) drop(block, scores_);
      multiply(isa_, {seen(values_, block), 1, width_}, scores_, result_by_lane_, dim_, kBlock,
               block.keys, kBlock);
      store_result(block, share, call_.out);
    });
  }

  void backward(const AttentionBackward& grads) {
    float* grad_keys = take(padded_ * width_);
    float* grad_values = take(padded_ * width_);
    float* grad_scores = take(padded_ * kBlock);
    float* grad_out = take(kBlock * width_);
    float* grad_out_by_lane = take(kBlock * width_);
    float* out = take(kBlock * width_);
    std::fill_n(grad_keys, 2 * padded_ * width_, 0.0F);
    load(call_.k, kv_head_, 0, length_, keys_, 1.0F);
    load(call_.v, kv_head_, 0, length_, values_, 1.0F);
    float scale[kBlock];
    std::fill_n(scale, kBlock, call_.scale);

    for_blocks([&](const Block& block) {
      score(block);
      load_block(grads.grad_out, block, 1.0F, grad_out, grad_out_by_lane);
      load(call_.out, block.head, block.first, block.queries, out, 1.0F);
      multiply(isa_, {seen(values_, block), width_, 1}, grad_out_by_lane, grad_scores, block.keys,
               kBlock, dim_, kBlock);
      if (call_.dropout.active()) drop(block, grad_scores);
      vectorized(isa_, [&](auto) { softmax_backward(block, out, grad_out, grad_scores); });
      if (call_.dropout.active()) drop(block, scores_);
      multiply(isa_, {scores_, kBlock, 1}, grad_out, seen(grad_values, block), block.keys, dim_,
               block.queries, width_, true);
      multiply(isa_, {grad_scores, kBlock, 1}, queries_, seen(grad_keys, block), block.keys, dim_,
               block.queries, width_, true);
      multiply(isa_, {seen(keys_, block), 1, width_}, grad_scores, result_by_lane_, dim_, kBlock,
               block.keys, kBlock);
      store_result(block, scale, grads.grad_q);
    });
    if (sharers_ == 1) store_key_gradients(grads, grad_keys);
  }

  /// The first sharer adds up what `backward` left in the scratch memory that follows its own.
  void join_sharers(const AttentionBackward& grads) {
    if (share_ > 0) return;
    const int64_t count = 2 * padded_ * width_;
    float* sums = take(count);
    for (int64_t sharer = 1; sharer < sharers_; ++sharer) {
      const float* terms = sums + sharer * floats_per_thread(grads);
      for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
    }
    store_key_gradients(grads, sums);
  }

 private:
  struct Block {
    int64_t head, first, queries, first_key, keys;
  };

  float* take(int64_t floats) { return std::exchange(free_, free_ + floats); }

  /// Sharers take blocks in turn, since later ones have more keys.
  template <class Body>
  void for_blocks(const Body& body) const {
    const int64_t group = call_.heads / call_.kv_heads;
    for (int64_t index = share_; index < group * padded_ / kBlock; index += sharers_) {
      const int64_t first = index / group * kBlock;
      const int64_t queries = std::min(kBlock, length_ - first);
      const int64_t first_key =
          band_.first_key(static_cast<int>(first)) / Dropout::kGroup * int64_t{Dropout::kGroup};
      body(Block{kv_head_ * group + index % group, first, queries, first_key,
                 band_.end_key(static_cast<int>(first + queries - 1)) - first_key});
    }
  }

  float* seen(float* by_key, const Block& block) const { return by_key + block.first_key * width_; }

  void store_key_gradients(const AttentionBackward& grads, const float* keys_then_values) const {
    store(keys_then_values, grads.grad_k, kv_head_, 0, length_);
    store(keys_then_values + padded_ * width_, grads.grad_v, kv_head_, 0, length_);
  }

  Matrix part_of(const Matrix& matrix, int64_t head, int64_t first, int64_t rows) const {
    return matrix.block(first_row_ + first, head * dim_, rows, dim_);
  }

  float* log_sum_exp(const Block& block) const {
    return call_.log_sum_exp + first_row_ * call_.heads + block.head * length_ + block.first;
  }

  void load(const Matrix& matrix, int64_t head, int64_t first, int64_t rows, float* to,
            float scale) const {
    const Matrix from = part_of(matrix, head, first, rows);
    with_activation_type(matrix.dtype, [&]<class T>(T) {
      vectorized(isa_, [=, width = width_](auto) {
        for (int64_t r = 0; r < rows; ++r) {
          const T* in = from.row<T>(r);
          float* out = to + r * width;
          // Rows are too far apart for the hardware to foresee.
          for (int64_t i = 0; i < from.cols; i += 64 / sizeof(T))
            __builtin_prefetch(from.row<T>(r + 12) + i);
#pragma omp simd
          for (int64_t i = 0; i < from.cols; ++i) out[i] = widen(in[i]) * scale;
          std::fill(out + from.cols, out + width, 0.0F);
        }
      });
    });
  }

  void store(const float* from, const Matrix& matrix, int64_t head, int64_t first,
             int64_t rows) const {
    const Matrix to = part_of(matrix, head, first, rows);
    with_activation_type(matrix.dtype, [&]<class T>(T) {
      vectorized(isa_, [=, width = width_](auto) {
        for (int64_t r = 0; r < rows; ++r) convert_row(from + r * width, to.row<T>(r), to.cols);
      });
    });
  }

  void load_block(const Matrix& matrix, const Block& block, float scale, float* by_row,
                  float* by_lane) const {
    load(matrix, block.head, block.first, block.queries, by_row, scale);
    std::fill(by_row + block.queries * width_, by_row + kBlock * width_, 0.0F);
    vectorized(isa_, [&](auto) { transpose(by_row, width_, by_lane, kBlock, kBlock, dim_); });
  }

  /// Scales each query's result and writes it out, through the queries' buffer.
  void store_result(const Block& block, const float* scale, const Matrix& matrix) const {
    vectorized(isa_, [&](auto) {
      for (float* row = result_by_lane_; row < result_by_lane_ + dim_ * kBlock; row += kBlock) {
#pragma omp simd
        for (int lane = 0; lane < kBlock; ++lane) row[lane] *= scale[lane];
      }
      transpose(result_by_lane_, kBlock, queries_, width_, dim_, kBlock);
    });
    store(queries_, matrix, block.head, block.first, block.queries);
  }

  void score(const Block& block) const {
    load_block(call_.q, block, call_.scale, queries_, queries_by_lane_);
    multiply(isa_, {seen(keys_, block), width_, 1}, queries_by_lane_, scores_, block.keys, kBlock,
             dim_, kBlock);
    vectorized(isa_, [&](auto) {
      for (int64_t key = 0; key < block.keys; ++key) {
        const auto ahead = static_cast<int>(block.first_key + key - block.first);
        const int first_lane = ahead - band_.highest;
        const int last_lane = ahead - band_.lowest;
        if (first_lane <= 0 && last_lane >= block.queries - 1) continue;
        float* row = scores_ + key * kBlock;
#pragma omp simd
        for (int lane = 0; lane < kBlock; ++lane)
          row[lane] = lane < first_lane || lane > last_lane ? -INFINITY : row[lane];
      }
    });
  }

  /// Leaves the scores' exponentials, and in `share` what each query's must be multiplied by.
  void softmax(const Block& block, float* share) const {
    float* const end = scores_ + block.keys * kBlock;
    float top[kBlock];
    float total[kBlock] = {};
    std::copy_n(scores_, kBlock, top);
    for (const float* row = scores_; row < end; row += kBlock) {
#pragma omp simd
      for (int lane = 0; lane < kBlock; ++lane)
        top[lane] = row[lane] > top[lane] ? row[lane] : top[lane];
    }
    for (float* row = scores_; row < end; row += kBlock) {
#pragma omp simd
      for (int lane = 0; lane < kBlock; ++lane) {
        row[lane] = fast_exp(row[lane] - top[lane]);
        total[lane] += row[lane];
      }
    }
    for (int lane = 0; lane < kBlock; ++lane) share[lane] = 1.0F / total[lane];
    float* saved = log_sum_exp(block);
    for (int lane = 0; lane < block.queries; ++lane)
      saved[lane] = top[lane] + std::log(total[lane]);
  }

  /// Turns the scores into probabilities, and the probabilities' gradient into the scores'.
  void softmax_backward(const Block& block, const float* out, const float* grad_out,
                        float* grad) const {
    float normaliser[kBlock] = {};
    float expected[kBlock] = {};
    std::copy_n(log_sum_exp(block), block.queries, normaliser);
    for (int64_t lane = 0; lane < block.queries; ++lane) {
      expected[lane] = sum_of(dim_, [=, first = lane * width_](int64_t i) {
        return out[first + i] * grad_out[first + i];
      });
    }
    for (float* row = scores_; row < scores_ + block.keys * kBlock; row += kBlock, grad += kBlock) {
#pragma omp simd
      for (int lane = 0; lane < kBlock; ++lane) {
        row[lane] = fast_exp(row[lane] - normaliser[lane]);
        grad[lane] = row[lane] * (grad[lane] - expected[lane]);
      }
    }
  }

  /// Whole groups of keys are masked, which the scratch rows beyond block.keys have room for.
  void drop(const Block& block, float* by_key) const {
    uint32_t samples[kBlock] = {};
    uint32_t positions[kBlock] = {};
    for (int lane = 0; lane < block.queries; ++lane) {
      const Dropout::Place place = call_.dropout_place(
          static_cast<int>(first_row_ + block.first + lane), static_cast<int>(block.head));
      samples[lane] = place.sample;
      positions[lane] = place.position;
    }
    const auto first_group = static_cast<uint32_t>(block.first_key / Dropout::kGroup);
    vectorized(isa_, [=, mask = call_.dropout](auto) {
      const float kept = mask.kept_scale();
      for (uint32_t group = 0; group * Dropout::kGroup < block.keys; ++group) {
        float* rows = by_key + group * Dropout::kGroup * kBlock;
        for (int lane = 0; lane < kBlock; ++lane) {
          const Random128 bits = mask.draw(samples[lane], positions[lane], first_group + group);
#pragma GCC unroll 8
          for (int key = 0; key < Dropout::kGroup; ++key) {
            rows[key * kBlock + lane] *= mask.keeps(bits, key) ? kept : 0.0F;
          }
        }
      }
    });
  }

  const Attention& call_;
  Band band_;
  InstructionSet isa_;
  int64_t sharers_, share_, kv_head_, first_row_, length_, dim_, width_, padded_;
  float* free_;
  float* keys_;
  float* values_;
  float* scores_;
  float* queries_;          // [query][dim], already scaled
  float* queries_by_lane_;  // [dim][query]
  float* result_by_lane_;
};

/// Calls body(head) for each task. A block is as wide as a register tile and no wider, so that
/// little of it lies above a causal mask's diagonal.
template <class Body>
void for_heads(const Attention& call, const Team& team, const Wave& wave, int64_t scratch_floats,
               const Body& body) {
  for_tasks(team, wave.tasks(), scratch_floats, [&](int64_t task, float* scratch) {
    if (team.isa == InstructionSet::Avx512)
      return body(Head<kQueryBlock>(call, team, wave, task, scratch));
    body(Head<kQueryBlock / 2>(call, team, wave, task, scratch));
  });
}

}  // namespace

void run(const Attention& call, const Team& team) {
  if (call.out.count() == 0) return;
  if (call.past > 0) return attend_in_place(call, team);
  for (const Wave& wave : schedule(call, team.threads))
    for_heads(call, team, wave, floats_per_thread(call), [](auto head) { head.forward(); });
}

void run(const AttentionBackward& call, const Team& team) {
  const Attention& shape = call.forward;
  if (shape.out.count() == 0) return;
  for (const Wave& wave : schedule(shape, team.threads)) {
    for_heads(shape, team, wave, floats_per_thread(call), [&](auto head) { head.backward(call); });
    if (wave.sharers == 1) continue;
    // There are no more tasks than threads, so each finds its scratch memory as it left it.
    for_heads(shape, team, wave, floats_per_thread(call),
              [&](auto head) { head.join_sharers(call); });
  }
}

}  // namespace trainer::kernels::cpu
