#include "framework/telemetry/chart.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace trainer::telemetry {
namespace {

constexpr size_t kMaxDots = 40;

struct Axis {
  double low, high;
  double tick;  ///< 1, 2 or 5 times a power of ten.

  static Axis over(double low, double high, double least_tick = 0) {
    if (high <= low) high = low + std::max({std::abs(low) / 10, least_tick, low == 0 ? 1.0 : 0.0});
    const double rough = std::max((high - low) / 5, least_tick);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double digit = rough / power;
    return {low, high, power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10)};
  }

  Axis widened_to_ticks() const {
    return {std::floor(low / tick) * tick, std::ceil(high / tick) * tick, tick};
  }

  double percent(double value) const {
    return std::clamp(100 * (value - low) / (high - low), 0.0, 100.0);
  }

  std::vector<double> ticks() const {
    constexpr double kRounding = 1e-6;
    constexpr int kMax = 8;
    const double first = std::ceil(low / tick - kRounding);
    std::vector<double> values;
    for (int i = 0; i < kMax && first + i <= high / tick + kRounding; ++i)
      values.push_back((first + i) * tick);
    return values;
  }

  /// As in 0.25, 4e-5 and 20k.
  std::string label(double value) const {
    if (value == 0) return "0";
    if (tick >= 1e5 && value >= 1e6) return fmt::format("{:g}M", value / 1e6);
    if (tick >= 1e3) return fmt::format("{:g}k", value / 1e3);
    if (high >= 0.01) return fmt::format("{:.10g}", value);
    const double exponent = std::floor(std::log10(std::abs(value)) + 1e-9);
    return fmt::format("{:g}e{:g}", value / std::pow(10, exponent), exponent);
  }
};

/// Positions are percentages of the box, so that text keeps its size when the box changes.
struct Frame {
  Axis steps, values;

  double x(double step) const { return steps.percent(step); }
  double y(double value) const { return 100 - values.percent(value); }

  std::string grid() const {
    std::string out;
    for (const double value : values.ticks()) {
      out += fmt::format(R"(<line x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
                         R"(<text class="y" x="-8" y="{0:.2f}%">{1}</text>)",
                         y(value), values.label(value));
    }
    for (const double step : steps.ticks()) {
      out += fmt::format(R"(<text class="x" x="{:.2f}%" y="100%" dy="18">{}</text>)", x(step),
                         steps.label(step));
    }
    return out;
  }

  template <class Iterator>
  std::string path(Iterator first, const Iterator& last, double Curve::Point::*value) const {
    std::string out;
    for (; first != last; ++first)
      out += fmt::format("{:.2f},{:.1f} ", x(first->step), y((*first).*value));
    return out;
  }

  std::string draw(const Curve& curve, std::string_view style, size_t max_dots) const {
    const std::vector<Curve::Point>& points = curve.points();
    std::string out = fmt::format(
        R"(<g class="{}"><svg viewBox="0 0 100 100" preserveAspectRatio="none">)", style);
    if (curve.values_per_point() > 1) {
      out += fmt::format(R"(<polygon points="{}{}"/>)",
                         path(points.begin(), points.end(), &Curve::Point::most),
                         path(points.rbegin(), points.rend(), &Curve::Point::least));
    }
    out += fmt::format(R"(<polyline points="{}"/></svg>)",
                       path(points.begin(), points.end(), &Curve::Point::mean));
    if (points.size() > max_dots) return out + "</g>";
    for (const Curve::Point& point : points) {
      out += fmt::format(
          R"(<circle cx="{:.2f}%" cy="{:.1f}%" r="3.5"><title>step {:.0f}: {:.5g}</title></circle>)",
          x(point.step), y(point.mean), point.step, point.mean);
    }
    return out + "</g>";
  }
};

/// Fits the means, so that one spike does not flatten the rest.
Frame frame_of(const Chart& chart) {
  double low = chart.from_zero ? 0 : chart.line.points()[0].mean;
  double high = low;
  int64_t first = chart.line.first_step() - 1;
  for (const Curve* curve : {&chart.line, chart.marks}) {
    if (!curve || curve->empty()) continue;
    first = std::min(first, curve->first_step());
    for (const Curve::Point& point : curve->points()) {
      low = std::min(low, point.mean);
      high = std::max(high, point.mean);
    }
  }
  return {Axis::over(static_cast<double>(first), static_cast<double>(chart.line.last_step()), 1),
          Axis::over(low, high).widened_to_ticks()};
}

}  // namespace

std::string to_svg(const Chart& chart) {
  const Frame frame = frame_of(chart);
  return fmt::format(
      R"(<svg class="chart">{}{}{}</svg>)", frame.grid(), frame.draw(chart.line, "line", 1),
      chart.marks && !chart.marks->empty() ? frame.draw(*chart.marks, "marks", kMaxDots) : "");
}

}  // namespace trainer::telemetry
