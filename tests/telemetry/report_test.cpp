#include <cmath>

#include "framework/telemetry/chart.h"
#include "framework/telemetry/report_page.h"
#include "framework/telemetry/sweep_page.h"
#include "tests/support/support.h"

namespace trainer::engine {
namespace {

telemetry::Curve curve_of(std::initializer_list<double> values) {
  telemetry::Curve curve;
  for (const double value : values) curve.add(curve.last_step() + 1, value);
  return curve;
}

std::string svg_of(const telemetry::Curve& curve, bool from_zero = true) {
  return telemetry::to_svg({.series = {{.curve = &curve}}, .from_zero = from_zero});
}

TEST_CASE("a million steps make a small page, and keep their mean and a spike of one step") {
  constexpr int64_t kSteps = 1'000'000;
  telemetry::Curve curve;
  for (int64_t step = 1; step <= kSteps; ++step) curve.add(step, step == 654'321 ? 1002 : 2);
  double sum = 0;
  int spikes = 0;
  for (const telemetry::Curve::Point& point : curve.points()) {
    sum += point.mean * static_cast<double>(point.count);
    if (point.most != 1002) continue;
    ++spikes;
    CHECK(std::abs(point.step - 654'321) <= static_cast<double>(curve.values_per_point()) / 2);
  }
  CHECK(spikes == 1);
  CHECK(sum == doctest::Approx(2 * kSteps + 1000).epsilon(1e-9));

  const telemetry::History history{curve, curve, curve, curve, curve};
  const std::string page = telemetry::to_html({.history = history});
  CHECK(page.size() < 100'000);
  testing::check_mentions(page, {"means over 2,048 steps", ">200k<", ">1M<"});
}

TEST_CASE("a chart puts values where its labels say") {
  testing::check_mentions(svg_of(curve_of({1e-4, 4e-4, 3e-4, 2e-4})),
                          {R"(points="25.00,75.0 50.00,0.0 75.00,25.0 100.00,50.0 ")",
                           R"(y="75.00%">1e-4<)", R"(x="50.00%" y="100%" dy="18">2<)"});
}

TEST_CASE("negative and huge values get short labels") {
  testing::check_mentions(svg_of(curve_of({-1, -4})), {">-4<", ">0<"});
  testing::check_mentions(svg_of(curve_of({1, 4e15})), {">4e15<"});
}

TEST_CASE("a report has the best validation, and a chart for each extra term") {
  telemetry::History history;
  for (int64_t step = 1; step <= 3000; ++step) {
    history.add(step, "val_loss", step == 1234 ? 0.5 : 2);
    for (const char* field : {"loss", "reward_chosen", "val_wer", "<i>", "epoch", "val_tokens"})
      history.add(step, field, 1);
  }
  const std::string page = telemetry::to_html({.history = history});
  testing::check_mentions(page, {"Best validation loss</dt><dd>0.5000</dd></dl><p>at step 1,234<",
                                 "<h2>reward_chosen</h2><svg", "<h2>wer</h2><svg"});
  for (const char* absent : {"<i>", "epoch", "<h2>tokens"})
    CHECK(page.find(absent) == std::string::npos);
}

telemetry::SweepResults::Job job_of(const std::string& value, const telemetry::Curve& loss,
                                    const telemetry::Curve& val_loss, bool is_done = true) {
  return {.values = {value},
          .status = is_done ? "done" : "failed(1)",
          .is_done = is_done,
          .folder = "a b",
          .history = {.loss = loss, .val_loss = val_loss}};
}

TEST_CASE("a sweep ranks the jobs that are done, by validation if any has it") {
  telemetry::SweepResults results{
      .keys = {"key"},
      .jobs = {job_of("-1", curve_of({1}), curve_of({1, 3})),
               job_of("=a,\"b\"", curve_of({4}), curve_of({5, 2})),
               job_of("c", curve_of({0}), curve_of({0}), false), job_of("d", curve_of({0.5}), {})}};
  CHECK(results.ranking() == std::vector<size_t>{1, 0});
  CHECK(to_csv(results) ==
        "job,key,status,best,step,loss,recent_loss,val_loss,best_val_loss,best_val_step,folder\n"
        "0,-1,done,false,2,1,1,3,1,1,a b\n"
        "1,\"'=a,\"\"b\"\"\",done,true,2,4,4,2,2,2,a b\n"
        "2,c,failed(1),false,1,0,0,0,0,1,a b\n"
        "3,d,done,false,1,0.5,0.5,,,,a b\n");
  for (auto& job : results.jobs) job.history.val_loss = {};
  CHECK(results.ranking() == std::vector<size_t>{3, 0, 1});
  results.jobs[1].history.loss = curve_of({9, 9, 9, 9, 9, 9, 9, 9, 9, 1.5, 0});
  CHECK(results.ranking() == std::vector<size_t>{3, 1, 0});
  CHECK(results.deciding_loss(1) == 0.75);
}

TEST_CASE("a sweep's report has every curve, at the scale of those that did not blow up") {
  const std::string markup = "\"><script>" + std::string(100, 'x');
  telemetry::SweepResults results{
      .keys = {markup},
      .jobs = {job_of(markup, curve_of({4, 1e9}), {}, false), job_of("b", curve_of({4, 3}), {})}};
  results.jobs[0].error = markup;
  results.jobs[0].folder = markup;
  const std::string page = to_html(results, markup, markup);
  testing::check_mentions(page, {R"(<g class="job j0 )", R"(<g class="job j1 coloured c0 best">)",
                                 R"(y="0.00%">4<)", R"(href="./a%20b/report.html")"});
  CHECK(page.find("<script") == std::string::npos);
}

TEST_CASE("flat, lone and extreme values can be drawn") {
  for (const telemetry::Curve& curve :
       {curve_of({0, 0}), curve_of({3}), curve_of({-2, -2}), curve_of({1, 1 + 1e-15}),
        curve_of({1e-300, 1e300, NAN, INFINITY})}) {
    for (const bool from_zero : {false, true}) {
      const std::string svg = svg_of(curve, from_zero);
      CAPTURE(svg);
      CHECK(svg.find("nan") == std::string::npos);
      CHECK(svg.find("inf") == std::string::npos);
    }
  }
}

}  // namespace
}  // namespace trainer::engine
