#include "framework/engine/step.h"

#include "framework/data/sampler.h"
#include "framework/engine/devices.h"

namespace trainer::engine {
namespace {

/// Readies the weights for passes over samples of `seq_len`, until Fsdp::release_weights.
ops::Context begin_passes(Job& job, int64_t seq_len) {
  if (job.scaling) job.scaling->measure_weights(job.mesh.shards());
  return {.device = job.device,
          .dtype = compute_dtype(job.settings, job.device),
          .seq_len = seq_len,
          .seed = static_cast<uint64_t>(job.settings.seed),
          .step = job.cursor.step + 1};
}

RankBatch read_batch(Job& job, const data::Dataset& dataset, const Batching& batching,
                     const std::function<int64_t(int64_t)>& sample_at) {
  std::optional<RankBatch> batch;
  job.world.agree(
      [&] { batch.emplace(dataset, batching, job.mesh.layout(), job.device, sample_at); });
  return std::move(*batch);
}

}  // namespace

Batching batching_of(const Job& job, const data::Dataset& dataset) {
  return Batching::choose(job.settings.train, job.mesh.layout().ranks, dataset.seq_len());
}

StepResult train_step(Job& job, double lr) {
  Device& device = job.device;
  const data::Dataset& dataset = *job.data.train;
  const Batching batching = batching_of(job, dataset);
  const data::Sampler order{dataset.size(), job.settings.data.shuffle,
                            static_cast<uint64_t>(job.settings.seed)};
  const RankBatch batch = read_batch(
      job, dataset, batching, [&](int64_t place) { return order.at(job.cursor.samples + place); });
  int64_t terms = batch.weight();
  job.world.sum({&terms, 1});
  terms = std::max<int64_t>(terms, 1);

  ops::Context context = begin_passes(job, dataset.seq_len());
  const Tensor totals = device.zeros(DType::F64, {2});  // the loss, and the gradient's squares
  context.loss_sum = totals.rows(0, 1);
  context.loss_scale = static_cast<float>(1.0 / static_cast<double>(terms));
  // A plan needs no more: every later micro-batch takes the same memory as the second.
  const int64_t passes = device.info().has_memory ? batching.micro_batches
                                                  : std::min<int64_t>(batching.micro_batches, 2);
  for (int64_t index = 0; index < passes; ++index) {
    context.first_sample = batch.first_sample(index);
    job.fsdp->accumulate(context, batch.micro_batch(index), index + 1 == passes);
  }
  job.fsdp->release_weights();

  job.optimizer->add_grad_squares(totals.rows(1, 1));
  device.all_reduce(job.mesh.everyone(), totals, kernels::Reduction::Sum);
  job.optimizer->update(context.step, lr, totals.rows(1, 1));
  if (job.scaling) job.scaling->update(job.mesh.everyone());
  std::array<double, 2> sums{};
  device.read(sums.data(), totals);
  job.cursor = {context.step, job.cursor.samples + batching.global_size};
  return {sums[0] / static_cast<double>(terms), std::sqrt(sums[1])};
}

Evaluation evaluate(Job& job) {
  const data::Dataset& dataset = *job.data.validation;
  const int64_t micro_size = batching_of(job, dataset).micro_size;
  const Batching batching{micro_size * job.mesh.layout().ranks, micro_size, 1};
  ops::Context context = begin_passes(job, dataset.seq_len());
  context.loss_sum = job.device.zeros(DType::F64, {1});
  int64_t terms = 0;
  for (int64_t first = 0; first < dataset.size(); first += batching.global_size) {
    const RankBatch batch = read_batch(job, dataset, batching, [&](int64_t place) {
      return first + place < dataset.size() ? first + place : -1;
    });
    job.fsdp->infer(context, batch.micro_batch(0));
    job.device.synchronize();
    terms += batch.weight();
  }
  job.fsdp->release_weights();
  job.world.sum({&terms, 1});
  job.device.all_reduce(job.mesh.everyone(), context.loss_sum, kernels::Reduction::Sum);
  double sum = 0;
  job.device.read(&sum, context.loss_sum);
  return {sum / static_cast<double>(terms), terms};
}

void generate(Job& job) {
  ops::Context context = begin_passes(job, 1);
  const auto predict = [&](const nn::Batch& batch, int64_t seq_len) {
    context.seq_len = seq_len;
    const Tensor output = job.fsdp->infer(context, batch).value;
    const Tensor wide = job.device.empty(DType::F32, output.shape());
    job.device.launch(kernels::Convert{output.matrix(), wide.matrix()});
    std::vector<float> values(wide.count());
    job.device.read(values.data(), wide);
    job.world.broadcast(std::as_writable_bytes(std::span(values)));  // machines may round apart
    return values;
  };
  job.recipe->generate({job.settings.generate, context.seed, job.device, predict,
                        [&](std::string_view text) { job.console.result(text); }});
  job.fsdp->release_weights();
}

}  // namespace trainer::engine
