#pragma once

// A template comes with a model from anywhere, so its time, stack and memory are all bounded.

#include <cstdint>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace trainer::tokenizer::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxTextBytes = 64 << 20;
inline constexpr int64_t kMaxSteps = 20'000'000;
/// Of blocks and expressions in the source, and of lists and mappings in a value.
inline constexpr int kMaxNesting = 200;
/// Of blocks, expressions and macro calls together, while a template runs.
inline constexpr int kMaxRunDepth = 500;

/// What stops a template. `Template` adds the name and line, and makes it an InputError.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The template's own refusal of its input, by `raise_exception`.
class Raised : public Fault {
 public:
  using Fault::Fault;
};

[[noreturn]] void throw_fault(fmt::string_view format, fmt::format_args args);
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_fault(format, fmt::make_format_args(args...));
}

/// While one lives, `spend` on its thread counts against it.
class StepBudget {
 public:
  explicit StepBudget(int64_t steps);
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;
  ~StepBudget();

 private:
  friend void spend(size_t steps);

  int64_t limit_, spent_ = 0;
  StepBudget* outer_;
};

void spend(size_t steps);
/// Copying or searching text costs less than a step a byte.
inline void spend_on_bytes(size_t bytes) { spend(1 + bytes / 32); }

/// One more level of a recursion.
class Deeper {
 public:
  Deeper(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) fail("it nests more than {} levels deep, which is the limit", limit);
    ++depth_;
  }
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;
  ~Deeper() { --depth_; }

 private:
  int& depth_;
};

}  // namespace trainer::tokenizer::jinja
