#pragma once

// The formulas of the kernels in audio.h, written once for every backend.

#include <cmath>

#include "kernels/api/audio.h"

namespace trainer::kernels {

/// Down one column: the sums of a, and of a * b.
struct ColumnSums {
  double plain, product;
};

/// Writes a column's moments, from the sums with in as both a and b.
TRAINER_SHARED void settle_column(const ColumnNorm& call, int64_t col, ColumnSums sums) {
  const bool standard = call.kind == ColumnNorm::Kind::Standard;
  const auto rows = static_cast<double>(call.in.rows);
  const double mean = standard ? sums.plain / rows : 0.0;
  const double spread = standard ? fmax(sums.product / rows - mean * mean, 0.0) : sums.product;
  call.moments[col] = static_cast<float>(mean);
  call.moments[call.in.cols + col] = static_cast<float>(1.0 / sqrt(spread + call.eps));
}

/// From the sums of grad_out and in. The shift becomes how much of `in` there is in grad_out.
TRAINER_SHARED void settle_column(const WeightNormBackward& call, int64_t col, ColumnSums sums) {
  const double scale = call.moments[call.in.cols + col];
  call.moments[col] = static_cast<float>(sums.product * scale * scale);
  if (call.grad_weight) call.grad_weight[col] += static_cast<float>(sums.product * scale);
}

/// One clip's paths, in logarithms. A path's state is a label, or one of the blanks around them.
/// Each method fills one cell, so a backend only chooses who calls it.
struct CtcLattice {
  static constexpr double kNever = -1e30;  // finite, so that differences are too

  TRAINER_SHARED CtcLattice(const Matrix& all_logits, const Ctc::Clip& its_clip, int32_t blank_id,
                            bool keeps_all_frames)
      : logits(all_logits.row_range(its_clip.first_row, its_clip.frames)),
        clip(its_clip),
        states(2 * its_clip.label_count + 1),
        blank(blank_id),
        keeps_frames(keeps_all_frames) {}

  TRAINER_SHARED void normalize(int64_t frame) const {
    const float* row = logits.row<float>(frame);
    float peak = row[0];
    for (int64_t i = 1; i < logits.cols; ++i) peak = fmaxf(peak, row[i]);
    double mass = 0;
    for (int64_t i = 0; i < logits.cols; ++i) mass += expf(row[i] - peak);
    clip.scratch[frame] = peak + log(mass);
  }

  /// The paths that reach a state by this frame, from the frame before.
  TRAINER_SHARED void advance(int64_t frame, int64_t state) const {
    double paths = state < 2 ? 0.0 : kNever;
    if (frame > 0) {
      const double* before = reaching(frame - 1) + state;
      paths = join(before[0], state > 0 ? before[-1] : kNever, skips(state) ? before[-2] : kNever);
    }
    reaching(frame)[state] = paths + emission(frame, state);
  }

  /// All paths, once the last frame has been reached.
  TRAINER_SHARED double total() const {
    const double* last = reaching(clip.frames - 1) + states - 1;
    return join(last[0], states > 1 ? last[-1] : kNever, kNever);
  }

  /// The paths that go on from a state, from the frame after. What reached the state becomes its
  /// share of all paths.
  TRAINER_SHARED void retreat(int64_t frame, int64_t state, double all_paths) const {
    double paths = state + 2 >= states ? 0.0 : kNever;
    if (frame + 1 < clip.frames) {
      const double* after = spare(frame + 1) + state;
      paths = join(after[0], state + 1 < states ? after[1] : kNever,
                   state + 2 < states && skips(state + 2) ? after[2] : kNever);
    }
    spare(frame)[state] = paths + emission(frame, state);
    reaching(frame)[state] = exp(reaching(frame)[state] + paths - all_paths);
  }

  TRAINER_SHARED void write_gradient(int64_t frame, float grad_scale) const {
    const double scale = grad_scale * clip.weight;
    float* row = logits.row<float>(frame);
    for (int64_t i = 0; i < logits.cols; ++i)
      row[i] = static_cast<float>(scale * exp(row[i] - clip.scratch[frame]));
    for (int64_t state = 0; state < states; ++state)
      row[class_of(state)] -= static_cast<float>(scale * reaching(frame)[state]);
  }

  Matrix logits;
  Ctc::Clip clip;
  int64_t states;
  int32_t blank;
  bool keeps_frames;

 private:
  TRAINER_SHARED static double join(double a, double b, double c) {
    const double top = fmax(a, fmax(b, c));
    return top + log(exp(a - top) + exp(b - top) + exp(c - top));
  }
  TRAINER_SHARED int32_t class_of(int64_t state) const {
    return state % 2 == 0 ? blank : clip.labels[state / 2];
  }
  /// Whether a path may come here without the blank before: not to a repeated label.
  TRAINER_SHARED bool skips(int64_t state) const {
    return state >= 2 && class_of(state) != class_of(state - 2);
  }
  TRAINER_SHARED double emission(int64_t frame, int64_t state) const {
    return logits.row<float>(frame)[class_of(state)] - clip.scratch[frame];
  }
  TRAINER_SHARED double* spare(int64_t frame) const {
    return clip.scratch + clip.frames + frame % 2 * states;
  }
  TRAINER_SHARED double* reaching(int64_t frame) const {
    return keeps_frames ? spare(0) + (2 + frame) * states : spare(frame);
  }
};

}  // namespace trainer::kernels
