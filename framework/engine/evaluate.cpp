#include "framework/engine/evaluate.h"

#include "framework/comm/stop_request.h"
#include "framework/data/subset.h"
#include "framework/engine/step.h"
#include "framework/parallel/schedule.h"

namespace trainer::engine {

namespace {

Batching batching_for(const Runtime& runtime, const Resolved& spec, const data::Dataset& dataset) {
  const parallel::Layout& layout = runtime.layout;
  // A plan has not opened the validation data, so the training data decides a packed size.
  const bool as_in_training = dataset.is_packed() && spec.use != DataUse::Evaluate;
  const int64_t size =
      Batching::choose(spec.settings.train, layout, as_in_training ? *spec.data.train : dataset)
          .micro_size;
  // Between two meetings of all ranks. Packed samples fill fewer than they might.
  const int64_t count = std::max(layout.stages, dataset.is_packed() ? 8 : 1);
  return {size * count * layout.data_ranks(), size, count};
}

/// Forward passes over all of `dataset`. Empty if `must_stop` interrupted them.
std::optional<telemetry::Evaluation> run_forward(const Runtime& runtime, const Resolved& spec,
                                                 ShardedModel& model, const data::Dataset& dataset,
                                                 Scorer& scorer,
                                                 const std::function<bool()>& must_stop) {
  const Batching batching = batching_for(runtime, spec, dataset);
  ops::Context context = begin_passes(runtime, spec.settings, model, dataset.seq_len());
  context.samples = batching.micro_size;
  context.loss_sum = runtime.device.zeros(DType::F64, {1 + std::ssize(model.loss_terms)});
  RankBatch batch(dataset, batching, runtime.layout, runtime.device);
  BatchTotals totals;
  for (int64_t first = 0; first < dataset.size(); first += batching.global_size) {
    if (must_stop()) return std::nullopt;
    batch.fill([&](int64_t place) { return first + place < dataset.size() ? first + place : -1; },
               runtime.world, Stream::Compute);
    for (int64_t index = 0; index < batch.micro_batches(); ++index) {
      const parallel::MicroBatch micro = batch.micro_batch(index);
      context.packing = micro.packing;
      context.bounds = micro.bounds;
      const Tensor output = parallel::infer(*model.fsdp, context, micro.tensors).value;
      const int64_t sample = first + micro.first_sample;
      if (!output || runtime.layout.tensor_rank() > 0 || sample >= dataset.size()) continue;
      scorer.add(sample, std::min(batching.micro_size, dataset.size() - sample),
                 read_floats(runtime.device, output));
    }
    model.fsdp->release_weights();  // so that each batch lands in memory as the planned one did
    runtime.device.synchronize();
    totals.weight += batch.totals().weight;
    totals.targets += batch.totals().targets;
    totals.samples += batch.totals().samples;
  }
  runtime.device.all_reduce(runtime.mesh->everyone(), context.loss_sum, kernels::Reduction::Sum);
  std::vector<double> sums(context.loss_sum.count());
  runtime.device.read(sums.data(), context.loss_sum);
  return telemetry::Evaluation{sums[0] / static_cast<double>(totals.weight),
                               dataset.is_packed() ? totals.targets : totals.weight,
                               mean_loss_terms(model, sums.data(), totals)};
}

data::Subset lacking_reference(const std::shared_ptr<const data::Dataset>& split,
                               const ops::Reference& reference) {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < split->size(); ++index) {
    if (!reference.find(split->key(index))) indices.push_back(index);
  }
  return {split, std::move(indices)};
}

}  // namespace

std::vector<float> read_floats(Device& device, const Tensor& tensor) {
  const Tensor wide = device.empty(DType::F32, tensor.shape());
  device.launch(kernels::Convert{tensor.matrix(), wide.matrix()});
  std::vector<float> values(wide.count());
  device.read(values.data(), wide);
  return values;
}

std::optional<telemetry::Evaluation> evaluate(const Runtime& runtime, const Resolved& spec,
                                              ShardedModel& model) {
  // A plan has no outputs to score, and may not have opened the samples.
  const std::unique_ptr<Scorer> scorer =
      runtime.is_simulated() ? std::make_unique<Scorer>() : spec.task().scorer();
  std::optional<telemetry::Evaluation> result =
      run_forward(runtime, spec, model, *spec.data.validation, *scorer,
                  [&] { return comm::stop_agreed(runtime.world); });
  if (!result) return result;
  if (!scorer->counts().empty()) runtime.world.sum(scorer->counts());
  const std::vector<Score> scores = scorer->scores(result->loss);
  result->scores.insert(result->scores.begin(), scores.begin(), scores.end());
  return result;
}

bool complete_reference(const Runtime& runtime, const Resolved& spec, ShardedModel& model,
                        int64_t step, const std::function<bool()>& must_stop) {
  ops::Reference* reference = model.reference();
  if (!reference) return true;
  for (const auto& split :
       {spec.use == DataUse::Train ? spec.data.train : nullptr, spec.data.validation}) {
    if (!split) continue;
    std::optional<data::Subset> lacking;
    runtime.world.agree([&] {
      lacking = lacking_reference(split, *reference);
      if (step == 0 || lacking->size() == 0) return;
      reject(
          "train.objective needs the reference model's log-probabilities, which a run computes "
          "before its first step, and {} samples of {} are new to this run; use the run's own data"
          "{}",
          lacking->size(), split == spec.data.train ? "data.path" : "the validation data",
          spec.use == DataUse::Train
              ? ", or start a new run with model.pretrained set to its folder"
              : ", which is what data.val_path named when it began");
    });
    if (!lacking || lacking->size() == 0) continue;
    runtime.console.info("computing the reference log-probabilities of {} samples",
                         lacking->size());
    Scorer none;
    const bool done = run_forward(runtime, spec, model, *lacking, none, must_stop).has_value();
    std::string recorded;
    for (const std::string& part : runtime.world.gather(reference->take_recorded()))
      recorded += part;
    runtime.world.broadcast(recorded);
    reference->add(recorded);
    if (!done) return false;
  }
  return true;
}

}  // namespace trainer::engine
