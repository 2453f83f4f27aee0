#pragma once

#include <string>
#include <vector>

#include "kernels/api/kernels.h"

namespace trainer::telemetry {

/// Something that took time on one rank.
struct Span {
  /// A Collective runs beside the others, which run in turn within a Step.
  enum class Kind : uint8_t { Step, Kernel, Wait, Collective };

  Kind kind;
  std::string name;
  double flops = 0;
  int64_t bytes = 0;  ///< The least that it must read and write; 0 if that is not known.
  double start = 0, seconds = 0;
  std::string kernel_class;  ///< By which a plan prices it.
};

/// Names a kernel after its type, and a matmul after its shape too.
Span span_of(const kernels::Kernel& kernel);

/// Time by name, the longest first.
std::string time_table(const std::vector<Span>& spans);

/// Objects of Chrome's trace event format, separated by commas.
std::string trace_events(const std::vector<Span>& spans, int rank);

}  // namespace trainer::telemetry
