#include "framework/ops/rope.h"

#include <algorithm>

namespace trainer::ops {
namespace {

/// Rows that have the same table.
struct Run {
  int64_t first, end;
  const Tensor* table;
};

/// Those of this rank's `rows`. With two tables, padding is in none, and stays as it is.
std::vector<Run> runs_of(const Context& context, int64_t rows, const RopeTables& tables) {
  if (!tables.of_long_sequences) return {{0, rows, &tables.table}};
  const Packing& packing = context.packing;
  std::vector<Run> runs;
  const auto add_sequence = [&](int64_t start, int64_t end) {
    const bool is_long = context.first_position + end - start > tables.table.shape()[0];
    const Run run{std::max<int64_t>(start - packing.first_row, 0),
                  std::min(end - packing.first_row, rows),
                  is_long ? &tables.of_long_sequences : &tables.table};
    if (run.first >= run.end) return;
    if (runs.empty() || runs.back().table != run.table) return runs.push_back(run);
    runs.back().end = run.end;
  };
  if (packing) {
    const std::span<const int32_t> starts = packing.host_cu_seqlens;
    if (starts.empty()) return {{0, rows, &tables.of_long_sequences}};  // on the meta device
    for (size_t i = 0; i + 1 < starts.size(); ++i) add_sequence(starts[i], starts[i + 1]);
    return runs;
  }
  const int64_t end = context.bounds.samples.count > 0 ? context.bounds.samples.end : rows;
  for (int64_t start = 0; start < end; start += context.seq_len)
    add_sequence(start, std::min(start + context.seq_len, end));
  return runs;
}

Tensor rotate(Context& context, const Tensor& qkv, const Heads& heads, const RopeTables& tables,
              bool inverse) {
  Tensor out = context.writable(qkv);
  const Matrix rotated = out.matrix().col_range(0, (heads.query + heads.key_value) * heads.width);
  const int32_t* positions = context.packing.positions.data<int32_t>();
  for (const auto& [first, end, table] : runs_of(context, rotated.rows, tables)) {
    const Matrix all = table->matrix();
    const int64_t from = context.first_position;
    context.device.launch(kernels::Rope{
        rotated.row_range(first, end - first),
        all.row_range(from, std::min(context.seq_len, all.rows - from)), context.seq_len, inverse,
        positions ? positions + first : nullptr, heads.width - all.cols});
  }
  return out;
}

Tensor make_table(Device& device, const std::vector<float>& frequencies, float scale,
                  int64_t positions) {
  Tensor table = device.empty(DType::F32, {positions, 2 * std::ssize(frequencies)});
  const Tensor rates = device.empty(DType::F32, {std::ssize(frequencies)});
  device.write(rates, frequencies.data());
  device.launch(kernels::RopeTable{rates.data<float>(), table.matrix(), scale});
  return table;
}

}  // namespace

RopeTables rope_tables(Device& device, const RopeFrequencies& frequencies, int64_t positions) {
  const float scale = frequencies.scale;
  if (frequencies.of_long_sequences.empty() || positions <= frequencies.short_length)
    return {make_table(device, frequencies, scale, positions)};
  return {make_table(device, frequencies, scale, frequencies.short_length),
          make_table(device, frequencies.of_long_sequences, scale, positions)};
}

Variable rope(Context& context, Variable qkv, const Heads& heads, const RopeTables& tables) {
  const Tensor in = std::move(qkv.value);
  expect_shape("RoPE's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  const Shape& most = (tables.of_long_sequences ? tables.of_long_sequences : tables.table).shape();
  expect_shape("RoPE's table", most,
               {std::max(most[0], context.first_position + context.seq_len),
                std::min(most[1], heads.width)});
  return context.result(rotate(context, in, heads, tables, false),
                        [&context, heads, tables, input = qkv.grad](const Tensor& grad) {
                          input->add(context.device, rotate(context, grad, heads, tables, true));
                        });
}

}  // namespace trainer::ops
