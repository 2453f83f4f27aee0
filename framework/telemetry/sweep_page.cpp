#include "framework/telemetry/sweep_page.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "framework/base/format.h"
#include "framework/http/http.h"
#include "framework/io/utf8.h"
#include "framework/telemetry/chart.h"
#include "framework/telemetry/html.h"

namespace trainer::telemetry {
namespace {

using html::card;
using html::escaped;
using html::row;
using Job = SweepResults::Job;

constexpr size_t kColours = 8;           // more could not be told apart
constexpr size_t kMaxHighlighted = 200;  // each takes a rule, which a browser tests at every move

constexpr std::string_view kStyle = R"(.job { color: #8b93a1 }
.c0 { color: var(--first) } .c1 { color: #e8710a } .c2 { color: #1e9e57 } .c3 { color: #d63b4f }
.c4 { color: #9a5fd9 } .c5 { color: #12a5b8 } .c6 { color: #e36bb6 } .c7 { color: #a8951a }
g.job { opacity: .45 }
g.coloured { opacity: 1 }
g.best polyline { stroke-width: 3 }
g.undone polyline { stroke-dasharray: 4 3 }
body:has(tbody tr:hover) g.job { opacity: var(--shown, .1) }
g.job:hover polyline { stroke-width: 4 }
.scroll { overflow-x: auto }
tbody tr { border-top: 1px solid var(--rule) }
tbody tr:hover { background: var(--page) }
tr.best td { font-weight: 600 }
td { white-space: nowrap }
thead th { vertical-align: bottom }
tbody tr.error { border: 0 }
tr.error td { padding-top: 0; font-size: 13px; color: var(--faint); white-space: normal;
  overflow-wrap: anywhere }
.number { text-align: right }
a { color: inherit }
)";

/// Without its middle, since long values such as paths tend to differ at their ends.
std::string shortened(const std::string& text, size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  const auto boundary = [&](size_t at) {
    while (at < text.size() && !starts_code_point(text[at])) ++at;
    return at;
  };
  return fmt::format("{}\u2026{}", text.substr(0, boundary(max_bytes / 2)),
                     text.substr(boundary(text.size() - max_bytes / 2)));
}

/// The jobs from the best to those without a rank, and how each is drawn.
class Page {
 public:
  explicit Page(const SweepResults& results)
      : results_(results), order_(results.ranking()), has_best_(!order_.empty()) {
    const std::set<size_t> ranked(order_.begin(), order_.end());
    for (size_t index = 0; index < results.jobs.size(); ++index) {
      if (!ranked.contains(index)) order_.push_back(index);
    }
  }

  std::string style() const {
    std::string out(kStyle);
    for (size_t place = 0; place < std::min(order_.size(), kMaxHighlighted); ++place)
      out += fmt::format("body:has(tr.j{0}:hover) g.j{0} {{ --shown: 1 }}\n", order_[place]);
    return out;
  }

  std::string summary() const {
    std::map<std::string, int> counts;
    for (const Job& job : results_.jobs) ++counts[job.status.substr(0, job.status.find('('))];
    std::vector<std::string> parts;
    parts.reserve(counts.size());
    for (const auto& [status, count] : counts) parts.push_back(fmt::format("{} {}", count, status));
    return fmt::format("A sweep of {} job{}: {}", order_.size(), order_.size() == 1 ? "" : "s",
                       fmt::join(parts, ", "));
  }

  std::string best() const {
    if (!has_best_) return {};
    const size_t index = order_[0];
    return row(html::figure("Best job", std::to_string(index), name_of(index)) +
                   html::figure(results_.ranks_by_validation() ? "Its last validation loss"
                                                               : "Its recent training loss",
                                format_loss(results_.deciding_loss(index)),
                                "the lowest among the jobs that are done"),
               "figures");
  }

  std::string charts() const {
    const auto of = [&](std::string_view heading, Curve History::*curve, bool from_zero) {
      Chart all = chart([&](const History& run) { return &(run.*curve); });
      all.from_zero = from_zero;
      return card(heading, to_svg(all));
    };
    std::string small = of("Learning rate", &History::lr, true) +
                        of("Gradient norm", &History::grad_norm, true) +
                        of("Tokens per second", &History::tokens_per_s, true);
    std::set<std::string> names;
    for (const Job& job : results_.jobs) {
      for (const auto& term : job.history.terms) names.insert(term.first);
    }
    for (const std::string& name : names) {
      small += term_chart(name, name, &History::Term::training) +
               term_chart("val_" + name, name, &History::Term::validation);
    }
    return row(of("Validation loss by step", &History::val_loss, false) +
                   of("Training loss by step", &History::loss, false),
               "tall") +
           row(close_up(), "tall") + row(card("Jobs", table())) + row(small, "small");
  }

 private:
  std::string name_of(size_t index) const {
    constexpr size_t kLongest = 120;
    return shortened(results_.describe(index), kLongest);
  }

  std::string classes_of(size_t place) const {
    const size_t index = order_[place];
    return fmt::format(
        "job j{}{}{}{}", index, place < kColours ? fmt::format(" coloured c{}", place) : "",
        place == 0 && has_best_ ? " best" : "", results_.jobs[index].is_done ? "" : " undone");
  }

  /// Whether a job's loss blew up, so that its curves would flatten all the others.
  static bool is_wild(const Job& job) {
    const auto& points = job.history.loss.points();
    return std::ranges::any_of(points, [&](const Curve::Point& point) {
      return point.mean > 2 * std::abs(points[0].least) + 1;
    });
  }

  /// The fall of the first steps would hide how the best jobs differ at their end.
  std::string close_up() const {
    if (!has_best_) return {};
    const bool validates = results_.ranks_by_validation();
    Chart end = chart([&](const History& run) { return validates ? &run.val_loss : &run.loss; });
    const History& best = results_.jobs[order_[0]].history;
    const auto& points = (validates ? best.val_loss : best.loss).points();
    if (points.size() < 4) return {};
    end.from_step = points[(points.size() - 1) / 2].step;
    for (size_t place = kColours; place < end.series.size(); ++place)
      end.series[end.series.size() - 1 - place].sets_scale = false;
    return card(fmt::format("{} loss of the best jobs, in the second half",
                            validates ? "Validation" : "Training"),
                to_svg(end));
  }

  Chart chart(const std::function<const Curve*(const History&)>& curve_of) const {
    Chart chart{.from_zero = false};
    for (size_t place = order_.size(); place-- > 0;) {
      const size_t index = order_[place];
      const Curve* curve = curve_of(results_.jobs[index].history);
      if (!curve || curve->empty()) continue;
      chart.series.push_back(
          {.curve = curve,
           .style = classes_of(place),
           .name = fmt::format("job {}: {}", index, name_of(index)),
           .has_band = false,
           .sets_scale = (place == 0 && has_best_) || !is_wild(results_.jobs[index])});
    }
    if (std::ranges::none_of(chart.series, &Chart::Series::sets_scale)) {
      for (Chart::Series& series : chart.series) series.sets_scale = true;
    }
    return chart;
  }

  std::string term_chart(const std::string& heading, const std::string& name,
                         Curve History::Term::*curve) const {
    const auto curve_of = [&](const History& run) {
      return run.terms.contains(name) ? &(run.terms.at(name).*curve) : nullptr;
    };
    return card(escaped(heading), to_svg(chart(curve_of)));
  }

  static std::string value_cell(const std::string& value) {
    constexpr size_t kLongest = 32;
    if (value.size() <= kLongest) return "<td>" + escaped(value);
    return fmt::format(R"(<td title="{}">{})", escaped(value), escaped(shortened(value, kLongest)));
  }

  std::string table_row(size_t place, bool validates) const {
    const size_t index = order_[place];
    const Job& job = results_.jobs[index];
    const bool is_best = place == 0 && has_best_;
    // The report is there once the job has ended, and "./" keeps a name from being a scheme.
    const std::string number =
        job.step() < 0
            ? std::to_string(index)
            : fmt::format(R"(<a href="./{}">{}</a>)",
                          http::escape_path((job.folder / "report.html").string()), index);
    std::string out = fmt::format(R"(<tr class="j{}{}"><td><span class="{}">{}</span> {})", index,
                                  is_best ? " best" : "", classes_of(place),
                                  job.is_done ? "&#9473;&#9473;" : "&#9549;&#9549;", number);
    for (const std::string& value : job.values) out += value_cell(value);
    out += fmt::format("<td>{}{}", escaped(job.status), is_best ? " &#9733; best" : "");
    const auto add = [&](bool exists, const std::string& text) {
      out += fmt::format(R"(<td class="number">{})", exists ? text : "&ndash;");
    };
    const Curve& val = job.history.val_loss;
    add(job.step() >= 0, with_commas(job.step()));
    const Curve& loss = job.history.loss;
    add(!loss.empty(), loss.empty() ? "" : format_loss(loss.recent_mean()));
    if (validates) {
      add(!val.empty(), format_loss(val.last_value()));
      add(!val.empty(), format_loss(val.lowest_value()));
      add(!val.empty(), with_commas(val.lowest_step()));
    }
    if (!job.error.empty()) {
      out += fmt::format(R"(<tr class="j{} error"><td><td colspan="{}">{})", index,
                         job.values.size() + (validates ? 6 : 3), escaped(job.error));
    }
    return out + '\n';
  }

  std::string table() const {
    const bool validates = std::ranges::any_of(
        results_.jobs, [](const Job& job) { return !job.history.val_loss.empty(); });
    std::string out = R"(<div class="scroll"><table><thead><tr><th>Job)";
    for (const std::string& key : results_.keys) out += "<th>" + escaped(key);
    out += R"(<th>Status<th class="number">Step<th class="number">Recent loss)";
    if (validates) {
      out += R"(<th class="number">Validation<th class="number">Best validation)"
             R"(<th class="number">at step)";
    }
    out += "<tbody>\n";
    for (size_t place = 0; place < order_.size(); ++place) out += table_row(place, validates);
    return out +
           "</table></div><p>The best jobs come first. The recent loss is the mean of the last "
           "tenth of the steps. Point at a row to pick out its curves, or "
           "follow its number to its own report. A job whose loss blew up may leave the "
           "charts.</p>";
  }

  const SweepResults& results_;
  std::vector<size_t> order_;
  bool has_best_;
};

}  // namespace

std::string to_html(const SweepResults& results, const std::string& title,
                    const std::string& command) {
  const Page page(results);
  return html::page(title, page.summary(), page.style(),
                    page.best() + page.charts() +
                        row(card("Command", fmt::format("<pre>{}</pre>", escaped(command)))));
}

}  // namespace trainer::telemetry
