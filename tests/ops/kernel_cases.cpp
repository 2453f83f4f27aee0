// Cases for the kernels, and the options of kernels, that no op's derivative reaches.

#include <fmt/core.h>

#include "tests/ops/operands.h"

namespace trainer::testing {
namespace {

using namespace kernels;
using Cases = std::vector<OpCase>;

void add_views(Cases& cases) {
  for (const Shape& size : {Shape{0, 9, 1}, Shape{5, 0, 1}, Shape{7, 27, 3}, Shape{131, 264, 8}}) {
    const auto window = [=](Rig& rig, DType dtype) {
      return Window(rig, dtype, size[0], size[1], size[2]);
    };
    const auto add = [&](const std::string& name, std::function<void(Rig&)> build) {
      cases.push_back({name + " of a window " + to_string(size), std::move(build), true});
    };
    for (const bool accumulate : {false, true}) {
      add(accumulate ? "added conversion" : "conversion", [=](Rig& rig) {
        for (const DType dtype : {DType::F32, DType::BF16}) {
          for (const float scale : {1.0F, 0.25F}) {
            const Window in = window(rig, rig.context.dtype);
            const Window out = window(rig, dtype);
            rig.context.device.launch(Convert{in.view, out.view, accumulate, scale});
            rig.result(out.whole);
          }
        }
      });
      add(accumulate ? "added column sums" : "column sums", [=](Rig& rig) {
        const Window in = window(rig, rig.context.dtype);
        const Tensor sums = rig.constant(DType::F32, {size[1] + 1});
        rig.context.device.launch(ColumnSum{in.view, floats(sums), accumulate});
        rig.result(sums);
      });
    }
    for (const double squares : {0.0, 16.0, HUGE_VAL, std::nan("")}) {
      add(fmt::format("sum scaled by the root of {}", squares), [=](Rig& rig) {
        Device& device = rig.context.device;
        const Tensor sum = device.empty(DType::F64, {1});
        device.write(sum, &squares);
        const Window in = window(rig, rig.context.dtype);
        const Window kept = window(rig, DType::F32);
        const Window out = window(rig, DType::BF16);
        device.launch(NormScaledAdd{in.view, kept.view, kept.view, 0.5F, 0.25F, doubles(sum)});
        device.launch(NormScaledAdd{in.view, kept.view, out.view, -2, 0.5F, doubles(sum), 2, 4});
        device.launch(NormScaledAdd{in.view, {}, in.view, 1, 1, doubles(sum), 1, 0, 8});
        for (const Window* result : {&in, &kept, &out}) rig.result(result->whole);
      });
    }
    add("amax", [=](Rig& rig) {
      const Window in = window(rig, rig.context.dtype);
      const Tensor peaks = filled(rig, {0.25F, 3.0F});
      rig.context.device.launch(Amax{in.view, floats(peaks)});
      rig.context.device.launch(Amax{in.view, floats(peaks) + 1});
      rig.result(peaks);
    });
  }
  cases.push_back({"column sums of many rows",
                   [](Rig& rig) {
                     const Tensor in = rig.constant(rig.context.dtype, {8300, 3});
                     const Tensor sums = rig.constant(DType::F32, {3});
                     rig.context.device.launch(ColumnSum{in.matrix(), floats(sums)});
                     rig.result(sums);
                   },
                   true});
  cases.push_back({"gradient of a table with more rows than it has owners",
                   [](Rig& rig) {
                     const Tensor ids = rig.ids(1100, 2500);
                     const Tensor grad = rig.constant(rig.context.dtype, {1100, 3});
                     const Tensor table = rig.constant(DType::F32, {2500, 3});
                     rig.context.device.launch(EmbeddingBackward{ids.matrix().row<int32_t>(0),
                                                                 grad.matrix(), table.matrix()});
                     rig.result(table);
                   },
                   true});
}

/// What a tensor-parallel rank asks of kernels, which has some of the ids or the classes.
void add_slices(Cases& cases) {
  cases.push_back({"a slice of a table",
                   [](Rig& rig) {
                     const Tensor ids = rig.ids(40, 12);
                     const Tensor table = rig.constant(rig.context.dtype, {5, 11});
                     const Tensor out = rig.constant(rig.context.dtype, {40, 11});
                     const Tensor grad = rig.constant(DType::F32, {5, 11});
                     rig.context.device.launch(
                         Embedding{ids.data<int32_t>(), table.matrix(), {}, out.matrix(), 1, 4});
                     rig.context.device.launch(
                         EmbeddingBackward{ids.data<int32_t>(), out.matrix(), grad.matrix(), 4});
                     for (const Tensor& result : {out, grad}) rig.result(result);
                   },
                   true});
  cases.push_back(
      {"cross-entropy in slices of the classes", [](Rig& rig) {
         const Tensor logits = rig.constant(rig.context.dtype, {9, 3 * 301});
         const Tensor targets = rig.ids(9, 3 * 301, -100);
         const Tensor sums = rig.constant(DType::F32, {3, 9});
         const auto slice = [&](int64_t part) {
           return logits.matrix().col_range(301 * part, 301);
         };
         for (int64_t part = 0; part < 3; ++part)
           rig.context.device.launch(LogSumExp{slice(part), floats(sums.rows(part, 1))});
         for (int64_t part = 0; part < 3; ++part) {
           rig.context.device.launch(CrossEntropy{slice(part), targets.data<int32_t>(),
                                                  doubles(rig.context.loss_sum), true, 2.0F,
                                                  sums.matrix(), 301 * part});
         }
         for (const Tensor& result : {logits, sums}) rig.result(result);
       }});
}

void add_matmuls(Cases& cases) {
  for (const Shape& size : {Shape{5, 7, 0, 1}, Shape{1, 9, 11, 3}, Shape{16, 24, 8, 8},
                            Shape{1027, 8, 8, 8}, Shape{8, 1027, 8, 8}, Shape{8, 8, 1027, 8}}) {
    const auto build = [=](Rig& rig) {
      const auto window = [&](DType dtype, int64_t rows, int64_t cols, bool transposed) {
        return Window(rig, dtype, transposed ? cols : rows, transposed ? rows : cols, size[3]);
      };
      for (int options = 0; options < 16; ++options) {
        const auto has = [&](int option) { return (options & option) != 0; };
        const Window a = window(rig.context.dtype, size[0], size[2], has(1));
        const Window b = window(rig.context.dtype, size[2], size[1], has(2));
        const bool wide = has(4) && has(1) == has(8);
        const Window out = window(wide ? DType::F32 : rig.context.dtype, size[0], size[1], false);
        const Window bias = window(out.view.dtype, 1, size[1], false);
        rig.context.device.launch(Matmul{a.view, b.view, out.view, has(1), has(2), has(4),
                                         has(8) ? bias.view : Matrix{}});
        rig.result(out.whole);
      }
    };
    cases.push_back({"products of windows " + to_string(size), build});
  }
}

/// More tensors than one launch lists, at every alignment, some empty and one of several chunks.
void optimize(Rig& rig, float max_grad_norm, double earlier_squares) {
  Device& device = rig.context.device;
  constexpr int64_t kTotal = 45000;
  const Tensor weights = rig.constant(DType::F32, {kTotal});
  const Tensor grads = rig.constant(rig.context.dtype, {kTotal});
  const Tensor means = rig.constant(DType::F32, {kTotal});
  const Tensor variances = filled(rig, Values(kTotal, 1e-3F));
  std::vector<FloatArray> arrays;
  std::vector<AdamWTensor> tensors;
  for (int64_t index = 0, first = 0; index < 140; ++index) {
    const int64_t count = index == 70 ? 40001 : index % 37;
    const void* grad = grads.rows(first, count).data();
    arrays.push_back({grad, count, grads.dtype()});
    tensors.push_back({floats(weights) + first, grad, floats(means) + first,
                       floats(variances) + first, count, index % 2 == 0 ? 0.1F : 0.0F,
                       grads.dtype()});
    first += count + index % 2;
  }
  const Tensor squares = device.empty(DType::F64, {1});
  device.write(squares, &earlier_squares);
  device.launch(SumSquares{arrays, doubles(squares)});
  const AdamWStep step{0.1F, 0.9F, 0.95F, 0.1F, 0.05F, 1e-8F, 0.3F, 2.0F, max_grad_norm};
  device.launch(AdamW{tensors, step, doubles(squares)});
  for (const Tensor& result : {weights, means, variances}) rig.result(result);
  if (std::isfinite(earlier_squares)) rig.result(squares);
}

/// The step only decays the weights, by an exact factor, so that all backends cast the same values.
void optimize_with_casts(Rig& rig) {
  Device& device = rig.context.device;
  constexpr int64_t kTotal = 41000;
  const Tensor weights = rig.constant(DType::F32, {kTotal});
  const Tensor zeros = device.zeros(DType::F32, {3, kTotal});
  const Tensor codes = device.zeros(DType::E4M3, {kTotal});
  const Tensor scales = filled(rig, {300.0F, 2000.0F});
  const Tensor amaxes = filled(rig, {0.0F, 0.0F, 0.75F});
  std::vector<AdamWTensor> tensors;
  for (int64_t index = 0, first = 0; index < 40; ++index) {
    const int64_t count = index == 20 ? 40001 : index;
    const auto state = [&](int64_t which) { return floats(zeros.rows(which, 1)) + first; };
    const WeightCast cast{codes.matrix().row<E4m3>(0) + first, floats(scales) + index % 2,
                          floats(amaxes) + index % 3};
    tensors.push_back({floats(weights) + first, state(0), state(1), state(2), count, 1.0F,
                       DType::F32, index % 7 == 3 ? WeightCast{} : cast});
    first += count + index % 2;
  }
  const AdamWStep step{0.5F, 0.5F, 0.5F, 0.5F, 0.5F, 1.0F, 0.25F, 2.0F, 0.0F};
  const Tensor squares = device.zeros(DType::F64, {1});
  device.launch(AdamW{tensors, step, doubles(squares), {}, true});
  for (const Tensor& result : {weights, codes, amaxes}) rig.result(result);
}

/// The constants are powers of two, so that all backends round the same fp32 values.
void optimize_rounded(Rig& rig, double grad_squares, bool casts = false) {
  Device& device = rig.context.device;
  constexpr int64_t kTotal = 30000;
  const Tensor weights = rig.constant(DType::BF16, {kTotal});
  const Tensor grads = rig.constant(rig.context.dtype, {kTotal});
  const Tensor means = rig.constant(DType::BF16, {kTotal});
  const Tensor variances = upload(device, Values(kTotal, 0.25F), DType::BF16, {kTotal});
  const Tensor codes = device.zeros(DType::E4M3, {kTotal});
  const Tensor scale_and_amax = filled(rig, {300.0F, 0.0F});
  const WeightCast cast{codes.data<E4m3>(), floats(scale_and_amax), floats(scale_and_amax) + 1};
  std::vector<RoundedAdamWTensor> boxes;
  for (int64_t index = 0, first = 0; index < 70; ++index) {
    const int64_t rows = index == 40 ? 900 : index % 4;
    const int64_t cols = index == 40 ? 21 : 1 + index % 19;
    const int64_t stride = cols + index % 3;
    boxes.push_back({weights.data<Bf16>() + first, grads.rows(first, 0).data(),
                     means.data<Bf16>() + first, variances.data<Bf16>() + first, rows, cols, stride,
                     index << 30, 3 * cols, static_cast<uint64_t>(index), 5, 0.5F, grads.dtype()});
    if (casts && index % 5 != 1) boxes.back().cast = cast.from(first);
    first += rows * stride;
  }
  const Tensor squares = device.empty(DType::F64, {1});
  device.write(squares, &grad_squares);
  const AdamWStep step{0.125F, 0.5F, 0.5F, 0.5F, 0.5F, 0.0F, 0.25F, 2.0F, 0.0F};
  device.launch(AdamW{{}, step, doubles(squares), boxes, casts});
  for (const Tensor& result : {weights, means, variances, codes, scale_and_amax})
    rig.result(result);
}

}  // namespace

void add_kernel_cases(Cases& cases) {
  add_views(cases);
  add_slices(cases);
  add_matmuls(cases);
  cases.push_back({"AdamW", [](Rig& rig) { optimize(rig, 0, 100); }});
  cases.push_back({"AdamW, clipped", [](Rig& rig) { optimize(rig, 50, 0); }});
  cases.push_back(
      {"AdamW, with an infinite norm", [](Rig& rig) { optimize(rig, 1, INFINITY); }, true});
  cases.push_back({"AdamW, with a NaN norm", [](Rig& rig) { optimize(rig, 1, NAN); }, true});
  cases.push_back({"AdamW, with FP8 casts", optimize_with_casts, true});
  cases.push_back(
      {"AdamW, with FP8 casts, rounded", [](Rig& rig) { optimize_rounded(rig, 1, true); }, true});
  cases.push_back({"AdamW, rounded", [](Rig& rig) { optimize_rounded(rig, 1); }, true});
  cases.push_back(
      {"AdamW, rounded, with a NaN norm", [](Rig& rig) { optimize_rounded(rig, NAN); }, true});
  for (const int64_t margin : {1, 8}) {
    cases.push_back({fmt::format("cross-entropy of long rows, margin {}", margin), [=](Rig& rig) {
                       const Window logits(rig, rig.context.dtype, 3, 70003, margin);
                       const Tensor targets = rig.ids(3, 70003, -1);
                       for (const bool gradient : {false, true}) {
                         rig.context.device.launch(
                             CrossEntropy{logits.view, targets.matrix().row<int32_t>(0),
                                          doubles(rig.context.loss_sum), gradient, 2.0F});
                         rig.result(logits.whole);
                       }
                     }});
  }
}

}  // namespace trainer::testing
