#include "framework/telemetry/chart.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include <fmt/core.h>

#include "framework/telemetry/html.h"

namespace trainer::telemetry {
namespace {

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

  /// Bounded, since browsers drop a line with a huge coordinate.
  double percent(double value) const {
    return std::clamp(100 * (value - low) / (high - low), -1e4, 1e4);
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
    if (const double largest = std::max(high, -low); largest >= 0.01 && largest < 1e9) {
      if (tick >= 1e5 && std::abs(value) >= 1e6) return fmt::format("{:g}M", value / 1e6);
      return tick >= 1e3 ? fmt::format("{:g}k", value / 1e3) : fmt::format("{:.10g}", value);
    }
    const double exponent = std::floor(std::log10(std::abs(value)) + 1e-9);
    return fmt::format("{:g}e{:g}", value / std::pow(10, exponent), exponent);
  }
};

/// Positions are percentages of the box, so that text keeps its size when the box changes.
struct Frame {
  Axis steps, values;

  double x(double step) const { return steps.percent(step); }
  double y(double value) const { return 100 - values.percent(value); }
  bool shows(double step, double value) const {
    return step >= steps.low && std::abs(y(value) - 50) < 50.01;
  }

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

  std::string draw(const Chart::Series& series) const {
    const std::vector<Curve::Point>& points = series.curve->points();
    std::string out = fmt::format(R"(<g class="{}">)", series.style);
    if (!series.name.empty()) out += fmt::format("<title>{}</title>", html::escaped(series.name));
    // Clipping would also halve a line that runs along an edge.
    const bool leaves = std::ranges::any_of(points, [&](const Curve::Point& point) {
      return !shows(point.step, point.least) || !shows(point.step, point.most);
    });
    out += fmt::format(R"(<svg{} viewBox="0 0 100 100" preserveAspectRatio="none">)",
                       leaves ? R"( class="cut")" : "");
    if (series.has_band && series.curve->values_per_point() > 1) {
      out += fmt::format(R"(<polygon points="{}{}"/>)",
                         path(points.begin(), points.end(), &Curve::Point::most),
                         path(points.rbegin(), points.rend(), &Curve::Point::least));
    }
    out += fmt::format(R"(<polyline points="{}"/></svg>)",
                       path(points.begin(), points.end(), &Curve::Point::mean));
    if (points.size() > series.max_dots) return out + "</g>";
    for (const Curve::Point& point : points) {
      if (!shows(point.step, point.mean)) continue;
      out += fmt::format(
          R"(<circle cx="{:.2f}%" cy="{:.1f}%" r="3.5"><title>{}step {:.0f}: {:.5g}</title></circle>)",
          x(point.step), y(point.mean),
          series.name.empty() ? "" : html::escaped(series.name) + ", ", point.step, point.mean);
    }
    return out + "</g>";
  }
};

/// Fits the means, so that one spike does not flatten the rest.
std::optional<Frame> frame_of(const Chart& chart) {
  std::vector<double> values;
  std::vector<double> steps;
  for (const Chart::Series& series : chart.series) {
    const Curve& curve = *series.curve;
    if (curve.empty()) continue;
    for (const int64_t step : {curve.first_step() - 1, curve.last_step()})
      steps.push_back(std::max(static_cast<double>(step), chart.from_step));
    if (!series.sets_scale) continue;
    for (const Curve::Point& point : curve.points()) {
      if (point.step >= chart.from_step) values.push_back(point.mean);
    }
  }
  if (values.empty()) return std::nullopt;
  if (chart.from_zero) values.push_back(0);
  const auto [first, last] = std::ranges::minmax(steps);
  const auto [low, high] = std::ranges::minmax(values);
  return Frame{Axis::over(first, last, 1), Axis::over(low, high).widened_to_ticks()};
}

}  // namespace

std::string to_svg(const Chart& chart) {
  const std::optional<Frame> frame = frame_of(chart);
  if (!frame) return {};
  std::string out = R"(<svg class="chart">)" + frame->grid();
  for (const Chart::Series& series : chart.series) {
    if (!series.curve->empty()) out += frame->draw(series);
  }
  return out + "</svg>";
}

}  // namespace trainer::telemetry
