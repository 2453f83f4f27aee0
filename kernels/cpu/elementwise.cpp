#include "kernels/cpu/dropout.h"

namespace trainer::kernels::cpu {
namespace {

template <class From, class To>
void add_row(const From* __restrict from, To* __restrict to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = narrow<To>(widen(to[i]) + widen(from[i]));
}

template <class From, class To>
void scale_row(const Convert& call, const From* __restrict from, To* __restrict to) {
  for (int64_t i = 0; i < call.in.cols; ++i)
    to[i] = narrow<To>(call.scale * widen(from[i]) + (call.accumulate ? widen(to[i]) : 0.0F));
}

/// Adds the rows of `in` to `out`.
template <class T>
void add_rows(const Matrix in, float* __restrict out) {
  int64_t row = 0;
  for (; row + 4 <= in.rows; row += 4) {
    const T* four = in.row<T>(row);
#pragma omp simd
    for (int64_t i = 0; i < in.cols; ++i) {
      out[i] += (widen(four[i]) + widen(four[in.stride + i])) +
                (widen(four[2 * in.stride + i]) + widen(four[3 * in.stride + i]));
    }
  }
  for (; row < in.rows; ++row) add_row(in.row<T>(row), out, in.cols);
}

/// Calls body(first, count) on shares of the columns, in whole cache lines.
template <class Body>
void for_columns(const Team& team, const Matrix& matrix, const Body& body) {
  constexpr int64_t kLine = 16;
  for_ranges(team, ceil_div(matrix.cols, kLine), kLine * matrix.rows, [&](Range lines) {
    const int64_t first = lines.begin * kLine;
    const int64_t count = std::min(lines.end * kLine, matrix.cols) - first;
    if (count > 0) body(first, count);
  });
}

/// Calls body(T{}, function), with an inlinable function of the kind asked for.
template <class Body>
void with_function(ActivationKind kind, float limit, DType dtype, const Body& body) {
  with_activation_type(dtype, [&](auto type) {
    if (kind == ActivationKind::Clamp)
      return body(type, [limit](float x) { return clamped(x, limit); });
    if (kind == ActivationKind::GeluTanh) return body(type, [](float x) { return gelu_tanh(x); });
    if (kind == ActivationKind::Sigmoid) return body(type, [](float x) { return logistic(x); });
    body(type, [](float x) { return gelu_erf(x); });
  });
}

/// The same, with the function of a gated kind's gate.
template <class Body>
void with_gate_function(ActivationKind kind, DType dtype, const Body& body) {
  with_activation_type(dtype, [&](auto type) {
    if (kind == ActivationKind::GeGlu) return body(type, [](float x) { return gelu_tanh(x); });
    body(type, [](float x) { return silu(x); });
  });
}

}  // namespace

void run(const Zero& call, const Team& team) {
  if (call.bytes == 0) return;
  const int parts = parts_for(team, call.bytes / 16);
  in_parallel(team, parts, [&](int part) {
    const Range range = Range::of(call.bytes, part, parts);
    std::memset(static_cast<std::byte*>(call.data) + range.begin, 0, range.end - range.begin);
  });
}

void run(const Convert& call, const Team& team) {
  if (call.out.dtype == DType::F16 || call.out.dtype == DType::I32) {
    return for_rows(team, call.in, [&](int64_t row) {
      std::memcpy(call.out.row_range(row, 1).data, call.in.row_range(row, 1).data,
                  call.in.cols * size_of(call.in.dtype));
    });
  }
  with_weight_type(call.in.dtype, [&]<class From>(From) {
    with_activation_type(call.out.dtype, [&]<class To>(To) {
      for_rows(team, call.in, [&](int64_t row) {
        if (call.scale != 1.0F)
          return scale_row(call, call.in.row<From>(row), call.out.row<To>(row));
        if (call.accumulate)
          return add_row(call.in.row<From>(row), call.out.row<To>(row), call.in.cols);
        convert_row(call.in.row<From>(row), call.out.row<To>(row), call.in.cols);
      });
    });
  });
}

void run(const ColumnSum& call, const Team& team) {
  const int64_t scratch = floats_per_thread(call);
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    if (scratch == 0) {
      return for_columns(team, call.in, [&](int64_t first, int64_t count) {
        if (!call.accumulate) std::fill_n(call.out + first, count, 0.0F);
        add_rows<T>(call.in.col_range(first, count), call.out + first);
      });
    }
    const int parts = for_ranges(team, call.in.rows, call.in.cols, [&](Range rows) {
      float* sums = team.workspace + rows.part * scratch;
      std::fill_n(sums, scratch, 0.0F);
      add_rows<T>(call.in.row_range(rows.begin, rows.end - rows.begin), sums);
    });
    if (!call.accumulate) std::fill_n(call.out, call.in.cols, 0.0F);
    add_rows<float>({team.workspace, DType::F32, parts, call.in.cols, scratch}, call.out);
  });
}

void run(const Embedding& call, const Team& team) {
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    for_rows(team, call.out, [&](int64_t row) {
      T* out = call.out.row<T>(row);
      if (const int64_t id = call.ids[row] - call.first_id; call.table.has_row(id)) {
        with_weight_type(call.table.dtype, [&]<class Stored>(Stored) {
          convert_row(call.table.row<Stored>(id), out, call.out.cols);
        });
      } else {
        std::fill_n(out, call.out.cols, T{});
      }
      if (call.positions) add_row(call.positions.row<T>(call.position_of(row)), out, call.out.cols);
    });
  });
}

// Threads own columns, since many rows may name the same id.
void run(const EmbeddingBackward& call, const Team& team) {
  with_activation_type(call.grad_out.dtype, [&]<class T>(T) {
    for_columns(team, call.grad_out, [&](int64_t first, int64_t count) {
      for (int64_t row = 0; row < call.grad_out.rows; ++row) {
        const int64_t id = call.ids[row] - call.first_id;
        if (!call.grad_table.has_row(id)) continue;
        add_row(call.grad_out.row<T>(row) + first, call.grad_table.row<float>(id) + first, count);
      }
    });
  });
}

void run(const DropoutAdd& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      dropout_add_row<T>(call.dropout, row, call.in.row<T>(row),
                         call.residual ? call.residual.row<T>(row) : nullptr, call.out.row<T>(row),
                         call.in.cols);
    });
  });
}

void run(const Activation& call, const Team& team) {
  const int64_t cols = call.out.cols;
  if (is_gated(call.kind)) {
    return with_gate_function(call.kind, call.in.dtype, [&]<class T>(T, auto function) {
      for_rows(team, call.in, [&, cols](int64_t row) {
        const T* gate = call.in.row<T>(row);
        const T* up = gate + cols;
        T* out = call.out.row<T>(row);
        const int64_t count = cols;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i)
          out[i] = narrow<T>(function(widen(gate[i])).value * widen(up[i]));
      });
    });
  }
  with_function(call.kind, call.limit, call.in.dtype, [&]<class T>(T, auto function) {
    for_rows(team, call.in, [&](int64_t row) {
      const T* in = call.in.row<T>(row);
      T* out = call.out.row<T>(row);
      const int64_t count = cols;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = narrow<T>(function(widen(in[i])).value);
    });
  });
}

void run(const ActivationBackward& call, const Team& team) {
  if (is_gated(call.kind)) {
    return with_gate_function(call.kind, call.in.dtype, [&]<class T>(T, auto function) {
      for_rows(team, call.in, [&](int64_t row) {
        const int64_t cols = call.grad_out.cols;
        const T* in = call.in.row<T>(row);
        const T* grad_out = call.grad_out.row<T>(row);
        T* grad_in = call.grad_in.row<T>(row);
#pragma omp simd
        for (int64_t i = 0; i < cols; ++i) {
          const float gate = widen(in[i]);
          const float up = widen(in[cols + i]);
          const float grad = widen(grad_out[i]);
          grad_in[i] = narrow<T>(grad * up * function(gate).slope);
          grad_in[cols + i] = narrow<T>(grad * function(gate).value);
        }
      });
    });
  }
  with_function(call.kind, call.limit, call.in.dtype, [&]<class T>(T, auto function) {
    for_rows(team, call.in, [&](int64_t row) {
      const int64_t cols = call.in.cols;
      const T* in = call.in.row<T>(row);
      const T* grad_out = call.grad_out.row<T>(row);
      T* grad_in = call.grad_in.row<T>(row);
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i)
        grad_in[i] = narrow<T>(widen(grad_out[i]) * function(widen(in[i])).slope);
    });
  });
}

void run(const RopeTable& call, const Team& team) {
  const int64_t half = call.table.cols / 2;
  for_rows(team, call.table, [&](int64_t position) {
    float* row = call.table.row<float>(position);
    for (int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * call.frequencies[i];
      row[i] = call.scale * std::cos(angle);
      row[half + i] = call.scale * std::sin(angle);
    }
  });
}

void run(const Rope& call, const Team& team) {
  with_activation_type(call.x.dtype, [&]<class T>(T) {
    for_rows(team, call.x, [&](int64_t row) {
      const int64_t half = call.table.cols / 2;
      const float direction = call.inverse ? -1.0F : 1.0F;
      const float* cosine = call.table.row<float>(call.position_of(row));
      for (int64_t head = 0; head < call.x.cols; head += call.head_dim()) {
        T* x = call.x.row<T>(row) + head;
#pragma omp simd
        for (int64_t i = 0; i < half; ++i) {
          const float sine = direction * cosine[half + i];
          const float low = widen(x[i]);
          const float high = widen(x[half + i]);
          x[i] = narrow<T>(low * cosine[i] - high * sine);
          x[half + i] = narrow<T>(high * cosine[i] + low * sine);
        }
      }
    });
  });
}

}  // namespace trainer::kernels::cpu
