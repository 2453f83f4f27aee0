#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace trainer::telemetry {

/// A value by step, in bounded memory: as a run grows, neighbouring points merge.
class Curve {
 public:
  static constexpr size_t kMaxPoints = 512;

  struct Point {
    double step, mean;  ///< Both are means over the values that it stands for.
    double least, most;
    int64_t count;
  };

  /// Skips a value that is not finite.
  void add(int64_t step, double value);

  /// Merges neighbours until there are at most `max_points`.
  void thin_to(size_t max_points);

  const std::vector<Point>& points() const { return points_; }
  bool empty() const { return points_.empty(); }
  /// How many values each point stands for; the last may have fewer.
  int64_t values_per_point() const { return values_per_point_; }
  int64_t first_step() const { return first_step_; }
  int64_t last_step() const { return last_step_; }
  double last_value() const { return last_value_; }
  /// Over the last tenth of the values, rounded up to whole points. The curve must not be empty.
  double recent_mean() const;
  /// The lowest value, and the first step that had it.
  double lowest_value() const { return lowest_value_; }
  int64_t lowest_step() const { return lowest_step_; }

 private:
  std::vector<Point> points_;
  int64_t values_per_point_ = 1, first_step_ = 0, last_step_ = 0, lowest_step_ = 0;
  double last_value_ = 0, lowest_value_ = 0;
};

}  // namespace trainer::telemetry
