#include "framework/engine/step.h"

#include <numeric>

#include "framework/engine/devices.h"
#include "framework/ops/load_balancing.h"
#include "framework/parallel/schedule.h"

namespace trainer::engine {
namespace {

kernels::Collective* unless_alone(kernels::Collective& group) {
  return group.size() > 1 ? &group : nullptr;
}

/// Of the picks that each expert of each layer gets.
Shape load_shape(const ShardedModel& model) {
  const auto& layers = model.moe_layers;
  return {std::ssize(layers), layers.empty() ? 0 : layers.front()->spec().experts};
}

/// The busiest and the idlest expert of any layer, as multiples of an even share.
void add_load_scores(std::span<const double> picks, std::vector<Score>& scores) {
  if (picks.empty()) return;
  const double even = std::reduce(picks.begin(), picks.end()) / static_cast<double>(picks.size());
  const auto [least, most] = std::ranges::minmax(picks);
  scores.push_back({"expert_load_max", most / even});
  scores.push_back({"expert_load_min", least / even});
}

}  // namespace

Batching batching_of(const Resolved& spec, const parallel::Layout& layout) {
  return Batching::choose(spec.settings.train, layout, *spec.data.train);
}

ops::Context begin_passes(const Runtime& runtime, const Settings& settings, ShardedModel& model,
                          int64_t seq_len) {
  for (const auto& transform : model.transforms) transform->before_passes(runtime.mesh->everyone());
  ops::Routers routers;
  if (!model.moe_layers.empty())
    routers = {model.moe_layers.front()->spec().experts, model.moe_layers.front()->spec().top_k};
  return {.device = runtime.device,
          .dtype = compute_dtype(settings, runtime.device),
          .seq_len = seq_len,
          .ranks = {unless_alone(runtime.mesh->tensor())},
          .context_group = unless_alone(runtime.mesh->context()),
          .expert_group = unless_alone(runtime.mesh->experts()),
          .routers = routers,
          .seed = static_cast<uint64_t>(settings.seed),
          .objective = model.objective.get(),
          .loss_terms = model.loss_terms};
}

std::vector<Score> mean_loss_terms(const ShardedModel& model, const double* sums,
                                   const BatchTotals& totals) {
  const size_t of_objective = model.objective ? model.objective->terms().size() : 0;
  std::vector<Score> terms;
  terms.reserve(model.loss_terms.size());
  for (const std::string& name : model.loss_terms) {
    int64_t count = terms.size() < of_objective ? totals.weight : totals.targets;
    if (!model.moe_layers.empty() && name == ops::kAuxLoss) count = totals.samples;
    terms.push_back({name, *++sums / static_cast<double>(std::max<int64_t>(count, 1))});
  }
  return terms;
}

Stepper::Stepper(const Runtime& runtime, const Resolved& spec, ShardedModel& model,
                 const Cursor& start)
    : runtime_(runtime),
      spec_(spec),
      model_(model),
      cursor_(start),
      batching_(batching_of(spec, runtime.layout)),
      batches_{RankBatch(*spec.data.train, batching_, runtime.layout, runtime.device),
               RankBatch(*spec.data.train, batching_, runtime.layout, runtime.device)},
      host_totals_(runtime.device.host(
          DType::F64, {2 + std::ssize(model.loss_terms) + count_of(load_shape(model))})) {
  model.optimizer->allocate();
  read_ahead(start.samples);
  take_next_batch();
}

void Stepper::read_ahead(int64_t samples_before) {
  batches_[1 - next_].start([&spec = spec_, samples_before](int64_t place) {
    return spec.data.train->draw(samples_before + place, spec.settings.data.shuffle,
                                 static_cast<uint64_t>(spec.settings.seed));
  });
}

void Stepper::take_next_batch() {
  next_ = 1 - next_;
  try {
    batches_[next_].finish(runtime_.world, Stream::Transfer);
  } catch (const comm::Unanimous&) {
    bad_data_ = std::current_exception();
  }
  runtime_.device.order(Stream::Compute, Stream::Transfer);
}

void Stepper::check_next_batch() const {
  if (bad_data_) std::rethrow_exception(bad_data_);
}

StepResult Stepper::step(double lr, const std::function<void()>& before_pass, int64_t max_passes) {
  check_next_batch();
  read_ahead(cursor_.samples + batching_.global_size);
  Device& device = runtime_.device;
  const RankBatch& batch = batches_[next_];
  const int64_t terms = std::max<int64_t>(batch.totals().weight, 1);
  device.flops() = {};

  ops::Context context =
      begin_passes(runtime_, spec_.settings, model_, spec_.data.train->seq_len());
  context.step = cursor_.step + 1;
  context.samples = batching_.micro_size;
  context.attention = model_.attention;
  context.ranks.sequence_parallel = is_sequence_parallel(spec_.settings, runtime_.layout);
  const Tensor totals = device.zeros(DType::F64, host_totals_.shape());
  context.loss_sum = totals.rows(0, 1 + std::ssize(model_.loss_terms));
  const Tensor load = context.routers.load =
      totals.view(context.loss_sum.count(), load_shape(model_));
  if (!model_.moe_layers.empty()) {
    context.routers.balance_scale =
        static_cast<float>(model_.moe_layers.front()->spec().aux_loss_weight /
                           static_cast<double>(std::max<int64_t>(batch.totals().samples, 1)));
  }
  const Tensor grad_squares = totals.rows(totals.count() - 1, 1);
  context.loss_scale = static_cast<float>(1.0 / static_cast<double>(terms));
  context.target_scale = 1.0F / static_cast<float>(std::max<int64_t>(batch.totals().targets, 1));
  const int64_t passes = std::min(batch.micro_batches(), max_passes);
  {
    const Device::Charge charge(device, Use::Activations);
    parallel::accumulate(*model_.fsdp, context, passes, [&](int64_t index) {
      before_pass();
      return batch.micro_batch(index);
    });
  }
  model_.fsdp->release_weights();

  model_.optimizer->add_grad_squares(grad_squares);
  device.all_reduce(runtime_.mesh->everyone(), totals, kernels::Reduction::Sum);
  for (const auto& transform : model_.transforms)
    transform->before_update(runtime_.mesh->everyone());
  model_.optimizer->update(context.step, lr, grad_squares);
  cursor_ = {context.step, cursor_.samples + batching_.global_size};
  take_next_batch();
  device.copy(host_totals_, totals);
  device.synchronize();
  if (!device.info().has_memory) return {.flops = device.flops()};
  const auto* sums = host_totals_.data<double>();
  std::vector<Score> scores = mean_loss_terms(model_, sums, batch.totals());
  add_load_scores(std::span(sums + context.loss_sum.count(), load.count()), scores);
  return {sums[0] / static_cast<double>(terms), std::sqrt(sums[totals.count() - 1]),
          std::move(scores), batch.totals(), device.flops()};
}

}  // namespace trainer::engine
