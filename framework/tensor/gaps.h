#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace trainer {

enum class End : uint8_t { Low, High };

/// The free parts of a range of addresses. Neighbours coalesce.
class Gaps {
 public:
  explicit Gaps(int64_t bytes) : lengths_{{0, bytes}} {}

  /// The offset nearest to `end` at which there is room.
  std::optional<int64_t> find(int64_t length, End end) const;
  /// Takes what `find` found.
  void take(int64_t offset, int64_t length);
  void give_back(int64_t offset, int64_t length);
  /// The length of the gap that holds `offset`, or 0.
  int64_t length_at(int64_t offset) const;

 private:
  std::map<int64_t, int64_t> lengths_;  // by offset
};

}  // namespace trainer
