#include "framework/optim/adamw.h"

#include <cmath>
#include <map>
#include <utility>

namespace trainer::optim {
namespace {

/// Fills in where `segment` lies in its named tensor, and in arrays with rows `stride` apart.
/// Returns its first element in those.
int64_t locate(const nn::Parameter::Segment& segment, const Shape& whole, int64_t stride,
               kernels::RoundedAdamWTensor& box) {
  box.rows = segment.box.extent[0];
  box.cols = segment.box.count() / box.rows;
  box.stride = stride;
  box.place_stride = count_of(whole) / whole[0];
  box.first_place = 0;
  for (size_t axis = 0; axis < whole.size(); ++axis)
    box.first_place = box.first_place * whole[axis] + segment.box.offset[axis];
  if (box.cols == box.stride && box.cols == box.place_stride)
    box.cols *= std::exchange(box.rows, 1);  // one long row serves the kernels better
  return segment.first_row * stride + segment.first_column.value_or(0);
}

}  // namespace

void add_grad_squares(Device& device, std::span<nn::Parameter* const> parameters,
                      const Tensor& sum) {
  std::vector<kernels::FloatArray> arrays;
  for (nn::Parameter* parameter : parameters) {
    const Tensor& grad = parameter->grad(device);
    if (parameter->shard.replica == 0) arrays.push_back({grad.data(), grad.count(), grad.dtype()});
  }
  device.launch(kernels::SumSquares{arrays, sum.data<double>()});
}

AdamW::AdamW(const Options& options, double max_grad_norm, std::vector<nn::Parameter*> parameters,
             Device& device, uint64_t seed)
    : options_(options),
      max_grad_norm_(max_grad_norm),
      parameters_(std::move(parameters)),
      device_(device),
      seed_(seed),
      moments_(parameters_.size()),
      has_history_(parameters_.size(), true) {
  for (const nn::Parameter* parameter : parameters_) {
    std::vector<Rates>& rates = rates_.emplace_back();
    for (const nn::NamedTensor& part : parameter->parts())
      rates.push_back(options_.rates_of(part.name, part.shape.size()));
  }
}

AdamW::Run AdamW::Run::rows(int64_t first, int64_t count) const {
  Run some{parameter, first_row + first, state, rates};
  for (Tensor& tensor : some.state) tensor = tensor.rows(first, count);
  return some;
}

const Tensor& AdamW::moment(size_t parameter, size_t which) {
  Tensor& tensor = moments_[parameter][which];
  if (tensor) return tensor;
  tensor = parameters_[parameter]->like_master(device_, Use::OptimizerState);
  device_.zero(tensor);
  return tensor;
}

void AdamW::allocate() {
  is_allocated_ = true;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i]->grad(device_);
    has_history_[i] = static_cast<bool>(moments_[i][0]);
    moment(i, 0);
    moment(i, 1);
    parameters_[i]->keep_quantized(device_);
  }
}

void AdamW::add_grad_squares(const Tensor& sum) {
  optim::add_grad_squares(device_, parameters_, sum);
}

/// The shard, cut where its fused tensors differ in their rates.
std::vector<AdamW::Run> AdamW::runs_of(size_t parameter) {
  nn::Parameter& own = *parameters_[parameter];
  std::vector<Run> runs;
  for (const nn::Parameter::Segment& segment : own.segments_in(0, own.shard.rows)) {
    const Rates& rates = rates_[parameter][segment.part];
    if (segment.box.count() == 0 || (!runs.empty() && runs.back().rates == rates)) continue;
    if (!runs.empty()) runs.back() = runs.back().rows(0, segment.first_row - runs.back().first_row);
    const Run shard{
        &own, 0, {own.master(device_), moment(parameter, 0), moment(parameter, 1)}, rates};
    runs.push_back(shard.rows(segment.first_row, own.shard.rows - segment.first_row));
  }
  return runs;
}

// Moments that start in the middle of a run take their first gradient as that of all steps so far.
// Bias correction, which goes by the run's step, is then right for them too.
AdamWStep AdamW::constants(int64_t step, double lr, bool has_history) const {
  const auto [beta1, beta2] = options_.betas;
  const int64_t steps_covered = has_history ? 1 : step;
  const auto f32 = [](double value) { return static_cast<float>(value); };
  return {.lr = f32(lr),
          .beta1 = f32(beta1),
          .beta2 = f32(beta2),
          .one_minus_beta1 = f32(1 - std::pow(beta1, steps_covered)),
          .one_minus_beta2 = f32(1 - std::pow(beta2, steps_covered)),
          .eps = f32(options_.eps),
          .step_size = f32(lr / (1 - std::pow(beta1, step))),
          .variance_unbias = f32(1 / std::sqrt(1 - std::pow(beta2, step))),
          .max_grad_norm = f32(max_grad_norm_)};
}

void AdamW::update(int64_t step, double lr, const Tensor& grad_sum_squares) {
  // A launch has one set of constants: by the scale of the learning rate, and by the history.
  std::map<std::pair<double, bool>, std::vector<Run>> on_device, on_host;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    auto& launches = parameters_[i]->storage_policy().on_host ? on_host : on_device;
    for (const Run& run : runs_of(i))
      launches[{run.rates.lr_scale, has_history_[i]}].push_back(run);
    has_history_[i] = true;
  }
  const auto stepping = [&](const std::pair<double, bool>& kind) -> Stepping {
    const kernels::AdamW call{.step = constants(step, lr * kind.first, kind.second),
                              .grad_sum_squares = grad_sum_squares.data<double>()};
    return [this, step, call](std::span<const Run> runs) { launch(runs, step, call); };
  };
  for (const auto& [kind, runs] : on_device) stepping(kind)(runs);
  for (const auto& [kind, runs] : on_host) through_device(runs, stepping(kind));
}

void AdamW::launch(std::span<const Run> runs, int64_t step, kernels::AdamW call) {
  std::vector<kernels::AdamWTensor> exact;
  std::vector<kernels::RoundedAdamWTensor> rounded;
  for (const Run& run : runs) {
    const auto& [master, mean, variance] = run.state;
    const int64_t rows = master.shape()[0];
    const Tensor grad = run.parameter->grad(device_).rows(run.first_row, rows);
    const auto decay = static_cast<float>(run.rates.weight_decay);
    const kernels::WeightCast cast =
        run.parameter->cast_in_update().from(run.first_row * (master.count() / rows));
    if (cast.out) call.casts = true;
    if (master.dtype() == DType::F32) {
      exact.push_back({master.data<float>(), grad.data(), mean.data<float>(),
                       variance.data<float>(), master.count(), decay, grad.dtype(), cast});
      continue;
    }
    for (const nn::Parameter::Segment& segment : run.parameter->segments_in(run.first_row, rows)) {
      if (segment.box.count() == 0) continue;
      const nn::NamedTensor& part = run.parameter->parts()[segment.part];
      kernels::RoundedAdamWTensor box{.key = random_key(seed_, "rounding/" + part.name),
                                      .step = static_cast<uint32_t>(step),
                                      .weight_decay = decay,
                                      .grad_dtype = grad.dtype()};
      const int64_t first = locate(segment, part.shape, master.count() / rows, box);
      box.weight = master.data<Bf16>() + first;
      box.grad = grad.data() + first * size_of(grad.dtype());
      box.exp_avg = mean.data<Bf16>() + first;
      box.exp_avg_sq = variance.data<Bf16>() + first;
      box.cast = cast.from(first);
      rounded.push_back(box);
    }
  }
  call.tensors = exact;
  call.rounded = rounded;
  device_.launch(call);
}

// Two runs are on the device at a time. While the kernel steps one, the transfer stream takes the
// one before it home and brings the next.
void AdamW::through_device(const std::vector<Run>& shards, const Stepping& step) {
  std::vector<Run> homes;
  for (const Run& shard : shards) {
    const int64_t rows = shard.state[0].shape()[0];
    const int64_t height = round_up(ceil_div(kRunElements, shard.state[0].count() / rows), 16);
    for (int64_t first = 0; first < rows; first += height)
      homes.push_back(shard.rows(first, std::min(height, rows - first)));
  }
  // For each type of master there is: room for the largest run, three times for each of two turns.
  std::map<DType, int64_t> largest;
  for (const Run& home : homes) {
    int64_t& count = largest[home.state[0].dtype()];
    count = std::max(count, round_up(home.state[0].count(), kernels::kAlignment));
  }
  std::map<DType, Tensor> rooms;
  for (const auto& [dtype, count] : largest)
    rooms[dtype] = device_.empty(dtype, {2 * 3, count}, Use::Staging);

  const auto bring = [&](size_t index) {
    Run visit = homes[index];
    for (size_t i = 0; i < visit.state.size(); ++i) {
      const Tensor& home = homes[index].state[i];
      const auto slot = static_cast<int64_t>(index % 2 * 3 + i);
      visit.state[i] = rooms[home.dtype()].rows(slot, 1).view(0, home.shape());
      device_.copy(visit.state[i], home, Stream::Transfer);
    }
    return visit;
  };
  device_.order(Stream::Transfer, Stream::Compute);  // kernels may still be using the rooms' memory
  Run next = bring(0);
  device_.order(Stream::Compute, Stream::Transfer);
  for (size_t index = 0; index < homes.size(); ++index) {
    const Run visit = next;
    step({&visit, 1});
    const auto stepped = device_.backend().record(Stream::Compute);
    if (index + 1 < homes.size()) next = bring(index + 1);
    device_.order(Stream::Compute, Stream::Transfer);
    device_.backend().wait(Stream::Transfer, *stepped);
    for (size_t i = 0; i < visit.state.size(); ++i)
      device_.copy(homes[index].state[i], visit.state[i], Stream::Transfer);
  }
  device_.order(Stream::Compute, Stream::Transfer);
}

void AdamW::publish(std::vector<Piece>& pieces) {
  if (!is_allocated_) is_resumed_ = true;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    // A branch saves before its first step, and the zeros of new moments would pass for a history.
    if (is_resumed_ && !has_history_[i]) continue;
    parameters_[i]->publish(
        "optim/exp_avg/", [this, i] { return moment(i, 0); }, pieces);
    parameters_[i]->publish(
        "optim/exp_avg_sq/", [this, i] { return moment(i, 1); }, pieces);
  }
}

}  // namespace trainer::optim
