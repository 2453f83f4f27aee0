#include <fmt/core.h>

#include "framework/ops/attention.h"
#include "framework/ops/cross_entropy.h"
#include "framework/ops/elementwise.h"
#include "framework/ops/embedding.h"
#include "framework/ops/head_norm.h"
#include "framework/ops/low_rank.h"
#include "framework/ops/norm.h"
#include "framework/ops/rope.h"
#include "tests/ops/rig.h"

namespace trainer::testing {
namespace {

using Cases = std::vector<OpCase>;

ops::Projection projection(Rig& rig, int64_t in, int64_t out, bool bias, bool input_major) {
  Weight* weight = rig.weight(input_major ? Shape{in, out} : Shape{out, in});
  return {weight, bias ? rig.weight({out}) : nullptr, input_major};
}

void add_linear(Cases& cases) {
  for (const bool gpt2 : {false, true}) {
    for (const Shape& size :
         {Shape{1, 1, 1}, Shape{3, 70, 37}, Shape{13, 19, 35}, Shape{64, 48, 80}}) {
      cases.push_back(
          {fmt::format("linear {}{}", to_string(size), gpt2 ? " input-major, bias" : ""),
           [=](Rig& rig) {
             const Variable x = rig.input({size[0], size[1]});
             rig.output(ops::linear(rig.context, x, projection(rig, size[1], size[2], gpt2, gpt2)));
           }});
    }
  }
  cases.push_back({"linear, with its input and weight used twice", [](Rig& rig) {
                     const Variable x = rig.input({9, 16});
                     const auto layer = projection(rig, 16, 16, true, false);
                     rig.output(ops::linear(rig.context, x, layer));
                     rig.output(ops::linear(rig.context, x, layer));
                   }});
  for (const int64_t first_input : {0, 5}) {
    cases.push_back(
        {fmt::format("low rank with dropout, from input {}", first_input), [=](Rig& rig) {
           const Variable x = rig.input({13, 19});
           Variable y = ops::linear(rig.context, x, projection(rig, 19, 35, false, false));
           const ops::LowRank layer{
               rig.weight({6, 19}), rig.weight({20, 3}), {{0, 9}, {24, 11}}, 0.7F, first_input};
           rig.output(ops::add_low_rank(rig.context, x, std::move(y), layer,
                                        rig.context.dropout("x", 0.25)));
         }});
  }
  for (const int64_t classes : {7, 64, 1031}) {
    cases.push_back(
        {fmt::format("log-sum-exp, {} classes", classes), [=](Rig& rig) {
           const Tensor logits = rig.constant(rig.context.dtype, {21, classes});
           const Tensor sums = rig.context.device.empty(DType::F32, {21});
           rig.context.device.launch(kernels::LogSumExp{logits.matrix(), sums.data<float>()});
           rig.result(sums);
         }});
    cases.push_back({fmt::format("linear_cross_entropy, {} classes", classes), [=](Rig& rig) {
                       const Variable x = rig.input({21, 8});
                       const auto layer = projection(rig, 8, classes, classes == 7, false);
                       const Tensor targets = rig.ids(21, static_cast<int32_t>(classes), -1);
                       ops::linear_cross_entropy(rig.context, x, layer, targets,
                                                 {.chunk_rows = classes == 64 ? 0 : 8});
                     }});
  }
}

void add_gelu_mlps(Cases& cases) {
  for (const bool deterministic : {true, false}) {
    for (const Shape& size : {Shape{1, 5, 9}, Shape{13, 19, 35}, Shape{56, 24, 80}}) {
      const auto build = [=](Rig& rig) {
        rig.context.attention.deterministic = deterministic;
        rig.context.tape->recomputes_cheap_values = size[0] == 13;
        const Variable x = rig.input({size[0], size[1]});
        const ops::Projection up = projection(rig, size[1], size[2], true, true);
        const ops::Projection down = projection(rig, size[2], size[1], true, true);
        rig.output(ops::gelu_mlp(rig.context, x, up, down));
      };
      cases.push_back({fmt::format("GELU MLP {}{}", to_string(size),
                                   deterministic ? "" : ", not deterministic"),
                       build});
    }
  }
}

void add_norms(Cases& cases) {
  for (const bool rms : {false, true}) {
    for (const int64_t width : {5, 64, 203, 520}) {
      const auto layer = [=](Rig& rig) {
        Weight* weight = rig.weight({width}, DType::F32);
        return rms ? ops::Normalization{ops::NormKind::Rms, 1e-5F, weight}
                   : ops::Normalization{ops::NormKind::Layer, 1e-5F, weight,
                                        rig.weight({width}, DType::F32)};
      };
      const std::string name = fmt::format("{} norm, width {}", rms ? "RMS" : "layer", width);
      cases.push_back({name, [=](Rig& rig) {
                         const Variable x = rig.input({91, width});
                         rig.output(ops::norm(rig.context, x, layer(rig)));
                       }});
      cases.push_back({"add and " + name, [=](Rig& rig) {
                         rig.context.seq_len = 7;
                         const Variable x = rig.input({14, width});
                         const Variable branch = rig.input({14, width});
                         const auto both = ops::add_norm(
                             rig.context, x, branch, rig.context.dropout("branch", rms ? 0 : 0.25),
                             layer(rig));
                         rig.output(both.sum);
                         rig.output(both.normalized);
                       }});
    }
  }
}

void add_elementwise(Cases& cases) {
  using Kind = ops::ActivationKind;
  for (const int64_t width : {6, 128, 298}) {
    for (const Kind kind : {Kind::GeluTanh, Kind::GeluErf, Kind::SwiGlu, Kind::GeGlu}) {
      cases.push_back(
          {fmt::format("activation {}, width {}", static_cast<int>(kind), width), [=](Rig& rig) {
             rig.output(ops::activation(rig.context, rig.input({11, width}), kind));
           }});
    }
    cases.push_back({fmt::format("clamp, width {}", width), [=](Rig& rig) {
                       // Each input is moved to 0 or +-4, far from the corners at +-2.
                       Values shifts(11 * width);
                       for (size_t i = 0; i < shifts.size(); ++i)
                         shifts[i] = 4 * static_cast<float>(i % 3) - 4;
                       ops::Context& context = rig.context;
                       const Variable shift = context.variable(
                           upload(context.device, shifts, context.dtype, {11, width}));
                       const Variable x = ops::add(context, rig.input({11, width}), shift, {});
                       rig.output(ops::activation(context, x, Kind::Clamp, 2));
                     }});
    for (const double rate : {0.0, 0.3}) {
      cases.push_back({fmt::format("dropout {} and add, width {}", rate, width), [=](Rig& rig) {
                         rig.context.seq_len = 5;
                         const Variable x = ops::dropout(rig.context, rig.input({15, width}),
                                                         rig.context.dropout("x", rate));
                         rig.output(ops::add(rig.context, x, rig.input({15, width}),
                                             rig.context.dropout("branch", rate)));
                       }});
    }
    cases.push_back({fmt::format("embedding, width {}", width), [=](Rig& rig) {
                       rig.context.seq_len = 23;
                       Weight* table = rig.weight({17, width});
                       Weight* positions = width == 128 ? nullptr : rig.weight({25, width});
                       rig.output(ops::embedding(rig.context, rig.ids(69, 17), *table, positions));
                     }});
  }
}

void add_attention(Cases& cases) {
  struct Size {
    int64_t batch, seq_len;
    ops::Heads heads;
    double dropout;
  };
  for (const Size& size :
       {Size{1, 1, {1, 1, 4}, 0}, Size{2, 19, {4, 2, 10}, 0}, Size{2, 37, {2, 2, 16}, 0.2},
        Size{1, 70, {3, 1, 64}, 0}, Size{1, 67, {2, 1, 32}, 0.1}, Size{1, 33, {1, 1, 128}, 0},
        Size{2, 131, {4, 2, 8}, 0.1}, Size{1, 130, {2, 1, 72}, 0.1}, Size{1, 34, {1, 1, 136}, 0.1},
        Size{1, 300, {2, 2, 128}, 0}, Size{1, 270, {1, 1, 16}, 0}, Size{1, 131, {2, 1, 256}, 0.1},
        Size{1, 20, {1, 1, 264}, 0.1}}) {
    const std::string name = fmt::format("{} x {}, heads {}/{} of {}", size.batch, size.seq_len,
                                         size.heads.query, size.heads.key_value, size.heads.width);
    const auto qkv = [=](Rig& rig) {
      rig.context.seq_len = size.seq_len;
      return rig.input({size.batch * size.seq_len, size.heads.qkv_features()});
    };
    cases.push_back({"attention " + name, [=](Rig& rig) {
                       const Variable x = qkv(rig);
                       rig.output(ops::attention(rig.context, x, size.heads,
                                                 rig.context.dropout("scores", size.dropout)));
                     }});
    cases.push_back(
        {"rope " + name, [=](Rig& rig) {
           const ops::RopeTables table = ops::rope_tables(
               rig.context.device, {seeded_values(size.heads.width / 2, 9)}, size.seq_len + 2);
           const Variable shared =
               qkv(rig);  // so the first rotation copies, and the second is in place
           rig.output(ops::rope(rig.context, ops::rope(rig.context, shared, size.heads, table),
                                size.heads, table));
         }});
  }
}

void add_reaches(Cases& cases) {
  struct Size {
    int64_t batch, seq_len;
    ops::Heads heads;
    ops::AttentionMask reach;
    double dropout;
  };
  for (const Size& size :
       {Size{2, 19, {2, 1, 10}, {false, 0}, 0}, Size{1, 131, {2, 2, 8}, {false, 0}, 0.1},
        Size{1, 67, {1, 1, 72}, {false, 0}, 0}, Size{2, 37, {2, 1, 8}, {true, 2}, 0},
        Size{1, 200, {2, 1, 8}, {true, 41}, 0.1}, Size{1, 135, {1, 1, 72}, {true, 20}, 0},
        Size{1, 200, {1, 1, 8}, {true, 129}, 0}, Size{1, 170, {1, 1, 8}, {false, 34}, 0.1}}) {
    cases.push_back(
        {fmt::format("attention {} x {}, causal {}, window {}", size.batch, size.seq_len,
                     size.reach.causal, size.reach.window),
         [=](Rig& rig) {
           rig.context.seq_len = size.seq_len;
           const Variable x = rig.input({size.batch * size.seq_len, size.heads.qkv_features()});
           rig.output(ops::attention(rig.context, x, size.heads,
                                     rig.context.dropout("scores", size.dropout), size.reach));
         }});
  }
}

void add_partial_ropes(Cases& cases) {
  for (const auto& [width, rotated] : {std::pair{10, 6}, {20, 16}, {64, 48}}) {
    cases.push_back(
        {fmt::format("LongRoPE on {} features of {}", rotated, width),
         [heads = ops::Heads{3, 1, width}, pairs = rotated / 2](Rig& rig) {
           ops::Context& context = rig.context;
           context.seq_len = 9;
           context.bounds = {{.count = 3, .length = 9, .end = 22}, 3};  // the last sample is short
           const ops::RopeTables tables = ops::rope_tables(
               context.device, {seeded_values(pairs, 9), 1.25F, 5, seeded_values(pairs, 10)}, 9);
           rig.output(ops::rope(context, rig.input({27, heads.qkv_features()}), heads, tables));
         }});
  }
}

/// Norm and its backward pass, on rows that are half of wider ones.
void add_norm_slices(Cases& cases) {
  for (const int64_t width : {5, 520}) {
    cases.push_back({fmt::format("RMS norm of slices, width {}", width), [=](Rig& rig) {
                       Device& device = rig.context.device;
                       const Tensor all = rig.constant(rig.context.dtype, {7, 2 * width});
                       const Tensor grad = rig.constant(rig.context.dtype, {7, width});
                       const Tensor weight = rig.constant(DType::F32, {width});
                       const Tensor sums = device.empty(DType::F32, {7, 1});
                       const Tensor moments = device.empty(DType::F32, {7, 2});
                       const Tensor out = rig.context.like(grad);
                       const Matrix in = all.matrix().col_range(0, width);
                       device.launch(kernels::RowSum{all.matrix(), all.matrix(), sums.matrix()});
                       device.launch(kernels::Norm{.kind = ops::NormKind::Rms,
                                                   .eps = 1e-5F,
                                                   .in = in,
                                                   .out = out.matrix(),
                                                   .weight = weight.data<float>(),
                                                   .moments = moments.data<float>(),
                                                   .whole = {sums.matrix(), 2 * width}});
                       rig.result(out);
                       device.launch(kernels::NormBackward{.kind = ops::NormKind::Rms,
                                                           .in = in,
                                                           .grad_out = grad.matrix(),
                                                           .grad_in = out.matrix(),
                                                           .weight = weight.data<float>(),
                                                           .moments = moments.data<float>(),
                                                           .whole = {sums.matrix(), 2 * width}});
                       rig.result(out);
                     }});
  }
}

void add_heads(Cases& cases) {
  for (const ops::Heads& heads : {ops::Heads{3, 1, 10}, ops::Heads{4, 2, 72}}) {
    for (const bool across : {false, true}) {
      cases.push_back(
          {fmt::format("norms {} heads, width {}", across ? "across" : "of", heads.width),
           [=](Rig& rig) {
             const auto layer = [&](int64_t count, float offset) {
               Weight* weight = rig.weight({(across ? count : 1) * heads.width}, DType::F32);
               return ops::Normalization{ops::NormKind::Rms, 1e-5F, weight, nullptr, offset};
             };
             const Variable x = rig.input({23, heads.qkv_features()});
             const ops::Normalization queries = layer(heads.query, 1);
             const ops::Normalization keys = layer(heads.key_value, 0);
             const auto normalize = across ? ops::norm_across_heads : ops::norm_heads;
             rig.output(normalize(rig.context, x, heads, queries, keys));
           }});
    }
    for (const int64_t window : {0, 5, 70}) {
      cases.push_back(
          {fmt::format("cached attention, width {}, window {}", heads.width, window),
           [=](Rig& rig) {
             ops::KeyValueCache cache{72};
             ops::Context context{
                 .device = rig.context.device, .dtype = rig.context.dtype, .cache = &cache};
             for (const int64_t tokens : {69, 1, 1, 1}) {
               context.seq_len = tokens;
               const Tensor qkv = rig.constant(context.dtype, {tokens, heads.qkv_features()});
               rig.result(ops::cached_attention(context, {qkv}, heads, window, "layer").value);
               context.first_position += tokens;
             }
           }});
    }
  }
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const Cases cases = [] {
    Cases all;
    add_gelu_mlps(all);
    add_linear(all);
    add_norms(all);
    add_elementwise(all);
    add_attention(all);
    add_reaches(all);
    add_partial_ropes(all);
    add_norm_slices(all);
    add_heads(all);
    add_audio_cases(all);
    add_kernel_cases(all);
    add_fp8_cases(all);
    add_loss_cases(all);
    add_moe_cases(all);
    add_packed_cases(all);
    add_primitive_cases(all);
    add_storage_cases(all);
    return all;
  }();
  return cases;
}

}  // namespace trainer::testing
