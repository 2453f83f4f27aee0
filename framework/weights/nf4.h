#pragma once

// Sources that quantize matrices to NF4, and back, a few MiB at a time. kernels/api/nf4.h describes
// the packed form.

#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// After a matrix's name, this names its packed form.
inline const std::string kNf4Suffix = ".nf4";

/// Blocks run through the whole matrix as [out, in], row after row, as they do in bitsandbytes.
struct Nf4Matrix {
  std::string name;
  Shape shape;
  bool input_major;  ///< The shape is [in, out].

  int64_t outputs() const { return shape[input_major ? 1 : 0]; }
  int64_t inputs() const { return shape[input_major ? 0 : 1]; }
  /// The widest groups of columns that divide the rows and never cross a block's end.
  int64_t group() const;
  Shape packed_shape() const;
};

/// `source` with each of these matrices replaced by its packed form. A word does not depend on the
/// box that it is read in.
std::unique_ptr<Source> quantized(std::shared_ptr<Source> source,
                                  const std::vector<Nf4Matrix>& matrices);

/// `source` with the packed form of each of these matrices replaced by the values it stands for.
std::unique_ptr<Source> dequantized(std::shared_ptr<Source> source,
                                    const std::vector<Nf4Matrix>& matrices);

}  // namespace trainer::weights
