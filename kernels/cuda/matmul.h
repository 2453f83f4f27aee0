#pragma once

#include <memory>

#include "kernels/cuda/kernels.h"

namespace trainer::kernels::cuda {

/// Matmuls through cuBLASLt. It chooses an algorithm once for each kind of call.
class Multiplier {
 public:
  Multiplier();
  ~Multiplier();

  void multiply(Matmul call, Queue queue);

 private:
  class Library;
  std::unique_ptr<Library> library_;
};

/// Right for any call, and fast enough only where one extent is small.
void multiply_plainly(const Matmul& call, Queue queue);

}  // namespace trainer::kernels::cuda
