#include "tests/cuda/real_size_cases.h"

#include <fmt/core.h>

#include "framework/ops/attention.h"
#include "framework/ops/cross_entropy.h"
#include "framework/ops/embedding.h"
#include "framework/ops/norm.h"
#include "tests/ops/moe.h"
#include "tests/ops/operands.h"
#include "tests/ops/packed.h"

namespace trainer::testing {
namespace {

void add_attention(std::vector<OpCase>& cases, kernels::AttentionChoice choice) {
  struct Size {
    int64_t batch, seq_len;
    ops::Heads heads;
    ops::AttentionMask reach;
  };
  for (const Size& size :
       {Size{1, 8192, {4, 2, 128}}, Size{2, 6000, {16, 2, 16}},
        Size{3, 1000, {14, 2, 64}, {true, 300}}, Size{2, 777, {2, 2, 96}, {false}}}) {
    const auto build = [=](Rig& rig) {
      rig.context.seq_len = size.seq_len;
      rig.context.attention = choice;
      const Variable x = rig.input({size.batch * size.seq_len, size.heads.qkv_features()});
      rig.output(ops::attention(rig.context, x, size.heads, {}, size.reach));
    };
    cases.push_back(
        {fmt::format("{} attention over {} x {}{}", choice.cudnn ? "cuDNN" : "native", size.batch,
                     size.seq_len, choice.deterministic ? "" : ", not deterministic"),
         build, false, choice.deterministic});
  }
}

/// Operands and results that are columns of a matrix of more than 2^31 elements.
void multiply_far_rows(Rig& rig, int64_t cols) {
  constexpr int32_t kRows = 524288;
  Device& device = rig.context.device;
  const Tensor all = device.empty(DType::BF16, {kRows, 4352});
  const Matrix a = all.matrix().col_range(0, 72);
  const Matrix out = all.matrix().col_range(72, cols);
  device.launch(kernels::Embedding{
      rig.ids(kRows, 61).data<int32_t>(), rig.constant(DType::BF16, {61, a.cols}).matrix(), {}, a});
  const Tensor offsets = integers(rig, {0, 1000, kRows - 999, kRows});
  const Tensor weights = rig.constant(DType::BF16, {3 * a.cols, cols});
  const Tensor grads = device.empty(DType::F32, weights.shape());
  device.launch(kernels::GroupedMatmul{a, weights.rows(0, a.cols).matrix(), out,
                                       offsets.data<int32_t>(), 3, a.cols * cols});
  device.launch(kernels::GroupedMatmul{a, out, grads.rows(0, a.cols).matrix(),
                                       offsets.data<int32_t>(), 3, a.cols * cols, true});
  for (int64_t group = 0; group < 3; ++group) rig.result(grads.rows(group * a.cols, a.cols));
}

/// Qwen3-30B-A3B's routing and its experts' size, apart: together they would keep the CPU too long.
void add_experts(std::vector<OpCase>& cases) {
  for (const MixtureCase& size : {
           MixtureCase{.tokens = 4096,
          .experts = 128,
          .top_k = 8,
          .features = 256,
          .hidden = 136,
          .balanced = true},
           MixtureCase{.tokens = 2048, .experts = 4, .top_k = 2, .features = 2048, .hidden = 768},
           MixtureCase{.tokens = 4096,
           .experts = 16,
           .top_k = 2,
           .features = 512,
           .hidden = 256,
           .favourites = 3,
           .adapter_rank = 16},
       })
    cases.push_back(size.op());
  cases.push_back(RouterCase{32768, 128, 8, {0, 20, 9000, 9000, 32700}}.op());
  for (const GroupedForm form : {GroupedForm::NT, GroupedForm::NN, GroupedForm::TN})
    cases.push_back(GroupedCase{{700, 0, 1349}, 14336, 520, 8, true}.op(form));
  for (const int64_t cols : {64, 136}) {
    cases.push_back({fmt::format("experts' matmuls over 524,288 rows, {} columns", cols),
                     [=](Rig& rig) { multiply_far_rows(rig, cols); }});
  }
}

}  // namespace

std::vector<OpCase> cudnn_cases() {
  std::vector<OpCase> cases;
  for (const bool deterministic : {true, false}) {
    const kernels::AttentionChoice choice{true, deterministic, true};
    add_attention(cases, choice);
    cases.push_back(PackedAttention{{600, 20, 347, 128, 1, 513, 439}, {9, 3, 64}}.packed(choice));
    cases.push_back(PackedAttention{{4096, 3, 1347}, {4, 4, 128}, {true, 1024}}.packed(choice));
  }
  return cases;
}

std::vector<OpCase> real_size_cases() {
  std::vector<OpCase> cases;
  add_attention(cases, {});
  cases.push_back(PackedAttention{{600, 20, 347, 128, 1, 513, 439}, {9, 3, 64}, {}, 0.1}.packed());
  std::vector<int32_t> mostly_tiny(2000, 3);
  mostly_tiny[700] = 8192;
  cases.push_back(PackedAttention{mostly_tiny, {8, 2, 128}, {true, 4096}}.packed());
  cases.push_back(PackedAttention{{4096, 20, 1347}, {8, 4, 256}, {true, 1024}}.packed());
  cases.push_back(PackedAttention{{2000, 300}, {2, 1, 256}, {}, 0.1}.packed());
  add_experts(cases);
  // Token counts for which split-K would leave a remainder.
  for (const int64_t tokens : {4097, 8200}) {
    cases.push_back({fmt::format("linear over {} tokens", tokens), [=](Rig& rig) {
                       const Variable x = rig.input({tokens, 256});
                       rig.output(ops::linear(rig.context, x, {rig.weight({128, 256})}));
                     }});
  }
  cases.push_back({"GPT-2's MLP, with both GELU epilogues", [](Rig& rig) {
                     rig.context.attention.deterministic = false;
                     const Variable x = rig.input({4096, 768});
                     const ops::Projection up{rig.weight({768, 3072}), rig.weight({3072}), true};
                     const ops::Projection down{rig.weight({3072, 768}), rig.weight({768}), true};
                     rig.output(ops::gelu_mlp(rig.context, x, up, down));
                   }});
  for (const int64_t classes : {50257, 151936}) {
    cases.push_back({fmt::format("cross-entropy of {} classes", classes), [=](Rig& rig) {
                       const Variable x = rig.input({160, 16});
                       ops::linear_cross_entropy(rig.context, x, {rig.weight({classes, 16})},
                                                 rig.ids(160, static_cast<int32_t>(classes)));
                     }});
  }
  for (const int64_t width : {1536, 4096, 8192}) {
    cases.push_back({fmt::format("add and norm, width {}", width), [=](Rig& rig) {
                       const Variable x = rig.input({1031, width});
                       const auto both = ops::add_norm(
                           rig.context, x, rig.input({1031, width}), {},
                           {ops::NormKind::Rms, 1e-5F, rig.weight({width}, DType::F32)});
                       rig.output(both.sum);
                       rig.output(both.normalized);
                     }});
  }
  cases.push_back(
      {"embedding of 16,384 tokens with few ids", [](Rig& rig) {
         rig.output(ops::embedding(rig.context, rig.ids(16384, 7), *rig.weight({7, 768}), nullptr));
       }});
  return cases;
}

}  // namespace trainer::testing
