#pragma once

#include <string>
#include <vector>

#include "framework/telemetry/curve.h"

namespace trainer::telemetry {

struct Chart {
  struct Series {
    const Curve* curve;
    std::string style = "line";  ///< Its CSS classes, from which the page gives its colour.
    std::string name;            ///< Shown under the pointer. It may be a user's text.
    size_t max_dots = 1;         ///< A curve of no more points than this has a dot on each.
    bool has_band = true;        ///< Around the means, where points are merged.
    bool sets_scale = true;      ///< Otherwise it may leave the chart.
  };

  std::vector<Series> series;  ///< Later ones lie on top.
  bool from_zero = true;
  double from_step = 0;
};

/// An <svg> that fills its box at any size. Empty if no curve that sets the scale has a point.
std::string to_svg(const Chart& chart);

}  // namespace trainer::telemetry
