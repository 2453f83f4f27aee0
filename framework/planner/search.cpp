#include "framework/planner/search.h"

#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>

#include "framework/base/format.h"
#include "framework/engine/step.h"
#include "framework/parallel/partition.h"
#include "framework/planner/simulate.h"

namespace trainer::planner {
namespace {

using parallel::Strategy;
using transforms::Recompute;

struct Choice {
  int64_t micro_size;
  Recompute recompute;
  Strategy strategy;
  bool offload;

  bool operator==(const Choice&) const = default;
};

class Search {
 public:
  Search(const Subject& job, int64_t limit_bytes)
      : job_(job),
        limit_bytes_(limit_bytes),
        given_{engine::batching_of(job.spec, job.runtime.layout).micro_size,
               job.spec.settings.train.recompute, job.spec.settings.fsdp.sharding_strategy,
               job.spec.settings.fsdp.cpu_offload},
        stages_(job.runtime.layout.stages) {
    std::iota(stages_.begin(), stages_.end(), 0);
  }

  /// Begins with every means in use, and gives each up if the job still fits, dearest first.
  Fit run() {
    // On the CPU, the host's memory is the device's.
    const bool gpu = job_.runtime.device.info().target.kind == kernels::DeviceKind::Cuda;
    best_ = {1, Recompute::Full,
             job_.runtime.layout.fsdp_ranks() > 1 ? Strategy::FullShard : given_.strategy,
             gpu || given_.offload};
    fit_.reserved_bytes = measure(best_);
    fit_.found = fit_.reserved_bytes <= limit_bytes_;
    if (fit_.found) {
      relax(&Choice::offload, given_.offload);
      const bool spared =
          relax(&Choice::recompute, std::max(given_.recompute, Recompute::Selective));
      relax(&Choice::strategy, given_.strategy);
      if (spared) relax(&Choice::recompute, given_.recompute);
      widen_micro_batch();
    }
    list_overrides();
    list_other_means();
    return fit_;
  }

 private:
  /// The largest reserved memory of any stage, or that of the first one found to be over the limit.
  int64_t measure(const Choice& choice) {
    ++fit_.trials;
    engine::Settings settings = job_.spec.settings;
    settings.train.micro_batch_size = choice.micro_size;
    settings.train.recompute = choice.recompute;
    settings.fsdp.sharding_strategy = choice.strategy;
    settings.fsdp.cpu_offload = choice.offload;
    parallel::Layout layout = job_.runtime.layout;
    if (choice.strategy == Strategy::FullShard) layout.shards = layout.fsdp_ranks();
    int64_t most = 0;
    for (int& stage : stages_) {
      most = std::max(most, simulate_stage(job_, settings, layout, stage).reserved_bytes());
      if (most <= limit_bytes_) continue;
      std::swap(stage, stages_.front());  // it is the likeliest to fail the next trial too
      break;
    }
    return most;
  }

  /// Changes one thing, if the job then still fits.
  template <class Value>
  bool relax(Value Choice::*what, Value value) {
    Choice choice = best_;
    choice.*what = value;
    if (choice == best_) return true;
    const int64_t bytes = measure(choice);
    if (bytes > limit_bytes_) return false;
    best_ = choice;
    fit_.reserved_bytes = bytes;
    return true;
  }

  /// Among the sizes that cut a rank's samples with the least padding, and the one it had.
  void widen_micro_batch() {
    const int64_t share =
        ceil_div(job_.spec.settings.train.global_batch_size, job_.runtime.layout.data_ranks());
    std::vector<int64_t> sizes;
    for (int64_t size = 2; size <= given_.micro_size; ++size) {
      if (size == given_.micro_size || ceil_div(share, ceil_div(share, size)) == size)
        sizes.push_back(size);
    }
    for (size_t low = 0, high = sizes.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      if (relax(&Choice::micro_size, sizes[middle])) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
  }

  void list_overrides() {
    std::vector<std::string>& words = fit_.overrides;
    if (best_.micro_size != given_.micro_size)
      words.push_back(fmt::format("train.micro_batch_size={}", best_.micro_size));
    if (best_.recompute != given_.recompute) {
      words.emplace_back(best_.recompute == Recompute::Full ? "train.recompute=full"
                                                            : "train.recompute=selective");
    }
    if (best_.strategy != given_.strategy) words.emplace_back("fsdp.sharding_strategy=full_shard");
    if (best_.offload != given_.offload) words.emplace_back("fsdp.cpu_offload=true");
  }

  void list_other_means() {
    std::vector<std::string>& means = fit_.other_means;
    const std::unique_ptr<nn::Model> model = job_.spec.recipe->build();
    if (job_.runtime.layout.tensor < parallel::max_tensor_ranks(*model))
      means.emplace_back("raise parallel.tensor");
    if (job_.runtime.layout.stages < parallel::max_stages(*model))
      means.emplace_back("raise parallel.pipeline");
    if (job_.spec.settings.optim.precision == optim::Precision::Fp32 &&
        job_.spec.settings.optim.name == optim::Algorithm::AdamW)
      means.emplace_back("set optim.precision=bf16");
    else if (job_.spec.settings.optim.grad_precision == optim::Precision::Fp32 &&
             job_.runtime.device.info().target.kind == kernels::DeviceKind::Cuda)
      means.emplace_back("set optim.grad_precision=bf16");
  }

  const Subject& job_;
  int64_t limit_bytes_;
  Choice given_, best_{};
  std::vector<int> stages_;
  Fit fit_;
};

}  // namespace

std::string Fit::advice() const {
  if (found) {
    return fmt::format("These overrides fit at the least cost, in {}:\n  {}",
                       format_bytes(reserved_bytes), fmt::join(overrides, " "));
  }
  const std::string even = fmt::format(": even with {}, a rank needs {}", fmt::join(overrides, " "),
                                       format_bytes(reserved_bytes));
  return fmt::format(
      "No micro-batch, recomputation, sharding or offload fits{}.\nAdd ranks, {}{}or lower "
      "data.seq_len.",
      overrides.empty() ? "" : even, fmt::join(other_means, ", "), other_means.empty() ? "" : ", ");
}

Fit search_settings(const Subject& job, int64_t limit_bytes) {
  return Search(job, limit_bytes).run();
}

}  // namespace trainer::planner
