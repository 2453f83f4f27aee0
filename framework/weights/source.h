#pragma once

#include <optional>
#include <span>

#include "framework/tensor/shape.h"
#include "kernels/api/dtype.h"

namespace trainer::weights {

/// Anything that can answer "give me this box of this named tensor".
class Source {
 public:
  virtual ~Source() = default;

  /// For messages: a path, or "the seeded initializer".
  virtual std::string description() const = 0;
  virtual std::vector<std::string> names() const = 0;
  virtual std::optional<Shape> shape_of(const std::string& name) const = 0;
  /// The type in which one of its tensors is stored; F32 for one that is computed.
  virtual DType dtype_of(const std::string& /*name*/) const { return DType::F32; }

  /// Writes the box's elements, as `dtype`, to `out`. Its own memory use stays within a few MiB.
  virtual void read(const std::string& name, const Box& box, DType dtype,
                    std::span<std::byte> out) = 0;
  /// Tensor bytes taken from files so far.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace trainer::weights
