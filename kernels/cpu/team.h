#pragma once

// Running a kernel's body on every thread, compiled for the processor at hand.
//
// A body is a generic lambda. It is inlined whole into one function per instruction set, so no
// inline function is ever emitted with instructions that another caller's processor lacks.

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "kernels/api/cpu_workspace.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace trainer::kernels::cpu {

template <int Lanes>
struct Simd {
  static constexpr int kLanes = Lanes;
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attributes from a dependent alias
  typedef float Vector __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));

  static const Vector& at(const float* address) {
    return *reinterpret_cast<const Vector*>(address);
  }
  static Vector& at(float* address) { return *reinterpret_cast<Vector*>(address); }
};

namespace detail {

template <class Body>
[[gnu::flatten, gnu::noinline]] void run_baseline(const Body& body) {
  body(Simd<4>{});
}

#ifdef __x86_64__
// Without prfchw, a prefetch for writing leaves the line shared, and each store waits to own it.
template <class Body>
[[gnu::flatten, gnu::target("prfchw,avx2,fma")]] void run_avx2(const Body& body) {
  body(Simd<8>{});
}

template <class Body>
[[gnu::flatten, gnu::target("prfchw,avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")]] void run_avx512(
    const Body& body) {
  body(Simd<16>{});
}

/// Subnormal results become 0 while this lives: they can cost a hundred cycles each.
class FlushSubnormals {
 public:
  FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_ | 0x8000U); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  unsigned saved_ = __builtin_ia32_stmxcsr();
};
#endif

}  // namespace detail

/// Calls body(simd) on this thread.
template <class Body>
void vectorized([[maybe_unused]] InstructionSet isa, const Body& body) {
#ifdef __x86_64__
  const detail::FlushSubnormals flush;
  if (isa == InstructionSet::Avx512) return detail::run_avx512(body);
  if (isa == InstructionSet::Avx2) return detail::run_avx2(body);
#endif
  detail::run_baseline(body);
}

/// Calls body(part) for each of `parts` parts, side by side.
template <class Body>
void in_parallel(const Team& team, int parts, const Body& body) {
  if (parts == 1) return body(0);
  team.pool.run(parts, std::cref(body));
}

/// How many threads it pays to wake for this many elements.
inline int parts_for(const Team& team, int64_t elements) {
  return static_cast<int>(std::clamp<int64_t>(elements / 8192, 1, team.threads));
}

struct Range {
  int64_t begin, end;
  int part;

  static Range of(int64_t count, int part, int parts) {
    return {count * part / parts, count * (part + 1) / parts, part};
  }
};

/// Calls body(range) on even, fixed shares of `count` items of `cost` elements each.
/// Returns the number of shares.
template <class Body>
int for_ranges(const Team& team, int64_t count, int64_t cost, const Body& body) {
  const int parts = parts_for(team, count * cost);
  in_parallel(team, parts, [&](int part) {
    vectorized(team.isa, [&](auto) { body(Range::of(count, part, parts)); });
  });
  return parts;
}

/// Calls body(row) for each row of `matrix`.
template <class Body>
void for_rows(const Team& team, const Matrix& matrix, const Body& body) {
  for_ranges(team, matrix.rows, matrix.cols, [&](Range range) {
    for (int64_t row = range.begin; row < range.end; ++row) body(row);
  });
}

/// Calls body(task, scratch) for each task, on whichever thread is free. Each thread then calls
/// when_idle(scratch), at which point no thread that has begun will take another task.
template <class Body, class WhenIdle>
void for_tasks(const Team& team, int64_t tasks, int64_t scratch_floats, const Body& body,
               const WhenIdle& when_idle) {
  const int parts = static_cast<int>(std::min<int64_t>(tasks, team.threads));
  std::atomic<int64_t> next = parts;
  in_parallel(team, parts, [&](int part) {
    float* scratch = team.workspace + part * scratch_floats;
    for (int64_t task = part; task < tasks; task = next++) body(task, scratch);
    when_idle(scratch);
  });
}

template <class Body>
void for_tasks(const Team& team, int64_t tasks, int64_t scratch_floats, const Body& body) {
  for_tasks(team, tasks, scratch_floats, body, [](float*) {});
}

/// Calls body(T{}) with the element type of an activation.
template <class Body>
void with_activation_type(DType dtype, const Body& body) {
  if (dtype == DType::F32) return body(float{});
  if (dtype == DType::BF16) return body(Bf16{});
  throw std::logic_error("a kernel was given " + std::string(name_of(dtype)) + " activations");
}

/// Calls body(T{}) with a type in which weights are stored.
template <class Body>
void with_weight_type(DType dtype, const Body& body) {
  if (dtype == DType::F16) return body(Half{});
  with_activation_type(dtype, body);
}

/// Calls body(T{}) with any floating element type that kernels read.
template <class Body>
void with_element_type(DType dtype, const Body& body) {
  if (dtype == DType::E4M3) return body(E4m3{});
  if (dtype == DType::E5M2) return body(E5m2{});
  with_activation_type(dtype, body);
}

}  // namespace trainer::kernels::cpu
