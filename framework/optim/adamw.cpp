#include "framework/optim/adamw.h"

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

AdamW::AdamW(const Options& options, double max_grad_norm, std::vector<nn::Parameter*> parameters,
             Device& device, uint64_t seed)
    : options_(options),
      max_grad_norm_(max_grad_norm),
      parameters_(std::move(parameters)),
      device_(device),
      seed_(seed),
      moments_(parameters_.size()) {}

const Tensor& AdamW::moment(size_t parameter, size_t which) {
  Tensor& tensor = moments_[parameter][which];
  if (tensor) return tensor;
  tensor = parameters_[parameter]->like_master(device_, Use::OptimizerState);
  device_.zero(tensor);
  return tensor;
}

void AdamW::allocate() {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i]->grad(device_);
    moment(i, 0);
    moment(i, 1);
  }
}

void AdamW::add_grad_squares(const Tensor& sum) {
  std::vector<kernels::FloatArray> arrays;
  for (nn::Parameter* parameter : parameters_) {
    const Tensor& grad = parameter->grad(device_);
    if (parameter->shard.replica == 0) arrays.push_back({grad.data(), grad.count(), grad.dtype()});
  }
  device_.launch(kernels::SumSquares{arrays, sum.data<double>()});
}

AdamWStep AdamW::constants(int64_t step, double lr) const {
  const auto [beta1, beta2] = options_.betas;
  const auto f32 = [](double value) { return static_cast<float>(value); };
  return {.lr = f32(lr),
          .beta1 = f32(beta1),
          .beta2 = f32(beta2),
          .one_minus_beta1 = f32(1 - beta1),
          .one_minus_beta2 = f32(1 - beta2),
          .eps = f32(options_.eps),
          .step_size = f32(lr / (1 - std::pow(beta1, step))),
          .variance_unbias = f32(1 / std::sqrt(1 - std::pow(beta2, step))),
          .max_grad_norm = f32(max_grad_norm_)};
}

void AdamW::update(int64_t step, double lr, const Tensor& grad_sum_squares) {
  std::vector<Run> on_device, on_host;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    nn::Parameter* parameter = parameters_[i];
    if (count_of(parameter->shard_shape()) == 0) continue;
    (parameter->storage_policy().on_host ? on_host : on_device)
        .push_back({parameter, 0, {parameter->master(device_), moment(i, 0), moment(i, 1)}});
  }
  const kernels::AdamW call{.step = constants(step, lr),
                            .grad_sum_squares = grad_sum_squares.data<double>()};
  const Stepping take_step = [&](std::span<const Run> runs) { launch(runs, step, call); };
  if (!on_device.empty()) take_step(on_device);
  if (!on_host.empty()) through_device(on_host, take_step);
}

void AdamW::launch(std::span<const Run> runs, int64_t step, kernels::AdamW call) {
  std::vector<kernels::AdamWTensor> exact;
  std::vector<kernels::RoundedAdamWTensor> rounded;
  for (const Run& run : runs) {
    const auto& [master, mean, variance] = run.state;
    const int64_t rows = master.shape()[0];
    const Tensor grad = run.parameter->grad(device_).rows(run.first_row, rows);
    const auto decay = static_cast<float>(master.shape().size() >= 2 ? options_.weight_decay : 0);
    if (master.dtype() == DType::F32) {
      exact.push_back({master.data<float>(), grad.data(), mean.data<float>(),
                       variance.data<float>(), master.count(), decay, grad.dtype()});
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
    for (int64_t first = 0; first < rows; first += height) {
      Run& home = homes.emplace_back(Run{shard.parameter, first});
      for (size_t i = 0; i < home.state.size(); ++i)
        home.state[i] = shard.state[i].rows(first, std::min(height, rows - first));
    }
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
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i]->publish(
        "optim/exp_avg/", [this, i] { return moment(i, 0); }, pieces);
    parameters_[i]->publish(
        "optim/exp_avg_sq/", [this, i] { return moment(i, 1); }, pieces);
  }
}

}  // namespace trainer::optim
