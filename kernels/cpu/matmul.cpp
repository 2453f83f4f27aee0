// The output is cut into independent tasks, so threads never wait for each other and the result
// does not depend on how many there are. A thread with no task left takes over rows of the others'.
// Narrow operands are widened as they are packed.

#include <limits>
#include <span>
#include <vector>

#include "kernels/api/epilogue.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/tile.h"

namespace trainer::kernels::cpu {
namespace {

/// A tile's sums, a row of B and a broadcast of A fill 15 of 16 registers, or 29 of AVX-512's 32.
template <class S>
constexpr int kTileVectors = S::kLanes == 16 ? 4 : 2;
template <class S>
constexpr int kTileCols = kTileVectors<S>* S::kLanes;

/// Of a packed block. Processors with AVX-512 have 1 MiB of L2 or more, and others often half that.
int64_t block_side(InstructionSet isa) { return isa == InstructionSet::Avx512 ? kBlockSide : 256; }

struct Grid {
  int64_t task_rows, task_cols, row_parts, col_parts;
};

/// The cut whose busiest thread has the least to do, counting what each task must pack.
Grid choose_grid(const Matmul& call, int threads, InstructionSet isa) {
  const int64_t side = block_side(isa);
  const int64_t rows = call.out.rows;
  const int64_t cols = call.out.cols;
  // Packing an element costs as much as this many multiply-adds.
  const int64_t a_cost = call.transpose_a || call.a.dtype != DType::F32 ? 16 : 4;
  const int64_t b_cost = 24;
  Grid best{};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t more_cols = 0; more_cols < threads; more_cols += 1 + more_cols / 4) {
    for (int64_t more_rows = 0; more_rows < threads; more_rows += 1 + more_rows / 4) {
      Grid grid{};
      grid.task_rows = round_up(ceil_div(rows, ceil_div(rows, kTaskRows) + more_rows), kTileRows);
      grid.task_cols =
          round_up(ceil_div(cols, ceil_div(cols, side) + more_cols), kTileCols<Simd<16>>);
      grid.row_parts = ceil_div(rows, grid.task_rows);
      grid.col_parts = ceil_div(cols, grid.task_cols);
      const int64_t cost = ceil_div(grid.row_parts * grid.col_parts, threads) *
                           (grid.task_rows + b_cost) * (grid.task_cols + a_cost);
      if (cost < least) {
        least = cost;
        best = grid;
      }
    }
  }
  return best;
}

/// Lays a block of B out as panels of [depth][kTileCols], the last one padded with zeros.
template <class S, class T>
void pack_b(const Matrix b, float* packed) {
  constexpr int kCols = kTileCols<S>;
  const int64_t whole = b.cols / kCols * kCols;
  for (int64_t k = 0; k < b.rows; ++k) {
    const T* row = b.row<T>(k);
    for (int64_t col = 0; col < whole; col += kCols) {
      for (int i = 0; i < kCols; i += 64 / sizeof(T))
        __builtin_prefetch(row + 4 * b.stride + col + i);
      convert_row(row + col, packed + col * b.rows + k * kCols, kCols);
    }
    if (whole == b.cols) continue;
    float* edge = packed + whole * b.rows + k * kCols;
    std::fill_n(edge, kCols, 0.0F);
    convert_row(row + whole, edge, b.cols - whole);
  }
}

/// The same layout from a block of B's transpose. `wide` has room for a vector's worth of rows.
template <class S, class T>
void pack_b_transposed(const Matrix& b, float* packed, float* wide) {
  constexpr int kCols = kTileCols<S>;
  const int64_t depth = b.cols;
  for (int64_t col = 0; col < b.rows; col += S::kLanes) {
    const int64_t count = std::min<int64_t>(S::kLanes, b.rows - col);
    float* panel = packed + col / kCols * kCols * depth + col % kCols;
    if (col % kCols == 0 && b.rows - col < kCols) std::fill_n(panel, depth * kCols, 0.0F);
    for (int64_t row = 0; row < count; ++row) {
      const T* from = b.row<T>(col + row);
      for (int64_t k = 0; k < depth; k += 64 / sizeof(T)) {
        __builtin_prefetch(from + 4 * b.stride + k);
      }
      convert_row(from, wide + row * kSlabStride, depth);
    }
    transpose(wide, kSlabStride, panel, kCols, count, depth);
  }
}

/// Lays a block of A's transpose out as panels of [depth][kTileRows].
template <class T>
void pack_a_transposed(const Matrix a, float* slab) {
  const int64_t whole = a.cols / kTileRows * kTileRows;
  float wide[kSlabRows] = {};
  for (int64_t k = 0; k < a.rows; ++k) {
    const T* row = a.row<T>(k);
    for (int64_t i = 0; i <= kSlabRows; i += 64 / sizeof(T))
      __builtin_prefetch(row + 6 * a.stride + i);
    const float* from = wide;
    if constexpr (std::is_same_v<T, float>) {
      from = row;
    } else {
      convert_row(row, wide, a.cols);
    }
    float* to = slab + k * kTileRows;
    for (int64_t first = 0; first < whole; first += kTileRows, to += kTileRows * a.rows)
      std::memcpy(to, from + first, kTileRows * sizeof(float));
#pragma GCC unroll 5
    for (int i = 0; i < kTileRows - 1; ++i) {
      if (whole + i < a.cols) to[i] = from[whole + i];
    }
  }
}

/// Brings the block that will be packed next into L2, a few rows before each tile, so that the wait
/// for it hides behind arithmetic.
class Prefetcher {
 public:
  Prefetcher(const Matrix& block, int64_t tiles)
      : row_(static_cast<const char*>(block.data)),
        bytes_(block.cols * size_of(block.dtype)),
        stride_(block.stride * size_of(block.dtype)),
        left_(block.rows),
        per_tile_(ceil_div(block.rows, tiles)) {}

  void advance() {
    for (int64_t i = 0; i < per_tile_ && left_ > 0; ++i, --left_, row_ += stride_) {
      for (int64_t byte = 0; byte < bytes_; byte += 64) __builtin_prefetch(row_ + byte, 0, 2);
    }
  }

 private:
  const char* row_;
  int64_t bytes_, stride_, left_, per_tile_;
};

/// Rows of A against a packed block of B. `tile` describes the first tile, and `next` is the slab
/// of a transposed A that follows.
template <class S, int AStep>
void multiply_slab(Tile tile, int64_t rows, int64_t cols, const Matrix& next) {
  constexpr int kCols = kTileCols<S>;
  Prefetcher ahead(next, ceil_div(rows, kTileRows) * ceil_div(cols, kCols));
  const int64_t depth = tile.depth;
  const int64_t a_row = AStep == 1 ? tile.a_row : 1;
  const int64_t a_panel = kTileRows * (AStep == 1 ? a_row : depth);
  float edge[kTileRows * kCols];
  for (int64_t row = 0; row < rows; row += kTileRows) {
    const float* a = tile.a + row / kTileRows * a_panel;
    const int64_t height = std::min<int64_t>(kTileRows, rows - row);
    for (int64_t col = 0; col < cols; col += kCols) {
      float* c = tile.c + row * tile.c_row + col;
      const float* start = tile.start ? tile.start + row * tile.start_row + col : nullptr;
      for (int r = 0; r < kTileRows; ++r) {
        for (int i = 0; i < kCols; i += 16) {
          __builtin_prefetch(c + r * tile.c_row + i + 15, 1);
          if constexpr (AStep == 1) __builtin_prefetch(a + a_panel + r * a_row + col + i, 0, 2);
        }
      }
      if constexpr (AStep != 1) ahead.advance();
      Tile one{depth, a, a_row,      AStep, tile.b + col * depth,
               kCols, c, tile.c_row, start, tile.start_row};
      const int64_t width = cols - col;
      if (width < kCols) {
        one.c = edge;
        one.c_row = kCols;
        one.start = nullptr;
      }
      multiply_rows<S, kTileVectors<S>>(height, one);
      for (int64_t r = 0; width < kCols && r < height; ++r) {
        for (int64_t i = 0; i < width; ++i) {
          c[r * tile.c_row + i] =
              edge[r * kCols + i] + (start ? start[r * tile.start_row + i] : 0.0F);
        }
      }
    }
  }
}

/// A task's last pass over its rows, in which any thread may take the next slab.
struct alignas(64) LastPass {
  std::atomic<float*> scratch = nullptr;  ///< The owner's, once it holds the packed block.
  std::atomic<int64_t> next_row = 0;
};

/// One block of the output, from first to last of the inner extent.
class Task {
 public:
  /// Of the thread's `own` scratch memory, only the slab is used unless it is the `owners`.
  Task(const Matmul& call, InstructionSet isa, const Grid& grid, int64_t index, float* owners,
       float* own)
      : call_(call),
        isa_(isa),
        first_row_(index % grid.row_parts * grid.task_rows),
        first_col_(index / grid.row_parts * grid.task_cols),
        out_(call.out.block(first_row_, first_col_,
                            std::min(grid.task_rows, call.out.rows - first_row_),
                            std::min(grid.task_cols, call.out.cols - first_col_))),
        step_(round_up(
            ceil_div(call.inner(), std::max<int64_t>(1, ceil_div(call.inner(), block_side(isa)))),
            16)),
        last_(call.inner() == 0 ? 0 : (call.inner() - 1) / step_ * step_),
        packed_(owners),
        slab_(own + kBlockSide * kBlockSide),
        bias_(owners + kBlockSide * kBlockSide + kSlabRows * kSlabStride),
        sums_(out_.dtype == DType::F32
                  ? out_
                  : Matrix{bias_ + kBlockSide, DType::F32, out_.rows, out_.cols, kBlockSide}) {}

  void run(LastPass& pass) const {
    if (call_.accumulate && out_.dtype != DType::F32) widen_out();
    if (call_.bias) widen_bias();
    for (int64_t first = 0; first < last_; first += step_) {
      pack_block(first, step_);
      for (int64_t row = 0; row < out_.rows; row += kSlabRows) multiply(row, first, step_);
    }
    pack_block(last_, call_.inner() - last_);
    pass.scratch = packed_;
    finish(pass);
  }

  void finish(LastPass& pass) const {
    for (int64_t row = 0; (row = pass.next_row.fetch_add(kSlabRows)) < out_.rows;) {
      multiply(row, last_, call_.inner() - last_);
      if (out_.dtype == DType::F32) continue;
      vectorized(isa_, [&](auto) {
        for (int64_t r = row; r < std::min(row + kSlabRows, out_.rows); ++r)
          convert_row(sums_.row<float>(r), out_.row<Bf16>(r), out_.cols);
      });
    }
  }

 private:
  void widen_out() const {
    vectorized(isa_, [&](auto) {
      for (int64_t r = 0; r < out_.rows; ++r)
        convert_row(out_.row<Bf16>(r), sums_.row<float>(r), out_.cols);
    });
  }

  void widen_bias() const {
    with_activation_type(call_.bias.dtype, [&]<class T>(T) {
      convert_row(call_.bias.row<T>(0) + first_col_, bias_, out_.cols);
    });
    for (int64_t r = 0; call_.accumulate && r < out_.rows; ++r) {
      for (int64_t c = 0; c < out_.cols; ++c) sums_.row<float>(r)[c] += bias_[c];
    }
  }

  void pack_block(int64_t first, int64_t depth) const {
    const auto pack = [&]<class T>(T) {
      vectorized(isa_, [&]<class S>(S) {
        if (call_.transpose_b) {
          pack_b_transposed<S, T>(call_.b.block(first_col_, first, out_.cols, depth), packed_,
                                  slab_);
        } else {
          pack_b<S, T>(call_.b.block(first, first_col_, depth, out_.cols), packed_);
        }
      });
    };
    call_.b.dtype == DType::F16 ? pack(Half{}) : with_element_type(call_.b.dtype, pack);
    if (!call_.a_scale && !call_.b_scale) return;
    const float scale =
        (call_.a_scale ? *call_.a_scale : 1.0F) * (call_.b_scale ? *call_.b_scale : 1.0F);
    vectorized(isa_, [&]<class S>(S) {
      const int64_t count = depth * round_up(out_.cols, kTileCols<S>);
      for (int64_t i = 0; i < count; i += S::kLanes) S::at(packed_ + i) *= scale;
    });
  }

  /// Points the tile at rows of A: where they are if they are fp32 rows already, else in the slab.
  void fetch_slab(Tile& tile, int64_t row, int64_t rows, int64_t first) const {
    const Matrix a = call_.transpose_a ? call_.a.block(first, first_row_ + row, tile.depth, rows)
                                       : call_.a.block(first_row_ + row, first, rows, tile.depth);
    const bool in_place = !call_.transpose_a && a.dtype == DType::F32;
    tile.a = in_place ? a.row<float>(0) : slab_;
    tile.a_row = in_place ? a.stride : kSlabStride;
    if (in_place) return;
    with_element_type(a.dtype, [&]<class T>(T) {
      vectorized(isa_, [&](auto) {
        if (call_.transpose_a) return pack_a_transposed<T>(a, slab_);
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t k = 0; k < a.cols; k += 64 / sizeof(T)) {
            __builtin_prefetch(a.row<T>(r + kSlabRows) + k, 0, 2);
          }
          convert_row(a.row<T>(r), slab_ + r * kSlabStride, a.cols);
        }
      });
    });
  }

  /// The slab of A that starts at `row`, against the packed block.
  void multiply(int64_t row, int64_t first, int64_t depth) const {
    const int64_t rows = std::min(kSlabRows, out_.rows - row);
    Tile tile{.depth = depth, .b = packed_, .c = sums_.row<float>(row), .c_row = sums_.stride};
    if (first > 0 || call_.accumulate) {
      tile.start = tile.c;
      tile.start_row = tile.c_row;
    } else if (call_.bias) {
      tile.start = bias_;
    }
    fetch_slab(tile, row, rows, first);
    if (call_.transpose_a) {
      const Matrix next = transposed_slab_after(row, first);
      vectorized(isa_,
                 [&]<class S>(S) { multiply_slab<S, kTileRows>(tile, rows, out_.cols, next); });
    } else {
      vectorized(isa_, [&]<class S>(S) { multiply_slab<S, 1>(tile, rows, out_.cols, {}); });
    }
  }

  Matrix transposed_slab_after(int64_t row, int64_t first) const {
    row += kSlabRows;
    if (row >= out_.rows) {
      row = 0;
      first += step_;
    }
    if (first >= call_.inner()) return {};
    return call_.a.block(first, first_row_ + row, std::min(step_, call_.inner() - first),
                         std::min(kSlabRows, out_.rows - row));
  }

  const Matmul& call_;
  InstructionSet isa_;
  int64_t first_row_, first_col_;
  Matrix out_;
  int64_t step_, last_;  // of the blocks along the inner extent
  float* packed_;
  float* slab_;
  float* bias_;
  Matrix sums_;
};

/// Runs the tasks of all the calls as one list, so that small calls keep every thread busy too.
void multiply_all(std::span<const Matmul> calls, int64_t scratch_floats, const Team& team) {
  struct Block {
    const Matmul* call;
    Grid grid;
    int64_t index;
  };
  const int threads_each = static_cast<int>(ceil_div(team.threads, std::ssize(calls)));
  std::vector<Block> blocks;
  for (const Matmul& call : calls) {
    const Grid grid = choose_grid(call, threads_each, team.isa);
    for (int64_t index = 0; index < grid.row_parts * grid.col_parts; ++index)
      blocks.push_back({&call, grid, index});
  }
  std::vector<LastPass> passes(blocks.size());
  const auto task_of = [&](int64_t task, float* owners, float* own) {
    return Task(*blocks[task].call, team.isa, blocks[task].grid, blocks[task].index, owners, own);
  };
  const auto run_task = [&](int64_t task, float* own) {
    task_of(task, own, own).run(passes[task]);
  };
  // No task is left, so no owner will pack over a block that still has rows to serve.
  const auto help_others = [&](float* own) {
    for (int64_t task = std::ssize(blocks) - 1; task >= 0; --task) {
      if (float* owners = passes[task].scratch) task_of(task, owners, own).finish(passes[task]);
    }
  };
  for_tasks(team, std::ssize(blocks), scratch_floats, run_task, help_others);
}

Matmul matmul_of(const GroupedMatmul& call, int64_t group) {
  const auto rows = [&](const Matrix& matrix) {
    return matrix.row_range(call.offsets[group], call.offsets[group + 1] - call.offsets[group]);
  };
  return {.a = rows(call.a),
          .b = call.transpose_a ? rows(call.b) : call.matrix_of(group),
          .out = call.transpose_a ? call.matrix_of(group) : rows(call.out),
          .transpose_a = call.transpose_a,
          .transpose_b = call.transpose_b,
          .accumulate = call.accumulate,
          .a_scale = call.scale == 1.0F ? nullptr : &call.scale};
}

}  // namespace

void run(const Matmul& call, const Team& team) {
  if (call.out.count() == 0) return;
  if (call.a_block != ScaleBlock::Tensor) return multiply_block_scaled(call, team);
  has_few_rows(call) ? multiply_in_place(call, team)
                     : multiply_all({&call, 1}, floats_per_thread(call), team);
  apply_gelu(call.gelu, call.out, [&](const auto& kernel) { run(kernel, team); });
}

void run(const GroupedMatmul& call, const Team& team) {
  std::vector<Matmul> calls;
  for (int64_t group = 0; group < call.groups; ++group) {
    const Matmul one = matmul_of(call, group);
    if (one.out.count() == 0 || (one.inner() == 0 && one.accumulate)) continue;
    if (!one.a_scale && has_few_rows(one)) {
      multiply_in_place(one, team);
    } else {
      calls.push_back(one);
    }
  }
  if (!calls.empty()) multiply_all(calls, floats_per_thread(call), team);
}

}  // namespace trainer::kernels::cpu
