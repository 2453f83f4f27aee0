#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace trainer::ops {

/// What a run's initial weights gave for each sample, which spares it a second model in memory.
/// Samples are known by a hash of their contents, so none can be given another's values.
class Reference {
 public:
  using Values = std::array<float, 2>;

  /// Null for a sample that it lacks.
  const Values* find(uint64_t key) const;
  /// Notes a sample's values for the next `take_recorded`.
  void record(uint64_t key, const Values& values);
  std::string take_recorded();
  /// Adds what `take_recorded` gave, on any rank.
  void add(std::string_view recorded);
  /// All that was added, as `add` takes it. Checkpoints hold these bytes.
  const std::string& serialized() const { return added_; }

 private:
  std::unordered_map<uint64_t, Values> values_;
  std::string recorded_, added_;
};

}  // namespace trainer::ops
