#include "framework/selftest/miniatures.h"

#include <algorithm>
#include <array>
#include <vector>

#include "framework/selftest/moe_miniatures.h"

namespace trainer::selftest {
namespace {

using namespace kernels;

/// Hands out the operands of one miniature. Rows keep their real width, since that chooses code,
/// and are as many as give each multiprocessor a block.
class Miniature {
 public:
  explicit Miniature(Operands& operands) : on_(operands) {}

  void launch(const Zero& /*call*/) {
    const Matrix out = on_.output(DType::F32, 1, elements());
    run(Zero{out.data, out.count() * size_of(DType::F32) / 2});
  }

  void launch(Convert call) {
    fit_rows(call.out.cols);
    replace({&call.in}, {&call.out});
    run(call);
  }

  void launch(Matmul call) {
    const int64_t rows = std::min<int64_t>(call.out.rows, round_up(8 * on_.multiprocessors, 16));
    const int64_t cols = std::min<int64_t>(call.out.cols, 256);
    const int64_t inner = std::min<int64_t>(call.inner(), 256);
    const auto operand = [&](DType dtype, int64_t height, int64_t width, bool transposed) {
      return on_.input(dtype, transposed ? width : height, transposed ? height : width);
    };
    call.a = operand(call.a.dtype, rows, inner, call.transpose_a);
    call.b = operand(call.b.dtype, inner, cols, call.transpose_b);
    call.out = on_.output(call.out.dtype, rows, cols);
    if (call.bias) call.bias = on_.input(call.bias.dtype, 1, cols);
    if (call.gelu.out) call.gelu.out = on_.output(call.out.dtype, rows, cols);
    if (call.gelu.in) call.gelu.in = on_.input(call.out.dtype, rows, cols);
    if (call.a_scale)
      call.a_scale = on_.powers_of_two(ScaleLayout{call.a_block, rows, inner}.count());
    if (call.b_scale)
      call.b_scale = on_.powers_of_two(ScaleLayout{call.b_block, cols, inner}.count());
    run(call);
  }

  void launch(ColumnSum call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {});
    call.out = out_floats(call.in.cols);
    run(call);
  }

  void launch(Embedding call) {
    fit_rows(call.out.cols);
    replace({&call.table, &call.positions}, {&call.out});
    run(Embedding{on_.ids(rows_, rows_), call.table, call.positions, call.out, rows_, 0,
                  call.position_ids ? on_.ids(rows_, rows_) : nullptr});
  }

  void launch(EmbeddingBackward call) {
    fit_rows(call.grad_out.cols);
    replace({&call.grad_out}, {&call.grad_table});
    run(EmbeddingBackward{on_.ids(rows_, rows_ / 2), call.grad_out, call.grad_table});
  }

  void launch(DropoutAdd call) {
    fit_rows(call.out.cols);
    replace({&call.in, &call.residual}, {&call.out});
    replace_places(call.dropout);
    run(call);
  }

  void launch(Norm call) {
    fit_rows(call.in.cols);
    replace({&call.in, &call.branch}, {&call.sum, &call.out});
    replace_places(call.dropout);
    call.weight = floats(call.in.cols);
    if (call.bias) call.bias = floats(call.in.cols);
    call.moments = out_floats(2 * rows_);
    if (call.whole.sums) call.whole = {on_.input(DType::F32, rows_, 1, kPositive), 2};
    run(call);
  }

  void launch(NormBackward call) {
    fit_rows(call.in.cols);
    replace({&call.in, &call.grad_out, &call.grad_residual}, {&call.grad_in});
    call.weight = floats(call.in.cols);
    float* moments = floats(2 * rows_);
    run(Norm{.kind = call.kind,
             .eps = 1e-5F,
             .in = call.in,
             .out = call.grad_in,
             .weight = call.weight,
             .moments = moments});
    call.moments = moments;
    if (call.whole.sums) call.whole = {on_.input(DType::F32, rows_, 1), 2};
    if (call.grad_weight) call.grad_weight = out_floats(call.in.cols);
    if (call.grad_bias) call.grad_bias = out_floats(call.in.cols);
    run(call);
  }

  void launch(Activation call) {
    fit_rows(call.out.cols);
    replace({&call.in}, {&call.out});
    call.limit = kLimit;
    run(call);
  }

  void launch(ActivationBackward call) {
    fit_rows(call.grad_out.cols);
    call.limit = kLimit;
    replace({&call.in, &call.grad_out}, {&call.grad_in});
    run(call);
  }

  void launch(RopeTable call) {
    rows_ = 64;
    replace({}, {&call.table});
    run(RopeTable{floats(call.table.cols / 2), call.table, call.scale});
  }

  void launch(Rope call) {
    fit_rows(call.x.cols);
    replace({&call.table}, {&call.x});
    run(Rope{call.x, call.table, rows_, call.inverse,
             call.positions ? on_.ids(rows_, rows_) : nullptr, call.unrotated});
  }

  void launch(const Attention& call) { attend(call); }

  void launch(const AttentionBackward& call) {
    const Attention forward = attend(call.forward);
    AttentionBackward small{forward, forward.out, forward.q, forward.k, forward.v};
    replace({&small.grad_out}, {&small.grad_q, &small.grad_k, &small.grad_v});
    run(small);
  }

  void launch(CrossEntropy call) {
    const int64_t classes = call.logits.cols;
    fit_rows(classes);
    call.logits = on_.output(call.logits.dtype, rows_, round_up(classes, 16)).col_range(0, classes);
    call.targets = on_.ids(rows_, classes);
    if (call.loss_sum) call.loss_sum = out_doubles(1);
    if (call.z_loss_sum) call.z_loss_sum = out_doubles(1);
    if (call.row_weights) call.row_weights = floats(rows_);
    if (call.row_losses) call.row_losses = out_floats(rows_);
    // Large, so that a wrong term shows.
    if (call.label_smoothing != 0) call.label_smoothing = 0.5F;
    if (call.z_loss != 0) call.z_loss = 0.5F;
    call.first_class = 0;
    if (call.log_sums) call.log_sums = on_.input(DType::F32, call.log_sums.rows, rows_);
    run(call);
  }

  void launch(LogSumExp call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {});
    run(LogSumExp{call.in, out_floats(rows_)});
  }

  void launch(const SumSquares& /*call*/) {
    const std::array arrays{
        FloatArray{floats(elements()), elements()},
        FloatArray{on_.input(DType::BF16, 1, elements()).data, elements(), DType::BF16}};
    run(SumSquares{arrays, out_doubles(1)});
  }

  void launch(NormScaledAdd call) {
    fit_rows(call.out.cols);
    replace({&call.in, &call.residual}, {&call.out});
    call.sum_squares = out_doubles(1);
    run(call);
  }

  void launch(const AdamW& call) {
    const int64_t count = elements();
    const auto narrow = [&](float lowest) {
      return on_.output(DType::BF16, 1, count, lowest).row<Bf16>(0);
    };
    const auto cast = [&] {
      if (!call.casts) return WeightCast{};
      return WeightCast{on_.output(DType::E4M3, 1, count).row<E4m3>(0), on_.scalar(64),
                        zeroed_float()};
    };
    std::vector<AdamWTensor> tensors;
    std::vector<RoundedAdamWTensor> rounded;
    for (const DType dtype : {DType::F32, DType::BF16}) {
      const void* grad = on_.input(dtype, 1, count).data;
      tensors.push_back({out_floats(count), grad, out_floats(count), out_floats(count, kPositive),
                         count, 0.1F, dtype, cast()});
      if (call.rounded.empty()) continue;
      rounded.push_back({narrow(-1), grad, narrow(-1), narrow(kPositive), 1, count, count, 0, count,
                         1, 1, 0.1F, dtype, cast()});
    }
    const AdamWStep step{0.5F, 0.5F, 0.5F, 0.5F, 0.5F, 1e-8F, 0.5F, 1.0F, 0.25F};
    run(AdamW{tensors, step, out_doubles(1), rounded, call.casts});
  }

  void launch(Amax call) {
    replace(call.in);
    run(Amax{call.in, zeroed_float()});
  }

  void launch(Fp8Cast call) {
    replace(call.in);
    // Delayed scaling has an Amax in its first step alone, which the meta device does not list.
    if (call.scale) run(Amax{call.in, zeroed_float()});
    replace({}, {&call.out});
    if (call.transposed)
      call.transposed = on_.output(call.transposed.dtype, call.in.cols(), round_up(rows_, 16));
    run(Fp8Cast{.in = call.in,
                .out = call.out,
                .transposed = call.transposed,
                .present_amax = floats(1, kPositive),
                .limit = call.limit,
                .inverse_scale = out_floats(1),
                .amax = zeroed_float()});
  }

  void launch(Fp8BlockCast call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {});
    const auto results = [&](Matrix& codes, float*& inverse_scales, int64_t rows, int64_t cols) {
      if (!codes) return;
      codes = on_.output(DType::E4M3, rows, cols);
      inverse_scales = out_floats(ScaleLayout{call.block, rows, cols}.count());
    };
    results(call.out, call.inverse_scales, call.rows(), call.cols());
    results(call.transposed, call.transposed_inverse_scales, call.cols(), call.rows());
    run(call);
  }

  void launch(Fp8Transpose call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {});
    run(Fp8Transpose{call.in, on_.output(call.in.dtype, call.in.cols, rows_)});
  }

  void launch(const Fp8Update& call) {
    constexpr int64_t kSlots = 9;
    run(Fp8Update{on_.output(DType::F32, kSlots, call.history.cols, kPositive),
                  out_floats(kSlots, kPositive), out_floats(kSlots), floats(kSlots, kPositive),
                  call.most_recent});
  }

  void launch(const Rearrange& call) {
    constexpr int64_t kSide = 32;
    const int64_t squares = on_.multiprocessors;
    run(Rearrange{on_.input(call.in_dtype, squares, kSide * kSide).data,
                  call.in_dtype,
                  {{}, {squares, kSide * kSide}, {kSide, 1}},
                  kSide,
                  on_.output(call.out.dtype, squares * kSide, kSide)});
  }

  void launch(ColumnNorm call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {&call.out});
    call.weight = floats(call.in.cols);
    if (call.bias) call.bias = floats(call.in.cols);
    call.moments = out_floats(2 * call.in.cols);
    run(call);
  }

  void launch(WeightNormBackward call) {
    fit_rows(call.in.cols);
    replace({&call.in, &call.grad_out}, {&call.grad_in});
    call.weight = floats(call.in.cols);
    call.moments = floats(2 * call.in.cols);
    if (call.grad_weight) call.grad_weight = out_floats(call.in.cols);
    run(call);
  }

  void launch(const Ctc& call) {
    constexpr int64_t kFrames = 24;
    constexpr int64_t kLabels = 7;
    constexpr int32_t kBlank = 8;
    const Matrix scratch =
        on_.input(DType::F64, 1, Ctc::scratch_count(kFrames, call.make_gradient));
    const Ctc::Clip clip{0, kFrames, on_.ids(kLabels, kBlank), kLabels, 1, scratch.row<double>(0)};
    run(Ctc{on_.output(DType::F32, kFrames, kBlank + 1),
            {&clip, 1},
            kBlank,
            out_doubles(1),
            out_doubles(1),
            call.make_gradient});
  }

  void launch(Multiply call) {
    fit_rows(call.out.cols);
    replace({&call.a, &call.b}, {&call.out});
    run(call);
  }

  void launch(RowSum call) {
    fit_rows(call.in.cols);
    replace({&call.in, &call.factor}, {&call.out});
    run(call);
  }

  void launch(Softmax call) {
    fit_rows(call.in.cols);
    replace({&call.in}, {&call.out});
    run(call);
  }

  void launch(SoftmaxBackward call) {
    fit_rows(call.out.cols);
    replace({&call.out, &call.grad_out}, {&call.grad_in});
    run(call);
  }

  void launch(TargetSum call) {
    fit_rows(call.in.cols);
    call.in = on_.input(call.in.dtype, rows_, call.in.cols, kPositive);  // so that nothing cancels
    replace({}, {&call.grad});
    std::vector<int32_t> targets(rows_);
    for (size_t row = 0; row < targets.size(); row += 3) targets[row] = -1;
    run(TargetSum{call.in, on_.integers(targets), out_doubles(1), call.grad, 0.5F});
  }

  void launch(Nf4Dequantize call) {
    fit_rows(call.out.cols);
    // Any float is a scale, and its bits are codes.
    call.packed = on_.input(DType::F32, rows_, call.packed.cols);
    call.packed.dtype = DType::I32;
    replace({}, {&call.out});
    run(call);
  }

 private:
  static constexpr float kPositive = 0.5F;
  static constexpr float kLimit = 0.5F;  // so that some operands are clamped

  void run(const Kernel& kernel) { on_.device.launch(kernel); }
  int64_t elements() const { return int64_t{2048} * on_.multiprocessors; }
  void fit_rows(int64_t cols) {
    rows_ = std::max<int64_t>(3, elements() / std::max<int64_t>(cols, 1));
  }

  /// Gives each matrix that is present new storage of `rows_` rows.
  void replace(std::initializer_list<Matrix*> inputs, std::initializer_list<Matrix*> outputs) {
    for (Matrix* matrix : inputs) {
      if (*matrix) *matrix = on_.input(matrix->dtype, rows_, matrix->cols);
    }
    for (Matrix* matrix : outputs) {
      if (*matrix) *matrix = on_.output(matrix->dtype, rows_, matrix->cols);
    }
  }

  void replace(CastInput& in) {
    fit_rows(in.cols());
    replace({&in.matrix, &in.grad_out}, {});
    if (in.fused != CastInput::Fused::Norm) return;
    in.norm.moments = floats(2 * rows_);
    in.norm.weight = floats(in.cols());
    if (in.norm.bias) in.norm.bias = floats(in.cols());
  }

  void replace_places(Dropout& dropout) {
    if (!dropout.places) return;
    dropout.first_row = std::min(dropout.first_row, 3U);
    dropout.places = on_.ids(2 * (dropout.first_row + rows_), 100);
  }

  /// Gives a packed call sequences of seq_len rows, of one row, and of lengths between.
  void repack(Attention& call) {
    const auto longest = static_cast<int32_t>(call.seq_len);
    const std::array lengths{longest, 1, (2 * longest + 4) / 5};
    call.batch += 2;
    cu_seqlens_ = {0};
    for (int64_t sequence = 0; sequence < call.batch; ++sequence)
      cu_seqlens_.push_back(cu_seqlens_.back() + lengths.at(sequence % lengths.size()));
    call.cu_seqlens = on_.integers(cu_seqlens_);
    call.host_cu_seqlens = cu_seqlens_;
    rows_ = cu_seqlens_.back();
  }

  float* floats(int64_t count, float lowest = -1) {
    return on_.input(DType::F32, 1, count, lowest).row<float>(0);
  }
  float* out_floats(int64_t count, float lowest = -1) {
    return on_.output(DType::F32, 1, count, lowest).row<float>(0);
  }
  double* out_doubles(int64_t count) {
    return on_.output(DType::F64, 1, count, kPositive).row<double>(0);
  }
  float* zeroed_float() {
    float* value = out_floats(1);
    run(Zero{value, sizeof(float)});
    return value;
  }

  /// Our own kernels, over more than two tiles. cuDNN is checked against them at the real shape.
  Attention attend(Attention call) {
    call.choice = {};
    call.past = 0;
    call.heads = call.heads > call.kv_heads ? 2 : 1;
    call.kv_heads = 1;
    call.seq_len = std::min<int64_t>(call.seq_len, 160);
    call.window = std::min<int64_t>(call.window, 70);
    call.batch = ceil_div(on_.multiprocessors, 16);
    call.scale = 0.5F;  // scores far apart, so that a wrong one shows
    call.q.cols = call.out.cols = call.heads * call.head_dim;
    call.k.cols = call.v.cols = call.head_dim;
    rows_ = call.batch * call.seq_len;
    if (call.cu_seqlens) repack(call);
    replace_places(call.dropout);
    replace({&call.q, &call.k, &call.v}, {&call.out});
    call.log_sum_exp = out_floats(rows_ * call.heads);
    run(call);
    return call;
  }

  Operands& on_;
  int64_t rows_ = 0;
  std::vector<int32_t> cu_seqlens_;
};

}  // namespace

void launch_miniature(const Kernel& call, Operands& operands) {
  std::visit(
      [&](const auto& own) {
        if constexpr (requires { launch_moe(own, operands); }) {
          launch_moe(own, operands);
        } else {
          Miniature(operands).launch(own);
        }
      },
      call);
}

}  // namespace trainer::selftest
