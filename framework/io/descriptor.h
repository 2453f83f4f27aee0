#pragma once

#include <utility>

#include <unistd.h>

namespace trainer {

/// Owns a file descriptor, or the -1 of a call that failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  /// Returns what closing the old one did.
  int reset(int number = -1) {
    const int old = std::exchange(number_, number);
    return old >= 0 ? close(old) : 0;
  }
  operator int() const { return number_; }

 private:
  int number_;
};

}  // namespace trainer
