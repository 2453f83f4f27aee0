#include "framework/telemetry/curve.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace trainer::telemetry {
namespace {

Curve::Point merged(const Curve::Point& a, const Curve::Point& b) {
  const double share = static_cast<double>(b.count) / static_cast<double>(a.count + b.count);
  return {std::lerp(a.step, b.step, share), std::lerp(a.mean, b.mean, share),
          std::min(a.least, b.least), std::max(a.most, b.most), a.count + b.count};
}

}  // namespace

void Curve::add(int64_t step, double value) {
  if (!std::isfinite(value)) return;
  if (empty()) first_step_ = step;
  if (empty() || value < lowest_value_) {
    lowest_step_ = step;
    lowest_value_ = value;
  }
  last_step_ = step;
  last_value_ = value;
  const Point point{static_cast<double>(step), value, value, value, 1};
  if (!empty() && points_.back().count < values_per_point_) {
    points_.back() = merged(points_.back(), point);
    return;
  }
  thin_to(kMaxPoints - 1);
  points_.push_back(point);
}

double Curve::recent_mean() const {
  int64_t count = 0;
  for (const Point& point : points_) count += point.count;
  Point recent = points_.back();
  for (size_t i = points_.size() - 1; 10 * recent.count < count;)
    recent = merged(points_[--i], recent);
  return recent.mean;
}

void Curve::thin_to(size_t max_points) {
  while (points_.size() > std::max<size_t>(max_points, 1)) {
    std::vector<Point> fewer;
    fewer.reserve((points_.size() + 1) / 2);
    for (size_t i = 0; i < points_.size(); i += 2)
      fewer.push_back(i + 1 < points_.size() ? merged(points_[i], points_[i + 1]) : points_[i]);
    points_ = std::move(fewer);
    values_per_point_ *= 2;
  }
}

}  // namespace trainer::telemetry
