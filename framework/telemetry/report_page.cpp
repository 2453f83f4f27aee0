#include "framework/telemetry/report_page.h"

#include <algorithm>

#include <fmt/core.h>

#include "framework/base/format.h"
#include "framework/telemetry/chart.h"

namespace trainer::telemetry {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b1f27; --faint: #5d6675;
  --rule: #e2e5ea; --first: #2563c9; --second: #c9560c }
@media (prefers-color-scheme: dark) { :root { --page: #111419; --card: #1a1e26; --ink: #e6e9ee;
  --faint: #9aa3b2; --rule: #2d333f; --first: #6ea8ff; --second: #ffa25e } }
body { margin: 0 auto; padding: 24px 16px; max-width: 1080px; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
h1, dd, pre { overflow-wrap: anywhere }
h1 { margin: 0; font-size: 24px }
h2 { margin: 0 0 12px; font-size: 15px }
p, dt, small, thead { color: var(--faint); font-weight: normal }
p, dl, dd { margin: 0 }
small { margin-left: 10px; font-size: 13px; white-space: nowrap }
.row { display: grid; gap: 12px; margin-top: 12px;
  grid-template-columns: repeat(auto-fit, minmax(min(var(--least, 300px), 100%), 1fr)) }
.row > * { padding: 14px 16px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; min-width: 0 }
.figures { --least: 150px }
.figures dd { font-size: 22px; font-weight: 600 }
.chart { display: block; overflow: visible; margin: 18px 14px 24px 42px; height: 150px;
  width: calc(100% - 56px) }
.tall .chart { height: min(300px, 55vw) }
.chart svg { overflow: visible }
.chart line { stroke: var(--rule) }
.chart text { fill: var(--faint); font-size: 12px }
.x { text-anchor: middle }
.y { text-anchor: end; dominant-baseline: middle }
.line { color: var(--first) }
.marks { color: var(--second) }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round;
  vector-effect: non-scaling-stroke }
polygon { fill: currentColor; opacity: .2 }
circle { fill: currentColor }
table { width: 100%; border-collapse: collapse; table-layout: fixed }
th, td { padding: 4px 12px 4px 0; text-align: left; vertical-align: top; font-weight: normal }
th:first-child { width: 64px }
.bar { height: 5px; border-radius: 2px; background: currentColor }
.facts { display: grid; grid-template-columns: auto 1fr; gap: 6px 20px }
pre { margin: 0; white-space: pre-wrap; font: 13px/1.5 ui-monospace, monospace }
details, details pre, section > p { margin-top: 12px }
summary { cursor: pointer }
section > p { font-size: 13px }
</style>
)";

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return out;
}

std::string row(const std::string& cards, std::string_view style = "") {
  return cards.empty() ? "" : fmt::format("<div class=\"row {}\">\n{}</div>\n", style, cards);
}

std::string card(std::string_view heading, const std::string& content) {
  return fmt::format("<section><h2>{}</h2>{}</section>\n", heading, content);
}

std::string term(std::string_view name, std::string_view value) {
  return fmt::format("<dt>{}</dt><dd>{}</dd>", escaped(name), escaped(value));
}

double median(const Curve& curve) {
  std::vector<double> means;
  for (const Curve::Point& point : curve.points()) means.push_back(point.mean);
  std::ranges::sort(means);
  return means[means.size() / 2];
}

std::string figures(const History& history) {
  std::string out;
  const auto add = [&](std::string_view name, const std::string& value) {
    out += fmt::format("<dl>{}</dl>\n", term(name, value));
  };
  if (!history.loss.empty()) add("Last loss", fmt::format("{:.4f}", history.loss.last_value()));
  if (!history.val_loss.empty())
    add("Validation loss", fmt::format("{:.4f}", history.val_loss.last_value()));
  if (!history.tokens_per_s.empty()) {
    add("Median tokens/s", with_commas(static_cast<int64_t>(median(history.tokens_per_s))));
    add("Time in steps", clock_time(history.seconds_in_steps));
  }
  return row(out, "figures");
}

std::string loss_chart(const History& history) {
  if (history.loss.empty()) return "";
  std::string heading = R"(Loss by step <small class="line">&#9473; training</small>)";
  if (!history.val_loss.empty()) heading += R"( <small class="marks">&#9679; validation</small>)";
  std::string content = to_svg({history.loss, &history.val_loss, false});
  if (const int64_t steps = history.loss.values_per_point(); steps > 1) {
    content += fmt::format("<p>Lines are means over {} steps, and bands show their range.</p>",
                           with_commas(steps));
  }
  return row(card(heading, content), "tall");
}

std::string small_charts(const History& history) {
  const auto chart = [](std::string_view heading, const Curve& curve) {
    return curve.empty() ? "" : card(heading, to_svg({curve}));
  };
  return row(chart("Learning rate", history.lr) + chart("Gradient norm", history.grad_norm) +
             chart("Tokens per second", history.tokens_per_s));
}

std::string memory_table(const std::vector<ReportPage::Memory>& phases) {
  int64_t most = 1;
  for (const auto& phase : phases) most = std::max({most, phase.device_bytes, phase.host_bytes});
  const auto cell = [&](int64_t bytes, std::string_view style) {
    return fmt::format(R"(<td>{}<div class="bar {}" style="width: {:.1f}%"></div>)",
                       format_bytes(bytes), style,
                       100 * static_cast<double>(bytes) / static_cast<double>(most));
  };
  std::string out = "<table><thead><tr><th>Phase<th>Device<th>Host<tbody>";
  for (const auto& phase : phases) {
    out += fmt::format("<tr><th>{}{}{}", escaped(phase.phase), cell(phase.device_bytes, "line"),
                       cell(phase.host_bytes, "marks"));
  }
  return card("Peak memory by phase",
              out + "</table><p>Live tensors on the rank with the highest peak.</p>");
}

}  // namespace

std::string to_html(const ReportPage& page) {
  std::string facts;
  for (const auto& [name, value] : page.facts) facts += term(name, value);
  const std::string command =
      fmt::format("<pre>{}</pre><details><summary>The full config</summary><pre>{}</pre></details>",
                  escaped(page.command), escaped(page.config));
  return fmt::format("{0}<title>{1}</title>\n<h1>{1}</h1>\n<p>{2}</p>\n", kHead,
                     escaped(page.title), escaped(page.status)) +
         figures(page.history) + loss_chart(page.history) + small_charts(page.history) +
         row(memory_table(page.memory) + card("Job", "<dl class=\"facts\">" + facts + "</dl>")) +
         row(card("Command", command)) + "</html>\n";
}

}  // namespace trainer::telemetry
