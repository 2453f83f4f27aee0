#pragma once

// The small kernels from which new ops are composed. The rules in kernels.h hold for them.

#include "kernels/api/matrix.h"

namespace trainer::kernels {

/// out = a * b by elements. If `b` has one column, it is broadcast. An absent `a` is all ones.
struct Multiply {
  Matrix a, b, out;
};

/// The one column of `out` gets the sum of each row of `in`, or of in * factor if that is present.
/// It may be F32 where they are BF16.
struct RowSum {
  Matrix in, factor, out;
};

/// The softmax of each row.
struct Softmax {
  Matrix in, out;
};

struct SoftmaxBackward {
  Matrix out, grad_out, grad_in;  ///< `out` is the softmax.
};

/// *sum += every element of the rows whose target is not negative. If `grad` is present, it is
/// filled with grad_scale on those rows and 0 on the others.
struct TargetSum {
  Matrix in;
  const int32_t* targets;
  double* sum;
  Matrix grad;
  float grad_scale = 1.0F;
};

}  // namespace trainer::kernels
