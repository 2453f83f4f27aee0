#include "framework/telemetry/history.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include <fmt/core.h>

namespace trainer::telemetry {
namespace {

/// Counters, and figures that repeat what another chart shows.
constexpr std::array<std::string_view, 10> kUncharted{
    "step",      "samples",     "tokens",       "target_tokens", "epoch",
    "wall_time", "utilization", "tflops_per_s", "val_tokens",    "val_perplexity"};

}  // namespace

void History::add(int64_t step, const std::string& field, double value) {
  constexpr std::string_view kValidation = "val_";
  if (field == "loss") return loss.add(step, value);
  if (field == "val_loss") return val_loss.add(step, value);
  if (field == "grad_norm") return grad_norm.add(step, value);
  if (field == "lr") return lr.add(step, value);
  if (field == "tokens_per_s") return tokens_per_s.add(step, value);
  if (std::ranges::count(kUncharted, field) > 0) return;
  if (field == "step_time_s") {
    seconds_in_steps += value;
  } else if (field.starts_with(kValidation)) {
    terms[field.substr(kValidation.size())].validation.add(step, value);
  } else {
    terms[field].training.add(step, value);
  }
}

void History::thin_to(size_t max_points) {
  for (Curve* curve : {&loss, &val_loss, &grad_norm, &lr, &tokens_per_s})
    curve->thin_to(max_points);
  for (auto& [name, term] : terms) {
    term.training.thin_to(max_points);
    term.validation.thin_to(max_points);
  }
}

std::string format_loss(double loss) {
  return std::abs(loss) < 1e6 ? fmt::format("{:.4f}", loss) : fmt::format("{:.3e}", loss);
}

}  // namespace trainer::telemetry
