#include "framework/telemetry/timeline.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "kernels/api/cost.h"
#include "kernels/api/flops.h"

namespace trainer::telemetry {
namespace {

using Kind = Span::Kind;

template <class Call>
std::string title_of(const Call& call) {
  return std::string(kernels::name_of(call));
}

std::string title_of(const kernels::Fp8Cast& call) {
  const std::string_view fused = name_of(call.in.fused);
  return fused.empty() ? "Fp8Cast" : fmt::format("Fp8Cast of {}", fused);
}

std::string title_of(const kernels::Matmul& call) {
  return fmt::format("Matmul {}x{}x{} {}{} {}{}", call.out.rows, call.inner(), call.out.cols,
                     call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N',
                     name_of(call.a.dtype), call.gelu.operand() ? " +GELU" : "");
}

struct Total {
  std::string name;
  int64_t calls = 0;
  double seconds = 0, flops = 0, bytes = 0;

  std::string rate() const {
    if (seconds <= 0 || (flops == 0 && bytes == 0)) return "";
    return flops > 0 ? fmt::format("{:10.1f} GFLOP/s", flops / seconds / 1e9)
                     : fmt::format("{:10.2f} GB/s", bytes / seconds / 1e9);
  }
};

std::vector<Total> totals_of(const std::vector<Span>& spans, std::initializer_list<Kind> kinds) {
  std::map<std::string, Total> by_name;
  for (const Span& span : spans) {
    if (std::ranges::count(kinds, span.kind) == 0) continue;
    Total& total = by_name[span.name];
    total = {span.name, total.calls + 1, total.seconds + span.seconds, total.flops + span.flops,
             total.bytes + static_cast<double>(span.bytes)};
  }
  std::vector<Total> totals;
  totals.reserve(by_name.size());
  for (const auto& [name, total] : by_name) totals.push_back(total);
  return totals;
}

Total sum_of(const std::string& name, const std::vector<Total>& parts) {
  Total sum{name};
  for (const Total& part : parts)
    sum = {name, sum.calls + part.calls, sum.seconds + part.seconds, sum.flops + part.flops};
  return sum;
}

}  // namespace

Span span_of(const kernels::Kernel& kernel) {
  kernels::Flops flops;
  flops.add(kernel);
  return std::visit(
      [&](const auto& call) {
        return Span{.kind = Kind::Kernel,
                    .name = title_of(call),
                    .flops = flops.total(),
                    .bytes = kernels::traffic_of(kernel),
                    .kernel_class = kernels::class_of(kernel)};
      },
      kernel);
}

std::string time_table(const std::vector<Span>& spans) {
  const Total steps = sum_of("", totals_of(spans, {Kind::Step}));
  const auto count = static_cast<double>(steps.calls);
  const auto lines = [&](std::vector<Total> totals) {
    std::ranges::stable_sort(totals, std::greater(), &Total::seconds);
    std::string out;
    for (const Total& total : totals) {
      out += fmt::format("{:<44}{:>8.6g}{:>12.3f}{:>7.1f}%{}\n", total.name,
                         static_cast<double>(total.calls) / count, 1e3 * total.seconds / count,
                         100 * total.seconds / steps.seconds, total.rate());
    }
    return out;
  };
  std::vector<Total> work = totals_of(spans, {Kind::Kernel, Kind::Wait});
  const Total timed = sum_of("", work);
  work.push_back({"between kernels", timed.calls, steps.seconds - timed.seconds});
  std::string out =
      fmt::format("{:<44}{:>8}{:>12}{:>8}{:>10}\n", "in a step", "calls", "ms", "share", "rate") +
      lines(work) + lines({{"the whole step", steps.calls, steps.seconds, timed.flops}});
  if (const auto beside = totals_of(spans, {Kind::Collective}); !beside.empty())
    out += "\nmeanwhile, on the communication thread\n" + lines(beside);
  return out;
}

std::string trace_events(const std::vector<Span>& spans, int rank) {
  constexpr std::array kCategories{"step", "kernel", "wait", "collective"};
  std::string out = fmt::format(
      R"({{"ph":"M","pid":{0},"name":"process_name","args":{{"name":"rank {0}"}}}},
{{"ph":"M","pid":{0},"tid":1,"name":"thread_name","args":{{"name":"compute"}}}},
{{"ph":"M","pid":{0},"tid":2,"name":"thread_name","args":{{"name":"communication"}}}})",
      rank);
  for (const Span& span : spans) {
    out += fmt::format(R"(,
{{"ph":"X","pid":{},"tid":{},"cat":"{}","name":"{}","ts":{:.3f},"dur":{:.3f},)"
                       R"("args":{{"flops":{:.0f},"bytes":{},"class":"{}"}}}})",
                       rank, span.kind == Kind::Collective ? 2 : 1,
                       kCategories.at(static_cast<size_t>(span.kind)), span.name, 1e6 * span.start,
                       1e6 * span.seconds, span.flops, span.bytes, span.kernel_class);
  }
  return out;
}

}  // namespace trainer::telemetry
