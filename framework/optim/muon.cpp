#include "framework/optim/muon.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "framework/optim/adamw.h"
#include "framework/optim/newton_schulz.h"
#include "framework/optim/whole_matrices.h"
#include "framework/parallel/fsdp.h"

namespace trainer::optim {
namespace {

constexpr float kMomentum = 0.95F;
/// The root mean square of a typical AdamW update, to which Muon's are scaled.
constexpr double kAdamWRms = 0.2;

std::vector<const nn::Linear*> hidden_layers(nn::Model& model) {
  std::vector<const nn::Linear*> layers;
  for (size_t unit = 1; unit + 1 < model.units().size(); ++unit) {
    model.units()[unit]->walk([&](nn::Module& module) {
      const auto* layer = dynamic_cast<const nn::Linear*>(&module);
      if (layer && !layer->is_tied()) layers.push_back(layer);
    });
  }
  return layers;
}

/// In proportion to the arithmetic of orthogonalizing it.
double cost_of(const LayerMatrix& matrix) {
  const auto [least, most] = std::ranges::minmax(matrix.box.extent);
  return std::pow(least, 2) * static_cast<double>(least + 2 * most);
}

/// Momentum is sharded like the weights. The ranks of a stage take the matrices in rounds, one
/// each, so that a rank assembles one matrix at a time.
class Muon final : public Optimizer {
 public:
  Muon(const Options& options, double max_grad_norm, nn::Model& model, const parallel::Fsdp& stage,
       Device& device)
      : max_grad_norm_(max_grad_norm > 0 ? static_cast<float>(max_grad_norm) : INFINITY),
        mesh_(stage.mesh()),
        device_(device) {
    std::vector<nn::Parameter*> others = stage.trainable();
    for (const nn::Linear* layer : hidden_layers(model)) {
      if (std::erase(others, &layer->weight()) == 0) continue;  // frozen, or of another stage
      weights_.push_back(&layer->weight());
      for (const LayerMatrix& matrix : LayerMatrix::all_of(*layer, mesh_.layout().expert))
        matrices_.push_back(matrix);
    }
    adamw_ = std::make_unique<AdamW>(options, max_grad_norm, std::move(others), device);
    // A round lasts as long as its dearest matrix, so like ones go together.
    std::ranges::stable_sort(matrices_, std::greater{}, cost_of);
    for (const LayerMatrix& matrix : matrices_) {
      nn::Parameter& weight = matrix.layer->weight();
      shares_.push_back({matrix.share_of(mesh_.layout()), &weight,
                         options.rates_of(weight.parts()[matrix.part].name, 2),
                         kAdamWRms * std::sqrt(std::ranges::max(matrix.box.extent))});
    }
  }

  void allocate() override {
    adamw_->allocate();
    for (nn::Parameter* weight : weights_) {
      weight->grad(device_);
      momentum(*weight);
    }
  }

  void add_grad_squares(const Tensor& sum) override {
    adamw_->add_grad_squares(sum);
    optim::add_grad_squares(device_, weights_, sum);
  }

  void update(int64_t step, double lr, const Tensor& grad_sum_squares) override {
    adamw_->update(step, lr, grad_sum_squares);
    const Device::Charge charge(device_, Use::Workspace);
    const kernels::Flops useful = device_.flops();  // MFU counts only the model's arithmetic
    const size_t ranks = mesh_.layout().ranks / mesh_.layout().stages;
    for (size_t first = 0; first < matrices_.size(); first += ranks) {
      const size_t count = std::min(ranks, matrices_.size() - first);
      std::vector<Tensor> directions(count);
      for (size_t i = 0; i < count; ++i)
        directions[i] = step_momentum(shares_[first + i], grad_sum_squares);
      change_on_owners(device_, mesh_, std::span(matrices_).subspan(first, count), directions,
                       [this](const Tensor& whole) { orthogonalize(device_, whole); });
      for (size_t i = 0; i < count; ++i)
        step_weight(shares_[first + i], directions[i], lr, grad_sum_squares);
    }
    device_.flops() = useful;
  }

  void publish(std::vector<Piece>& pieces) override {
    adamw_->publish(pieces);
    for (nn::Parameter* weight : weights_)
      weight->publish(
          "optim/momentum_buffer/", [this, weight] { return momentum(*weight); }, pieces);
  }

 private:
  /// This rank's share of a matrix, and how it is stepped.
  struct Share {
    LayerMatrix::Share place;
    nn::Parameter* weight;
    Rates rates;
    double update_scale;
  };

  const Tensor& momentum(nn::Parameter& weight) {
    Tensor& tensor = momenta_[&weight];
    if (tensor) return tensor;
    tensor = weight.like_master(device_, Use::OptimizerState);
    device_.zero(tensor);
    return tensor;
  }

  /// Calls `use` on the share's block of a shard. Rows on the host visit the device for it.
  void with_block(const Tensor& shard, const LayerMatrix::Share& place,
                  const std::function<void(const Matrix&)>& use) {
    if (place.box.count() == 0) return;
    const Tensor home = shard.rows(place.first_row, place.box.extent[0]);
    const bool on_host = home.space() == kernels::Space::Host;
    const Tensor rows = on_host ? device_.empty(home.dtype(), home.shape(), Use::Staging) : home;
    if (on_host) device_.copy(rows, home);
    use(rows.matrix().col_range(place.first_column, place.box.extent[1]));
    if (on_host) device_.copy(home, rows);
  }

  /// Takes in the clipped gradient, and returns the Nesterov direction.
  Tensor step_momentum(const Share& share, const Tensor& grad_sum_squares) {
    const LayerMatrix::Share& place = share.place;
    Tensor direction = device_.empty(DType::BF16, place.box.extent);
    with_block(momentum(*share.weight), place, [&](const Matrix& mean) {
      const Matrix grad = share.weight->grad(device_).matrix().block(
          place.first_row, place.first_column, mean.rows, mean.cols);
      for (const Matrix& out : {mean, direction.matrix()}) {
        device_.launch(kernels::NormScaledAdd{.in = grad,
                                              .residual = mean,
                                              .out = out,
                                              .scale = 1 - kMomentum,
                                              .residual_scale = kMomentum,
                                              .sum_squares = grad_sum_squares.data<double>(),
                                              .target_norm = max_grad_norm_,
                                              .eps = 1e-6F});
      }
    });
    return direction;
  }

  void step_weight(const Share& share, const Tensor& direction, double lr,
                   const Tensor& grad_sum_squares) {
    const double rate = lr * share.rates.lr_scale;
    with_block(share.weight->master(device_), share.place, [&](const Matrix& weight) {
      device_.launch(kernels::NormScaledAdd{
          .in = direction.matrix(),
          .residual = weight,
          .out = weight,
          .scale = static_cast<float>(-rate * share.update_scale),
          .residual_scale = static_cast<float>(1 - rate * share.rates.weight_decay),
          .sum_squares = grad_sum_squares.data<double>()});
    });
  }

  float max_grad_norm_;
  const parallel::Mesh& mesh_;
  Device& device_;
  std::unique_ptr<AdamW> adamw_;
  std::vector<nn::Parameter*> weights_;
  std::map<const nn::Parameter*, Tensor> momenta_;
  std::vector<LayerMatrix> matrices_;
  std::vector<Share> shares_;  // one for each matrix
};

}  // namespace

void check_muon(const Options& options, nn::Model& model) {
  if (options.precision == Precision::Bf16) {
    reject(
        "optim.name=muon keeps its weights and momentum in fp32; set optim.precision=fp32, or "
        "optim.name=adamw");
  }
  const std::vector<const nn::Linear*> layers = hidden_layers(model);
  if (std::ranges::any_of(layers, &nn::Linear::has_adapter))
    reject("optim.name=muon does not train LoRA's adapters; set lora.rank=0, or optim.name=adamw");
  if (std::ranges::none_of(layers, [](auto* layer) { return layer->weight().weight.trainable; })) {
    reject(
        "optim.name=muon is for the blocks' matrices, and this job trains none; set "
        "optim.name=adamw, or narrow train.freeze");
  }
}

std::unique_ptr<Optimizer> make_muon(const Options& options, double max_grad_norm, nn::Model& model,
                                     const parallel::Fsdp& stage, Device& device) {
  return std::make_unique<Muon>(options, max_grad_norm, model, stage, device);
}

}  // namespace trainer::optim
