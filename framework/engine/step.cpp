#include "framework/engine/step.h"

#include "framework/data/sampler.h"
#include "framework/engine/devices.h"
#include "framework/engine/stop_request.h"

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

RankBatch training_batch(Job& job, const Batching& batching) {
  return {*job.data.train, batching, job.mesh.layout(), job.device};
}

}  // namespace

Batching batching_of(const Job& job, const data::Dataset& dataset) {
  return Batching::choose(job.settings.train, job.mesh.layout().ranks, dataset.seq_len());
}

Stepper::Stepper(Job& job)
    : job_(job),
      batching_(batching_of(job, *job.data.train)),
      batches_{training_batch(job, batching_), training_batch(job, batching_)} {
  job.optimizer->allocate();
  read_ahead(job.cursor.samples);
  job.device.synchronize();
}

void Stepper::read_ahead(int64_t samples_before) {
  const data::Sampler order{job_.data.train->size(), job_.settings.data.shuffle,
                            static_cast<uint64_t>(job_.settings.seed)};
  next_ = 1 - next_;
  try {
    batches_[next_].fill([&](int64_t place) { return order.at(samples_before + place); },
                         job_.world, Stream::Transfer);
  } catch (const InputError&) {
    bad_data_ = std::current_exception();
  }
  job_.device.order(Stream::Compute, Stream::Transfer);
}

StepResult Stepper::step(double lr) {
  if (bad_data_) std::rethrow_exception(bad_data_);
  Device& device = job_.device;
  const RankBatch& batch = batches_[next_];
  const int64_t terms = std::max<int64_t>(batch.weight(), 1);
  device.flops() = {};

  ops::Context context = begin_passes(job_, job_.data.train->seq_len());
  const Tensor totals = device.zeros(DType::F64, {2});  // the loss, and the gradient's squares
  context.loss_sum = totals.rows(0, 1);
  context.loss_scale = static_cast<float>(1.0 / static_cast<double>(terms));
  // A plan needs no more: every later micro-batch takes the same memory as the second.
  const int64_t passes = device.info().has_memory ? batching_.micro_batches
                                                  : std::min<int64_t>(batching_.micro_batches, 2);
  for (int64_t index = 0; index < passes; ++index) {
    context.first_sample = batch.first_sample(index);
    job_.fsdp->accumulate(context, batch.micro_batch(index), index + 1 == passes);
  }
  job_.fsdp->release_weights();

  job_.optimizer->add_grad_squares(totals.rows(1, 1));
  device.all_reduce(job_.mesh.everyone(), totals, kernels::Reduction::Sum);
  job_.optimizer->update(context.step, lr, totals.rows(1, 1));
  if (job_.scaling) job_.scaling->update(job_.mesh.everyone());
  job_.cursor = {context.step, job_.cursor.samples + batching_.global_size};
  read_ahead(job_.cursor.samples);
  std::array<double, 2> sums{};
  device.read(sums.data(), totals);
  return {sums[0] / static_cast<double>(terms), std::sqrt(sums[1]), device.flops()};
}

std::optional<Evaluation> evaluate(Job& job) {
  const data::Dataset& dataset = *job.data.validation;
  const int64_t micro_size = batching_of(job, dataset).micro_size;
  const Batching batching{micro_size * job.mesh.layout().ranks, micro_size, 1};
  ops::Context context = begin_passes(job, dataset.seq_len());
  context.loss_sum = job.device.zeros(DType::F64, {1});
  RankBatch batch(dataset, batching, job.mesh.layout(), job.device);
  int64_t terms = 0;
  for (int64_t first = 0; first < dataset.size(); first += batching.global_size) {
    if (stop_agreed(job.world)) {
      job.fsdp->release_weights();
      return std::nullopt;
    }
    batch.fill([&](int64_t place) { return first + place < dataset.size() ? first + place : -1; },
               job.world, Stream::Compute);
    job.fsdp->infer(context, batch.micro_batch(0));
    job.device.synchronize();
    terms += batch.weight();
  }
  job.fsdp->release_weights();
  job.device.all_reduce(job.mesh.everyone(), context.loss_sum, kernels::Reduction::Sum);
  double sum = 0;
  job.device.read(&sum, context.loss_sum);
  return Evaluation{sum / static_cast<double>(terms), terms};
}

void generate(Job& job) {
  ops::Context context = begin_passes(job, 1);
  int64_t room = job.data.train->seq_len();
  const auto predict = [&](const nn::Batch& batch, int64_t seq_len) {
    if (seq_len > room) {
      room = 2 * seq_len;
      job.model->walk([&](nn::Module& module) { module.make_buffers(job.device, room); });
    }
    context.seq_len = seq_len;
    const Tensor output = job.fsdp->infer(context, batch).value;
    const Tensor wide = job.device.empty(DType::F32, output.shape());
    job.device.launch(kernels::Convert{output.matrix(), wide.matrix()});
    std::vector<float> values(wide.count());
    job.device.read(values.data(), wide);
    job.world.broadcast(std::as_writable_bytes(std::span(values)));  // machines may round apart
    return values;
  };
  job.recipe->generate({job.settings.generate, context.seed, job.device,
                        !job.pretrained_config.empty(), predict,
                        [&](std::string_view text) { job.console.result(text); }});
  job.fsdp->release_weights();
}

}  // namespace trainer::engine
