#include "kernels/cpu/attention_schedule.h"

#include <algorithm>
#include <utility>

#include "kernels/api/cpu_workspace.h"

namespace trainer::kernels::cpu {
namespace {

int64_t query_blocks(const Attention& call, int64_t length) {
  return call.heads / call.kv_heads * ceil_div(length, kQueryBlock);
}

/// Heads of equal length are shared only if some threads would idle.
Wave even_wave(const Attention& call, int threads) {
  Wave wave{.sharers = std::clamp<int64_t>(threads / (call.batch * call.kv_heads), 1,
                                           query_blocks(call, call.seq_len))};
  for (int64_t sequence = 0; sequence < call.batch; ++sequence) {
    for (int64_t head = 0; head < call.kv_heads; ++head)
      wave.heads.push_back({call.sequence(sequence), head});
  }
  return wave;
}

/// Whole heads are taken longest first, so that short ones fill the gaps at the end. They cannot
/// fill the gap beside a head that is much of a thread's work, so those of such a sequence's heads
/// that do not divide among the threads are shared, in a wave of their own.
std::vector<Wave> uneven_waves(const Attention& call, int threads) {
  constexpr int64_t kFewestBlocksToShare = 4;  // each sharer loads all keys and values
  const auto cost_of = [&](const Sequence& sequence) {
    const int64_t length = sequence.length;
    return length * (call.window > 0 ? std::min(length, 2 * call.window) : length);
  };
  std::vector<Sequence> sequences;
  sequences.reserve(call.batch);
  int64_t total = 0;
  for (int64_t index = 0; index < call.batch; ++index)
    total += call.kv_heads * cost_of(sequences.emplace_back(call.sequence(index)));
  std::ranges::stable_sort(sequences, std::greater(), &Sequence::length);

  std::vector<Wave> waves;
  Wave whole;
  const int64_t left_over = call.kv_heads % threads;
  for (const Sequence& sequence : sequences) {
    Wave shared;
    if (left_over > 0 && 3 * cost_of(sequence) > total / threads) {
      shared.sharers =
          std::min(threads / left_over, query_blocks(call, sequence.length) / kFewestBlocksToShare);
    }
    for (int64_t head = 0; head < call.kv_heads; ++head)
      (shared.sharers > 1 && head < left_over ? shared : whole).heads.push_back({sequence, head});
    if (!shared.heads.empty()) waves.push_back(std::move(shared));
  }
  if (!whole.heads.empty()) waves.push_back(std::move(whole));
  return waves;
}

}  // namespace

std::vector<Wave> schedule(const Attention& call, int threads) {
  return call.cu_seqlens ? uneven_waves(call, threads) : std::vector{even_wave(call, threads)};
}

}  // namespace trainer::kernels::cpu
