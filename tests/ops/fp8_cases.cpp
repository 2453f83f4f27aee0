// Cases for FP8 casts, their scales and their matmuls.

#include <cmath>

#include <fmt/core.h>

#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using Cases = std::vector<OpCase>;

/// FP8 storage in which every code is 1.5 or its like, so that bytes left alone can be told.
Tensor marked_codes(Rig& rig, DType format, int64_t rows, int64_t cols) {
  Tensor codes = rig.context.device.empty(format, {rows, cols});
  rig.context.device.write(codes, std::vector<uint8_t>(codes.count(), 0x3C).data());
  return codes;
}

void add_matmuls(Cases& cases) {
  for (const DType format : {DType::E4M3, DType::E5M2}) {
    const auto build = [=](Rig& rig) {
      Device& device = rig.context.device;
      const Tensor scales = filled(rig, {32.0F, 128.0F, 0.0F, 0.0F});
      const auto cast = [&](DType dtype, int64_t rows, int slot) {
        const Tensor wide = rig.constant(rig.context.dtype, {rows, 48});
        Tensor codes = device.empty(dtype, {rows, 48});
        device.launch(Fp8Cast{.in = wide.matrix(),
                              .out = codes.matrix(),
                              .scale = floats(scales) + slot,
                              .inverse_scale = floats(scales) + 2 + slot});
        return codes;
      };
      const Tensor a = cast(format, 21, 0);
      const Tensor b = cast(DType::E4M3, 32, 1);
      for (int options = 0; options < 4; ++options) {
        const bool accumulate = options % 2 == 1;
        const Tensor out = rig.constant(options == 1 ? DType::F32 : rig.context.dtype, {21, 32});
        const Tensor bias = options < 2 ? Tensor() : rig.constant(out.dtype(), {32});
        device.launch(Matmul{a.matrix(), b.matrix(), out.matrix(), false, true, accumulate,
                             bias.matrix(), floats(scales) + 2, floats(scales) + 3, !accumulate});
        rig.result(out);
      }
    };
    cases.push_back({fmt::format("FP8 products of {}", name_of(format)), build});
  }
}

void add_casts(Cases& cases) {
  for (const Shape& size :
       {Shape{0, 16, 8}, Shape{3, 5, 1}, Shape{64, 67, 2}, Shape{70, 144, 8}, Shape{143, 24, 8}}) {
    for (const DType format : {DType::E4M3, DType::E5M2}) {
      const auto build = [=](Rig& rig) {
        Device& device = rig.context.device;
        const int64_t rows = size[0];
        const int64_t cols = size[1];
        const int64_t padded = round_up(rows + 1, 16);
        const Window in(rig, rig.context.dtype, rows, cols, size[2]);
        // The first scale saturates most values, and the third makes most subnormal.
        const Tensor state = filled(rig, {1e5F, 0.7F, 1e-2F / largest_fp8(format), 0, 0, 0, 0});
        for (int kind = 0; kind < 3; ++kind) {
          const Tensor out = marked_codes(rig, format, rows + 1, cols);
          const Tensor turned = marked_codes(rig, format, cols, padded + 16);
          device.launch(
              Fp8Cast{.in = in.view,
                      .out = kind == 2 ? Matrix{} : out.matrix().row_range(0, rows),
                      .transposed = kind == 0 ? Matrix{} : turned.matrix().col_range(0, padded),
                      .scale = kind == 1 ? nullptr : floats(state) + kind,
                      .present_amax = floats(state) + 1,
                      .limit = largest_fp8(format),
                      .inverse_scale = floats(state) + 3 + kind,
                      .amax = kind == 1 ? nullptr : floats(state) + 6});
          const Tensor again = marked_codes(rig, format, cols, padded);
          device.launch(
              Fp8Transpose{out.matrix().row_range(0, rows), again.matrix().col_range(0, rows)});
          for (const Tensor& result : {out, turned, again}) rig.result(result);
        }
        rig.result(state);
      };
      cases.push_back(
          {fmt::format("casts of {} to {}", to_string(size), name_of(format)), build, true});
    }
  }
  cases.push_back(
      {"amax passes over NaN",
       [](Rig& rig) {
         const Tensor in = upload(rig.context.device, {NAN, -2, NAN, 1}, rig.context.dtype, {2, 2});
         const Tensor peak = filled(rig, {0});
         rig.context.device.launch(Amax{in.matrix(), floats(peak)});
         rig.result(peak);
       },
       true});
  for (const int64_t length : {1, 32, 75}) {
    const auto build = [=](Rig& rig) {
      Values entries = seeded_values(10 * length, 1);
      for (float& entry : entries) entry = std::fabs(entry);
      const Tensor history = upload(rig.context.device, entries, DType::F32, {10, length});
      const Tensor scales = filled(rig, Values(10, 7));
      const Tensor limits = filled(rig, {448, 448, 57344, 448, 224, 448, 448, 448, 448, 448});
      for (const bool most_recent : {false, true}) {
        const Tensor amax = filled(rig, {0.5F, 0, 3, 1e-38F, 0.25F, 0, 0, 0, 2, 0.125F});
        rig.context.device.launch(
            Fp8Update{history.matrix(), floats(amax), floats(scales), floats(limits), most_recent});
        for (const Tensor& result : {history, amax, scales}) rig.result(result);
      }
    };
    cases.push_back({fmt::format("scale updates, history of {}", length), build, true});
  }
}

/// Backends round SwiGLU and norms differently, so each is held to its own unfused kernels.
void add_fused_casts(Cases& cases) {
  using Fused = CastInput::Fused;
  for (const Shape& size : {Shape{5, 11}, Shape{131, 136}}) {
    const auto build = [=](Rig& rig) {
      Device& device = rig.context.device;
      const int64_t rows = size[0];
      const Tensor in = rig.constant(rig.context.dtype, {rows, 2 * size[1]});
      const Tensor grad_out = rig.constant(rig.context.dtype, size);
      const Tensor out = rig.context.like(grad_out);
      const Tensor grad_in = rig.context.like(in);
      device.launch(Activation{ActivationKind::SwiGlu, in.matrix(), out.matrix()});
      device.launch(ActivationBackward{ActivationKind::SwiGlu, in.matrix(), grad_out.matrix(),
                                       grad_in.matrix()});
      const auto cast = [&](const CastInput& input) {
        const Tensor state = filled(rig, {0, 0, 0});
        const Tensor codes = marked_codes(rig, DType::E4M3, rows, input.cols());
        const Tensor turned = marked_codes(rig, DType::E4M3, input.cols(), round_up(rows, 16));
        device.launch(Amax{input, floats(state)});
        device.launch(Fp8Cast{input, codes.matrix(), turned.matrix(), nullptr, floats(state), 448,
                              floats(state) + 1, floats(state) + 2});
        return std::vector{download(device, codes), download(device, turned),
                           download(device, state)};
      };
      const bool forward = cast({in.matrix(), Fused::SwiGlu}) == cast(out.matrix());
      const bool backward =
          cast({in.matrix(), Fused::SwiGluBackward, grad_out.matrix()}) == cast(grad_in.matrix());
      const Tensor weight = rig.constant(DType::F32, {size[1]});
      const Tensor bias = rig.constant(DType::F32, {size[1]});
      const Tensor moments = device.empty(DType::F32, {rows, 2});
      bool normed = true;
      for (const NormKind kind : {NormKind::Rms, NormKind::Layer}) {
        const NormFactors factors{floats(moments), floats(weight),
                                  kind == NormKind::Layer ? floats(bias) : nullptr, 1};
        Norm norm{.kind = kind,
                  .eps = 1e-5F,
                  .in = grad_out.matrix(),
                  .weight = factors.weight,
                  .bias = factors.bias,
                  .moments = floats(moments),
                  .weight_offset = 1};
        device.launch(norm);
        const auto fused = cast({norm.in, factors});
        norm.out = out.matrix();
        device.launch(norm);
        normed = normed && fused == cast(norm.out);
      }
      if (!forward || !backward || !normed)
        throw std::runtime_error("a fused cast differs from the unfused one");
    };
    cases.push_back({"casts with SwiGLU or a norm fused, " + to_string(size), build, true});
  }
}

struct BlockScaled {
  BlockScaled(Rig& rig, ScaleBlock block, int64_t rows, int64_t cols)
      : codes(marked_codes(rig, DType::E4M3, round_up(rows, 16), round_up(cols, 16))),
        scales(filled(
            rig, Values(ScaleLayout{block, round_up(rows, 16), round_up(cols, 16)}.count(), 7))) {}

  Tensor codes, scales;
};

/// Magnitudes that differ from row to row and from column to column, so that scales do.
Tensor uneven(Rig& rig, int64_t rows, int64_t cols) {
  Values values = seeded_values(rows * cols, rows);
  for (int64_t i = 0; i < rows * cols; ++i)
    values[i] = std::ldexp(
        values[i], static_cast<int>(i / cols % 3 + i / cols / 128 + i % cols % 2 + i % cols / 64));
  return upload(rig.context.device, values, rig.context.dtype, {rows, cols});
}

void add_block_scales(Cases& cases) {
  for (const ScaleBlock block : {ScaleBlock::Row, ScaleBlock::Run128, ScaleBlock::Square128}) {
    for (const Shape& size : {Shape{3, 21}, Shape{139, 264}}) {
      const auto build = [=](Rig& rig) {
        const Tensor in = uneven(rig, size[0], size[1]);
        const BlockScaled plain(rig, block, size[0], size[1]);
        const BlockScaled turned(rig, block, size[1], size[0]);
        rig.context.device.launch(Fp8BlockCast{block, in.matrix(), plain.codes.matrix(),
                                               turned.codes.matrix(), floats(plain.scales),
                                               floats(turned.scales)});
        for (const Tensor& result : {plain.codes, plain.scales, turned.codes, turned.scales})
          rig.result(result);
      };
      cases.push_back(
          {fmt::format("block casts {} of {}", static_cast<int>(block), to_string(size)), build,
           true});
    }
    const auto multiply = [=](Rig& rig) {
      const auto cast = [&](ScaleBlock own, int64_t rows) {
        BlockScaled operand(rig, own, rows, 272);
        rig.context.device.launch(Fp8BlockCast{own,
                                               uneven(rig, rows, 272).matrix(),
                                               operand.codes.matrix(),
                                               {},
                                               floats(operand.scales)});
        return operand;
      };
      const ScaleBlock a_block = block == ScaleBlock::Row ? block : ScaleBlock::Run128;
      const BlockScaled a = cast(a_block, 48);
      const BlockScaled b = cast(block, 144);
      for (const bool accumulate : {false, true}) {
        const Tensor out = rig.constant(accumulate ? DType::F32 : rig.context.dtype, {48, 144});
        rig.context.device.launch(Matmul{a.codes.matrix(),
                                         b.codes.matrix(),
                                         out.matrix(),
                                         false,
                                         true,
                                         accumulate,
                                         {},
                                         floats(a.scales),
                                         floats(b.scales),
                                         false,
                                         a_block,
                                         block});
        rig.result(out);
      }
    };
    cases.push_back(
        {fmt::format("FP8 products with block scales {}", static_cast<int>(block)), multiply});
  }
}

}  // namespace

void add_fp8_cases(Cases& cases) {
  add_matmuls(cases);
  add_casts(cases);
  add_fused_casts(cases);
  add_block_scales(cases);
}

}  // namespace trainer::testing
