// Frozen weights in the forms in which they are stored: NF4, and plain copies of their elements.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {
namespace {

/// Each thread makes one pack. The levels are in shared memory, where each has a bank of its own.
__global__ void __launch_bounds__(kThreads)
    dequantize(Nf4Dequantize call, int group_bits, int64_t packs_per_row) {
  auto& levels = shared<Nf4Levels>();
  if (thread_in_block() == 0) levels = nf4_levels();
  __syncthreads();
  const int64_t row = thread_in_grid() / packs_per_row;
  if (row >= call.out.rows) return;
  const int64_t col = (thread_in_grid() - row * packs_per_row) * kPack;

  struct Word {
    float scale;
    uint32_t codes;
    unsigned place;  // of the column among the word's eight
  };
  const auto word_of = [&](int64_t column) {
    const uint32_t* group =
        call.packed.row<uint32_t>(row) + (column >> group_bits) * nf4_words(call.group);
    const auto within = static_cast<unsigned>(column & (call.group - 1));
    return Word{float_from_bits(group[0]), group[1 + within / 8], within % 8};
  };
  // A byte's high half is the earlier column.
  const auto value_of = [&](const Word& word, unsigned place) {
    return levels.at[(word.codes >> (4 * (place ^ 1U))) & 0xFU] * word.scale;
  };

  const int64_t first = call.first_col + col;
  if (call.group >= kPack && first % kPack == 0) {
    const Word word = word_of(first);
    return store(call.out, row, col, pack_of([&](int i) { return value_of(word, i); }));
  }
  const int count = columns_from(call.out, col);
  store(call.out, row, col, pack_of([&](int i) {
          const Word word = word_of(first + lesser(i, count - 1));
          return value_of(word, word.place);
        }));
}

template <class Element>
__global__ void __launch_bounds__(kThreads) copy(Matrix in, Matrix out) {
  const int64_t row = thread_in_grid() / in.cols;
  const int64_t col = thread_in_grid() - row * in.cols;
  if (row < in.rows) out.row<Element>(row)[col] = in.row<Element>(row)[col];
}

}  // namespace

void run(const Nf4Dequantize& call, Queue queue) {
  int group_bits = 0;
  while ((int64_t{1} << group_bits) < call.group) ++group_bits;
  const int64_t packs_per_row = ceil_div(call.out.cols, kPack);
  launch(dequantize,
         {ceil_div(call.out.rows * packs_per_row, kThreads), kThreads, sizeof(Nf4Levels)}, queue,
         call, group_bits, packs_per_row);
}

void copy_elements(const Convert& call, Queue queue) {
  launch(call.in.dtype == DType::I32 ? copy<uint32_t> : copy<uint16_t>,
         {ceil_div(call.in.count(), kThreads)}, queue, call.in, call.out);
}

}  // namespace trainer::kernels::cuda
