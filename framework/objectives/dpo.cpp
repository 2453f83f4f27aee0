// Direct preference optimization (Rafailov et al., 2023). Its gradient is that of the cross-entropy
// with a weight for each sequence, which depends on the log-probabilities of the whole pair. The
// head therefore runs twice, and the host waits for the device in between.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "framework/objectives/objectives.h"
#include "framework/ops/cross_entropy.h"

namespace trainer::objectives {
namespace {

enum Sum : uint8_t { kLoss, kChosenReward, kRejectedReward, kMargin, kAccuracy, kSums };

/// Where each sequence's targets start among the micro-batch's, and where the last one's end.
std::vector<int64_t> target_bounds(const ops::Packing& packing) {
  std::vector<int64_t> bounds;
  for (const int32_t row : packing.host_cu_seqlens) {
    bounds.push_back(std::ranges::lower_bound(packing.host_target_rows, row - packing.first_row) -
                     packing.host_target_rows.begin());
  }
  return bounds;
}

/// Of a micro-batch, on all context-parallel ranks.
int64_t most_rows(const ops::Context& context) {
  const kernels::Collective* group = context.context_parallel();
  return context.packing.reserved_rows * (group ? group->size() : 1);
}

/// For each of the micro-batch's targets.
Tensor per_target(const ops::Context& context) {
  return context.per_token(DType::F32, {context.rows()})
      .rows(0, context.packing.target_ids.count());
}

/// Moves a prefix of a tensor through host memory that is as large for every micro-batch.
class Staging {
 public:
  explicit Staging(const ops::Context& context)
      : device_(context.device),
        host_(device_.host(DType::F32, {std::max<int64_t>(most_rows(context), kSums)})) {}

  std::span<float> values(int64_t count) const {
    return {host_.data<float>(), device_.info().has_memory ? static_cast<size_t>(count) : 0};
  }
  void download(const Tensor& from) const {
    device_.copy(host_.rows(0, from.count()), from);
    device_.synchronize();
  }
  void upload(const Tensor& to) const {
    device_.copy(to, host_.rows(0, to.count()));
    device_.synchronize();
  }

 private:
  Device& device_;
  Tensor host_;
};

/// Of each sequence of the pairs, from its targets' cross-entropies in `staging`.
std::vector<float> log_probabilities(ops::Context& context, const Staging& staging) {
  const std::vector<int64_t> bounds = target_bounds(context.packing);
  const std::span<float> rows = staging.values(context.packing.target_ids.count());
  std::vector<float> sums(2 * context.packing.sample_keys.size());
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = static_cast<float>(
        -std::accumulate(rows.begin() + bounds[i], rows.begin() + bounds[i + 1], 0.0));
  kernels::Collective* group = context.context_parallel();
  if (!group) return sums;
  const Tensor all =
      context.device.empty(DType::F32, {most_rows(context)}).rows(0, std::ssize(sums));
  std::ranges::copy(sums, staging.values(all.count()).begin());
  staging.upload(all);
  context.device.all_reduce(*group, all, kernels::Reduction::Sum);
  staging.download(all);
  std::ranges::copy(staging.values(all.count()), sums.begin());
  return sums;
}

class Dpo final : public ops::Objective {
 public:
  explicit Dpo(double beta) : beta_(beta) {}

  std::vector<std::string> terms() const override {
    return {"reward_chosen", "reward_rejected", "reward_margin", "reward_accuracy"};
  }
  bool allows_dropout() const override { return false; }
  ops::Reference* reference() override { return &reference_; }

  void add_loss(ops::Context& context, const Variable& hidden, const ops::Projection& head,
                const Tensor& targets) override {
    const Staging staging(context);
    const Tensor rows = per_target(context);
    ops::Context forward_only = context;
    forward_only.tape = nullptr;
    ops::linear_cross_entropy(
        forward_only, hidden, head, targets,
        {.kernel = {.row_losses = rows.data<float>()}, .adds_to_loss = false});
    if (context.ranks.group)
      context.device.all_reduce(*context.ranks.group, rows, kernels::Reduction::Sum);
    staging.download(rows);

    const bool speaks = (!context.ranks.group || context.ranks.group->rank() == 0) &&
                        context.packing.first_row == 0;
    const std::vector<float> policy = log_probabilities(context, staging);
    const std::span<float> weights = staging.values(rows.count());
    std::ranges::fill(weights, 0.0F);
    const Sums sums = weigh_pairs(context.packing, policy, weights, speaks);
    if (context.training()) {
      staging.upload(rows);
      ops::linear_cross_entropy(
          context, hidden, head, targets,
          {.kernel = {.row_weights = rows.data<float>()}, .adds_to_loss = false});
    }
    if (speaks) add_sums(context, staging, sums);
  }

 private:
  using Sums = std::array<double, kSums>;

  /// Writes the weight of each target's gradient to `rows`.
  Sums weigh_pairs(const ops::Packing& packing, std::span<const float> sequences,
                   std::span<float> rows, bool records) {
    const std::vector<int64_t> bounds = target_bounds(packing);
    Sums sums{};
    for (size_t pair = 0; pair < packing.sample_keys.size(); ++pair) {
      const auto side = [&](size_t which) {
        const int64_t first = bounds[2 * pair + which];
        return rows.subspan(first, bounds[2 * pair + which + 1] - first);
      };
      const ops::Reference::Values policy{sequences[2 * pair], sequences[2 * pair + 1]};
      const ops::Reference::Values* known = reference_.find(packing.sample_keys[pair]);
      if (!known && records) reference_.record(packing.sample_keys[pair], policy);
      const ops::Reference::Values& reference = known ? *known : policy;

      const double chosen = beta_ * (static_cast<double>(policy[0]) - reference[0]);
      const double rejected = beta_ * (static_cast<double>(policy[1]) - reference[1]);
      const double margin = chosen - rejected;
      sums[kLoss] += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
      sums[kChosenReward] += chosen;
      sums[kRejectedReward] += rejected;
      sums[kMargin] += margin;
      sums[kAccuracy] += margin > 0 ? 1 : 0;
      const auto weight = static_cast<float>(beta_ / (1 + std::exp(margin)));
      std::ranges::fill(side(0), weight);
      std::ranges::fill(side(1), -weight);
    }
    return sums;
  }

  void add_sums(ops::Context& context, const Staging& staging, const Sums& sums) const {
    Device& device = context.device;
    const Tensor values = device.empty(DType::F32, {kSums, 1});
    std::copy_n(sums.begin(), staging.values(kSums).size(), staging.values(kSums).begin());
    staging.upload(values);
    const Tensor any_target = device.zeros(DType::I32, {1});
    const std::vector<std::string> names = terms();
    for (int sum = 0; sum < kSums; ++sum) {
      device.launch(kernels::TargetSum{
          values.rows(sum, 1).matrix(), any_target.data<int32_t>(),
          sum == kLoss ? context.loss_sum.data<double>() : context.sum_of(names[sum - 1])});
    }
  }

  double beta_;
  ops::Reference reference_;
};

}  // namespace

std::unique_ptr<ops::Objective> make_dpo(const Options& options) {
  Options others = options;
  others.kind = Kind::Lm;
  others.require_defaults("train.objective=dpo");
  return std::make_unique<Dpo>(options.dpo_beta);
}

}  // namespace trainer::objectives
