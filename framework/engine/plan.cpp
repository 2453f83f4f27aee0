#include "framework/checkpoint/writer.h"
#include "framework/engine/modes.h"
#include "framework/engine/state.h"
#include "framework/engine/step.h"
#include "framework/engine/summary.h"

namespace trainer::engine {
namespace {

/// A line for each run of shards that own equally many parameters.
std::string shares(const Job& job) {
  parallel::Layout layout = job.layout;
  const auto share_of = [&](int shard) {
    int64_t count = 0;
    for (const nn::Parameter* parameter : job.model->parameters()) {
      const Shape& shape = parameter->shape();
      if (parameter->shard.rows == 0) continue;
      count += count_of(with_rows(
          shape, parallel::shard_of(shape[0], {shard, layout.shards, layout.shards}).rows));
    }
    return count;
  };
  std::string table = fmt::format("{:<12}{:>20}{:>16}{:>32}\n", "rank", "parameters", "weights",
                                  "with gradients and moments");
  for (int first = 0, last = 0; first < layout.shards; first = last + 1) {
    const int64_t share = share_of(first);
    // Shares never grow with the rank, so the end of a run can be searched for.
    last = first;
    for (int stride = layout.shards; stride > 0; stride /= 2) {
      while (last + stride < layout.shards && share_of(last + stride) == share) last += stride;
    }
    const int64_t bytes = share * size_of(DType::F32);
    table += fmt::format("{:<12}{:>20}{:>16}{:>32}\n",
                         first == last ? std::to_string(first) : fmt::format("{}-{}", first, last),
                         with_commas(share), format_bytes(bytes), format_bytes(4 * bytes));
  }
  if (layout.replicas() > 1)
    table += fmt::format("and the same in each of {} replicas\n", layout.replicas());
  return table;
}

std::string peaks(const Job& job) {
  std::string table = fmt::format("{:<12}{:>20}{:>16}\n", "rank 0", "device peak", "host peak");
  for (const Phase& phase : job.phases) {
    table += fmt::format("{:<12}{:>20}{:>16}\n", phase.name, format_bytes(phase.device_peak_bytes),
                         format_bytes(phase.host_peak_bytes));
  }
  return table;
}

}  // namespace

ExitCode plan(Job& job) {
  in_phase(job, "train", [&] {
    if (!job.optimizer) return;
    Stepper stepper(job);
    stepper.step(job.settings.optim.lr);
    if (job.settings.checkpoint.enabled) {
      checkpoint::Writer({.async = job.settings.checkpoint.async}, job.device, job.world)
          .save(1, collect_state(job));
    }
    job.cursor = {};
  });
  job.console.result(fmt::format(
      "{} parameters\n\n{}\n{}\nPeaks count live tensors. They leave out the allocator's gaps, and "
      "the memory of CUDA, NCCL and MPI.\n",
      with_commas(count_parameters(job)), shares(job), peaks(job)));
  job.folder.create();
  write_summary(job, "plan.json");
  job.console.info("wrote {}", (job.folder.path() / "plan.json").string());
  return kDone;
}

}  // namespace trainer::engine
