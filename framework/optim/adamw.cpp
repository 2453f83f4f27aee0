#include "framework/optim/adamw.h"

namespace trainer::optim {

AdamW::AdamW(const Options& options, double max_grad_norm, std::vector<nn::Parameter*> parameters,
             Device& device)
    : options_(options),
      max_grad_norm_(max_grad_norm),
      parameters_(std::move(parameters)),
      device_(device),
      moments_(parameters_.size()) {}

const Tensor& AdamW::moment(size_t parameter, size_t which) {
  Tensor& tensor = moments_[parameter][which];
  if (!tensor) tensor = device_.zeros(DType::F32, parameters_[parameter]->shard_shape());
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
    if (parameter->shard.replica == 0) arrays.push_back({grad.data<float>(), grad.count()});
  }
  device_.launch(kernels::SumSquares{arrays, sum.data<double>()});
}

void AdamW::update(int64_t step, double lr, const Tensor& grad_sum_squares) {
  std::vector<kernels::AdamWTensor> tensors;
  tensors.reserve(parameters_.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& master = parameters_[i]->master(device_);
    const double decay = master.shape().size() >= 2 ? options_.weight_decay : 0;
    tensors.push_back({master.data<float>(), parameters_[i]->grad(device_).data<float>(),
                       moment(i, 0).data<float>(), moment(i, 1).data<float>(), master.count(),
                       static_cast<float>(decay)});
  }
  const auto [beta1, beta2] = options_.betas;
  const auto f32 = [](double value) { return static_cast<float>(value); };
  const AdamWStep constants{.lr = f32(lr),
                            .beta1 = f32(beta1),
                            .beta2 = f32(beta2),
                            .one_minus_beta1 = f32(1 - beta1),
                            .one_minus_beta2 = f32(1 - beta2),
                            .eps = f32(options_.eps),
                            .step_size = f32(lr / (1 - std::pow(beta1, step))),
                            .variance_unbias = f32(1 / std::sqrt(1 - std::pow(beta2, step))),
                            .max_grad_norm = f32(max_grad_norm_)};
  device_.launch(kernels::AdamW{tensors, constants, grad_sum_squares.data<double>()});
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
