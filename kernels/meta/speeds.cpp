#include "kernels/meta/speeds.h"

#include <algorithm>
#include <cmath>

#include "kernels/api/cost.h"
#include "kernels/api/epilogue.h"
#include "kernels/api/flops.h"

namespace trainer::kernels::meta {
namespace {

double seconds_over(const Link& link, double bytes) {
  return bytes > 0 ? 1e-6 * link.latency_us + 1e-9 * bytes / link.gb_per_s : 0;
}

int64_t node_of(const Members& group, int64_t member, int64_t node_size) {
  return member * group.stride / node_size;
}

Rate rate_of(const Speeds& speeds, const Kernel& kernel) {
  const Rate unlisted{0, speeds.memory_gb_per_s};
  // Most kernels are not listed, and a search prices millions.
  const auto next = speeds.kernels.lower_bound(name_of(kernel));
  if (next == speeds.kernels.end() || !next->first.starts_with(name_of(kernel))) return unlisted;
  for (std::string name = class_of(kernel);; name.resize(name.rfind(' '))) {
    if (const auto listed = speeds.kernels.find(name); listed != speeds.kernels.end())
      return listed->second;
    if (name.find(' ') == std::string::npos) return unlisted;
  }
}

}  // namespace

double Speeds::seconds_of(const Kernel& kernel) const {
  // Only Hopper fuses a GELU epilogue, and how much of it the matmul hides has not been measured.
  if (const auto* call = std::get_if<Matmul>(&kernel); call && call->gelu.operand()) {
    double seconds = seconds_of(without_gelu(*call));
    apply_gelu(call->gelu, call->out, [&](const Kernel& apart) { seconds += seconds_of(apart); });
    return seconds;
  }
  const Rate rate = rate_of(*this, kernel);
  Flops flops;
  flops.add(kernel);
  const double gigabytes = 1e-9 * static_cast<double>(traffic_of(kernel));
  const double seconds = (rate.tflops > 0 ? 1e-12 * flops.total() / rate.tflops : 0) +
                         (rate.gb_per_s > 0 ? gigabytes / rate.gb_per_s : 0);
  // A matmul of few rows only waits for its weights.
  return 1e-6 * launch_us + std::max(seconds, rate.tflops > 0 ? gigabytes / memory_gb_per_s : 0);
}

double Speeds::seconds_of_ring(const Members& group, double bytes) const {
  Link link = node;
  if (node_of(group, group.size - 1, node_size) > 0) {
    // NCCL runs a ring through the network card of each member that a node has.
    const auto cards = static_cast<double>(std::max<int64_t>(node_size / group.stride, 1));
    link = {cards > 1 ? std::min(node.gb_per_s, cards * network.gb_per_s) : network.gb_per_s,
            network.latency_us};
  }
  link.latency_us *= std::log2(group.size);  // small messages go by a tree
  return seconds_over(link, bytes * (group.size - 1) / group.size);
}

double Speeds::seconds_of_messages(const Members& group, std::span<const Message> messages) const {
  double within = 0;
  double across = 0;
  for (const auto& [peer, buffer] : messages) {
    if (peer == group.rank) continue;
    const bool is_near = node_of(group, peer, node_size) == node_of(group, group.rank, node_size);
    (is_near ? within : across) += bytes_of(buffer);
  }
  return std::max(seconds_over(node, within), seconds_over(network, across));
}

}  // namespace trainer::kernels::meta
