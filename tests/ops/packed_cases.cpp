#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "tests/ops/operands.h"
#include "tests/ops/packed.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using Cases = std::vector<OpCase>;

/// A call that takes all rows of q | k | v as one sequence.
Attention describe(const PackedAttention& shape, const Matrix& qkv, const Matrix& out) {
  const ops::Heads& heads = shape.heads;
  const int64_t keys = heads.key_value * heads.width;
  return {.batch = 1,
          .seq_len = qkv.rows,
          .heads = heads.query,
          .kv_heads = heads.key_value,
          .head_dim = heads.width,
          .scale = 1 / std::sqrt(static_cast<float>(heads.width)),
          .q = qkv.col_range(0, out.cols),
          .k = qkv.col_range(out.cols, keys),
          .v = qkv.col_range(out.cols + keys, keys),
          .out = out,
          .causal = shape.reach.causal,
          .window = shape.reach.window};
}

void attend(Rig& rig, const PackedAttention& shape, bool together, AttentionChoice choice = {}) {
  ops::Context& context = rig.context;
  const auto packing = std::make_shared<Packing>(rig, shape.lengths);
  const Variable qkv = rig.input({packing->rows(), shape.heads.qkv_features()});
  const Tensor out =
      context.device.empty(context.dtype, {packing->rows(), shape.heads.query * shape.heads.width});
  const Tensor log_sums = context.device.empty(DType::F32, {packing->rows(), shape.heads.query});
  Dropout mask = packing->dropout(rig, shape.dropout);
  mask.first_position = 3 * mask.seq_len;  // as on a later tensor-parallel rank,
  mask.first_row = 2;                      // where attention must ignore this

  std::vector<std::pair<int64_t, Attention>> calls;  // each with its first row
  for (size_t index = 0; index < (together ? 1 : shape.lengths.size()); ++index) {
    const int64_t first = packing->starts[index];
    const int64_t rows = together ? packing->rows() : shape.lengths[index];
    Attention call =
        describe(shape, qkv.value.rows(first, rows).matrix(), out.rows(first, rows).matrix());
    call.log_sum_exp = floats(log_sums.rows(first, rows));
    call.dropout = mask;
    if (together) {
      call.batch = std::ssize(shape.lengths);
      call.seq_len = packing->longest;
      call.cu_seqlens = packing->cu_seqlens.data<int32_t>();
      call.host_cu_seqlens = packing->starts;
      call.choice = choice;
      call.choice.cudnn = true;  // which a packed call must not take without choice.packed
      call.limits = {round_up(rows + 100, 128), packing->longest + 30};
    } else {
      call.dropout.places = nullptr;
      call.dropout.first_sample += Packing::sample_of(index);
    }
    context.device.launch(call);
    calls.emplace_back(first, call);
  }
  rig.result(log_sums);
  // The calls only point into the packing and these tensors, so the node holds them too.
  rig.output(context.result(
      out, [&context, shape, calls, packing, qkv, out, log_sums](const Tensor& grad_out) {
        Tensor grad = context.like(qkv.value);
        for (const auto& [first, call] : calls) {
          const Attention grads = describe(shape, grad.rows(first, call.q.rows).matrix(),
                                           grad_out.rows(first, call.q.rows).matrix());
          context.device.launch(AttentionBackward{call, grads.out, grads.q, grads.k, grads.v});
        }
        qkv.grad->add(context.device, std::move(grad));
      }));
}

std::string describe(const PackedAttention& shape) {
  return fmt::format("attention, {} sequences from {} rows, heads {}/{} of {}, window {}",
                     shape.lengths.size(), shape.lengths.front(), shape.heads.query,
                     shape.heads.key_value, shape.heads.width, shape.reach.window);
}

void add_rows(Cases& cases, int64_t width) {
  const auto add = [&](const char* name, const std::function<void(Rig&, const Packing&)>& build) {
    cases.push_back({fmt::format("packed {}, width {}", name, width), [=](Rig& rig) {
                       build(rig, Packing(rig, {5, 1, 11, 2}));
                     }});
  };
  add("rope", [=](Rig& rig, const Packing& packing) {
    const Tensor table = rig.constant(DType::F32, {packing.longest, width});
    const Tensor x = rig.constant(rig.context.dtype, {packing.rows(), 3 * width});
    rig.context.device.launch(Rope{x.matrix(), table.matrix(), packing.longest, false,
                                   packing.positions.data<int32_t>()});
    rig.result(x);
  });
  add("embedding", [=](Rig& rig, const Packing& packing) {
    const Tensor ids = rig.ids(packing.rows(), 7);
    const Tensor table = rig.constant(rig.context.dtype, {7, width});
    const Tensor positions = rig.constant(rig.context.dtype, {packing.longest, width});
    const Tensor out = rig.constant(rig.context.dtype, {packing.rows(), width});
    rig.context.device.launch(Embedding{ids.data<int32_t>(), table.matrix(), positions.matrix(),
                                        out.matrix(), packing.longest, 0,
                                        packing.positions.data<int32_t>()});
    rig.result(out);
  });
  add("dropout, alone and in a norm", [=](Rig& rig, const Packing& packing) {
    Dropout mask = packing.dropout(rig, 0.3);
    mask.first_row = 4;
    const int64_t rows = packing.rows() - mask.first_row;
    const auto tensor = [&] { return rig.constant(rig.context.dtype, {rows, width}); };
    const Tensor in = tensor(), dropped = tensor(), sum = tensor(), out = tensor();
    const Tensor weight = rig.constant(DType::F32, {width});
    const Tensor moments = rig.constant(DType::F32, {rows, 2});
    rig.context.device.launch(DropoutAdd{in.matrix(), {}, dropped.matrix(), mask});
    rig.context.device.launch(Norm{NormKind::Rms, 1e-5F, dropped.matrix(), in.matrix(),
                                   sum.matrix(), out.matrix(), mask, floats(weight), nullptr,
                                   floats(moments)});
    for (const Tensor& result : {dropped, sum, out}) rig.result(result);
  });
}

}  // namespace

Packing::Packing(Rig& rig, const std::vector<int32_t>& lengths)
    : starts{0}, longest(std::ranges::max(lengths)) {
  std::vector<int32_t> position_of_row;
  std::vector<int32_t> place_of_row;
  for (size_t index = 0; index < lengths.size(); ++index) {
    starts.push_back(starts.back() + lengths[index]);
    for (int32_t position = 0; position < lengths[index]; ++position) {
      position_of_row.push_back(position);
      place_of_row.insert(place_of_row.end(), {sample_of(index), position});
    }
  }
  cu_seqlens = integers(rig, starts);
  positions = integers(rig, position_of_row);
  places = integers(rig, place_of_row);
}

Dropout Packing::dropout(const Rig& rig, double rate) const {
  Dropout mask = rig.context.dropout("packed", rate);
  mask.seq_len = kDropoutSeqLen;
  mask.places = places.data<int32_t>();
  return mask;
}

OpCase PackedAttention::packed(AttentionChoice choice) const {
  return {fmt::format("packed {}{}{}", describe(*this), choice.packed ? ", on cuDNN" : "",
                      choice.deterministic ? "" : ", not deterministic"),
          [shape = *this, choice](Rig& rig) { attend(rig, shape, true, choice); }, false,
          choice.deterministic};
}

OpCase PackedAttention::alone() const {
  return {describe(*this), [shape = *this](Rig& rig) { attend(rig, shape, false); }};
}

std::vector<PackedAttention> packed_attentions() {
  std::vector<int32_t> tiny(37);
  for (size_t index = 0; index < tiny.size(); ++index)
    tiny[index] = static_cast<int32_t>(1 + index * index % 5);
  return {{{1, 1, 1}, {2, 1, 8}},
          {tiny, {2, 1, 8}, {}, 0.1},
          {{31, 1, 32, 33, 2}, {4, 2, 10}, {}, 0.2},
          {{64, 63, 1, 17}, {2, 1, 72}, {}, 0.1},
          {{1, 127, 128, 129, 65}, {2, 1, 8}, {}, 0.1},
          {{20, 260, 3}, {3, 1, 16}, {true, 41}, 0.1},
          {{130, 5}, {1, 1, 128}},
          {{3, 90, 17}, {1, 1, 256}, {true, 20}},
          {{9, 140, 40}, {3, 3, 6}, {true, 70}, 0.1},
          {{70, 1, 33}, {2, 2, 8}, {false, 0}, 0.1},
          {{7, 100, 36}, {1, 1, 8}, {false, 34}}};
}

void add_packed_cases(Cases& cases) {
  for (const PackedAttention& shape : packed_attentions()) cases.push_back(shape.packed());
  for (const int64_t width : {6, 32}) add_rows(cases, width);
}

}  // namespace trainer::testing
