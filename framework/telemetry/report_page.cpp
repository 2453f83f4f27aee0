#include "framework/telemetry/report_page.h"

#include <algorithm>

#include <fmt/core.h>

#include "framework/base/format.h"
#include "framework/telemetry/chart.h"
#include "framework/telemetry/html.h"

namespace trainer::telemetry {
namespace {

using html::card;
using html::escaped;
using html::figure;
using html::row;

constexpr std::string_view kStyle = R"(table { font-size: 14px }
td { width: 31%; white-space: nowrap }
td:last-child { padding-right: 0 }
.bar { height: 5px; border-radius: 2px; background: currentColor }
.facts { display: grid; grid-template-columns: auto 1fr; gap: 6px 20px }
)";

double median(const Curve& curve) {
  std::vector<double> means;
  for (const Curve::Point& point : curve.points()) means.push_back(point.mean);
  std::ranges::sort(means);
  return means[means.size() / 2];
}

std::string figures(const History& history) {
  const auto at = [](int64_t step) { return "at step " + with_commas(step); };
  std::string out;
  if (const Curve& loss = history.loss; !loss.empty())
    out += figure("Last loss", format_loss(loss.last_value()), at(loss.last_step()));
  if (const Curve& loss = history.val_loss; !loss.empty()) {
    out += figure("Last validation loss", format_loss(loss.last_value()), at(loss.last_step()));
    out += figure("Best validation loss", format_loss(loss.lowest_value()), at(loss.lowest_step()));
  }
  if (!history.tokens_per_s.empty()) {
    out +=
        figure("Median tokens/s", with_commas(static_cast<int64_t>(median(history.tokens_per_s))));
    out += figure("Time in steps", clock_time(history.seconds_in_steps));
  }
  return row(out, "figures");
}

std::string chart_of(const Curve& training, const Curve& validation) {
  constexpr size_t kMaxDots = 40;
  return to_svg({.series = {{.curve = &training},
                            {.curve = &validation, .style = "marks", .max_dots = kMaxDots}},
                 .from_zero = false});
}

std::string loss_chart(const History& history) {
  if (history.loss.empty()) return "";
  std::string heading = R"(Loss by step <small class="line">&#9473; training</small>)";
  if (!history.val_loss.empty()) heading += R"( <small class="marks">&#9679; validation</small>)";
  std::string content = chart_of(history.loss, history.val_loss);
  if (const int64_t steps = history.loss.values_per_point(); steps > 1) {
    content += fmt::format("<p>Lines are means over {} steps, and bands show their range.</p>",
                           with_commas(steps));
  }
  return row(card(heading, content), "tall");
}

std::string small_charts(const History& history) {
  const auto chart = [](std::string_view heading, const Curve& curve) {
    return card(heading, to_svg({.series = {{.curve = &curve}}}));
  };
  std::string out = chart("Learning rate", history.lr) + chart("Gradient norm", history.grad_norm) +
                    chart("Tokens per second", history.tokens_per_s);
  for (const auto& [name, term] : history.terms)
    out += card(escaped(name), chart_of(term.training, term.validation));
  return row(out, "small");
}

std::string memory_table(std::string_view label, const std::vector<ReportPage::Memory>& rows,
                         std::string_view remark) {
  if (rows.empty()) return {};
  int64_t most = 1;
  for (const auto& memory : rows) most = std::max({most, memory.device_bytes, memory.host_bytes});
  const auto cell = [&](int64_t bytes, std::string_view style) {
    return fmt::format(R"(<td>{}<div class="bar {}" style="width: {:.1f}%"></div>)",
                       format_bytes(bytes), style,
                       100 * static_cast<double>(bytes) / static_cast<double>(most));
  };
  std::string out = fmt::format("<table><thead><tr><th>{}<th>Device<th>Host<tbody>", label);
  for (const auto& memory : rows) {
    out += fmt::format("<tr><th>{}{}{}", escaped(memory.name), cell(memory.device_bytes, "line"),
                       cell(memory.host_bytes, "marks"));
  }
  return fmt::format("{}</table><p>{}</p>", out, remark);
}

}  // namespace

std::string to_html(const ReportPage& page) {
  std::string facts;
  for (const auto& [name, value] : page.facts) facts += html::term(name, value);
  const std::string job =
      card("Peak memory by phase",
           memory_table("Phase", page.memory_by_phase,
                        "Live tensors on the rank with the highest peak.")) +
      card("Memory by use",
           memory_table("Use", page.memory_by_use, "What each peak of training consists of.")) +
      card("Job", "<dl class=\"facts\">" + facts + "</dl>");
  const std::string command =
      fmt::format("<pre>{}</pre><details><summary>The full config</summary><pre>{}</pre></details>",
                  escaped(page.command), escaped(page.config));
  return html::page(page.title, page.status, kStyle,
                    figures(page.history) + loss_chart(page.history) + small_charts(page.history) +
                        row(job) + row(card("Command", command)));
}

}  // namespace trainer::telemetry
