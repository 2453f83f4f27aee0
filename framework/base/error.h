#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace trainer {

/// A fault in the config or in an input file, which ends the program with exit code 2.
/// The message names the key or the file, the cause and the remedy.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file that was once valid and no longer is, so an older one may serve instead.
class CorruptInput : public InputError {
 public:
  using InputError::InputError;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace trainer
