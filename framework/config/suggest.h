#pragma once

// The parts that messages about configs share.

#include <functional>
#include <string>
#include <vector>

namespace trainer::config {

/// The candidate that `word` most likely stands for; empty if there are none.
std::string nearest(const std::string& word, const std::vector<std::string>& candidates);

/// The one of `keys` that an unknown key is a typo of, or another program's name for; else empty.
std::string meant_key(const std::string& unknown, const std::vector<std::string>& keys);

/// "; did you mean ...?" for an unknown key, or our name for one of another program's keys.
/// Empty if there are no `keys`.
std::string suggest_key(const std::string& unknown, const std::vector<std::string>& keys);

/// Whether `key` is `section` or lies under it.
bool is_within(std::string_view key, std::string_view section);

/// Gathers faults, so that the user hears of them all at once.
class Problems {
 public:
  void add(const std::string& message);
  /// Runs `work`, and notes the InputError that it may throw.
  void check(const std::function<void()>& work);
  bool empty() const { return messages_.empty(); }
  /// Throws an InputError with a line for each fault, if there is any.
  void raise() const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace trainer::config
