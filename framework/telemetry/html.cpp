#include "framework/telemetry/html.h"

#include <fmt/core.h>

namespace trainer::telemetry::html {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="trainer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b1f27; --faint: #5d6675;
  --rule: #e2e5ea; --first: #2563c9; --second: #c9560c }
@media (prefers-color-scheme: dark) { :root { --page: #111419; --card: #1a1e26; --ink: #e6e9ee;
  --faint: #9aa3b2; --rule: #2d333f; --first: #6ea8ff; --second: #ffa25e } }
body { margin: 0 auto; padding: 24px 16px; max-width: 1080px; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
h1, h2, p, dd, pre { overflow-wrap: anywhere }
h1 { margin: 0; font-size: 24px }
h2 { margin: 0 0 12px; font-size: 15px }
p, dt, small, thead { color: var(--faint); font-weight: normal }
p, dl, dd { margin: 0 }
small { margin-left: 10px; font-size: 13px; white-space: nowrap; display: inline-block }
.row { display: grid; gap: 12px; margin-top: 12px;
  grid-template-columns: repeat(auto-fit, minmax(min(var(--least, 300px), 100%), 1fr)) }
.row > * { padding: 14px 16px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; min-width: 0 }
.figures { --least: 150px }
.small { grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)) }
.figures dd { font-size: 22px; font-weight: 600 }
.chart { display: block; overflow: visible; margin: 18px 14px 24px 42px; height: 150px;
  width: calc(100% - 56px) }
.tall .chart { height: min(300px, 55vw) }
.chart svg:not(.cut) { overflow: visible }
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
table { width: 100%; border-collapse: collapse }
th, td { padding: 4px 12px 4px 0; text-align: left; vertical-align: top; font-weight: normal }
pre { margin: 0; white-space: pre-wrap; font: 13px/1.5 ui-monospace, monospace }
details, details pre, section > p { margin-top: 12px }
summary { cursor: pointer }
section > p { font-size: 13px }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return out;
}

std::string row(const std::string& cards, std::string_view style) {
  return cards.empty() ? "" : fmt::format("<div class=\"row {}\">\n{}</div>\n", style, cards);
}

std::string card(std::string_view heading, const std::string& content) {
  if (content.empty()) return {};
  return fmt::format("<section><h2>{}</h2>{}</section>\n", heading, content);
}

std::string term(std::string_view name, std::string_view value) {
  return fmt::format("<dt>{}</dt><dd>{}</dd>", escaped(name), escaped(value));
}

std::string figure(std::string_view name, std::string_view value, std::string_view remark) {
  return fmt::format("<div><dl>{}</dl>{}</div>\n", term(name, value),
                     remark.empty() ? "" : fmt::format("<p>{}</p>", escaped(remark)));
}

std::string page(std::string_view title, std::string_view subtitle, std::string_view style,
                 const std::string& body) {
  return fmt::format("{0}{1}</style>\n<title>{2}</title>\n<h1>{2}</h1>\n<p>{3}</p>\n{4}</html>\n",
                     kHead, style, escaped(title), escaped(subtitle), body);
}

}  // namespace trainer::telemetry::html
