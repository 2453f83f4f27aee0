#include "framework/transforms/fp8/scaling.h"

#include <algorithm>
#include <set>

namespace trainer::fp8 {
namespace {

int64_t slot_of(int64_t layer, Role role) { return kRoles * layer + static_cast<int64_t>(role); }

std::string scale_name(const std::string& layer) { return "fp8/" + layer + "/scale"; }
std::string history_name(const std::string& layer) { return "fp8/" + layer + "/amax_history"; }

}  // namespace

int64_t Scaling::add_layer(std::string name, nn::Parameter& weight) {
  layers_.push_back({std::move(name), &weight});
  return std::ssize(layers_) - 1;
}

DType Scaling::format(Role role) const {
  return role == Role::Gradient && options_.format == Format::Hybrid ? DType::E5M2 : DType::E4M3;
}

float Scaling::limit(int64_t slot) const {
  const float largest = largest_fp8(format(static_cast<Role>(slot % kRoles)));
  return delayed() ? std::ldexp(largest, -static_cast<int>(options_.margin)) : largest;
}

bool Scaling::has_history(int64_t slot) const {
  // A plan is of the steps after the first.
  return host_scales_ && (!device_.info().has_memory || host_scales_.data<float>()[slot] > 0);
}

void Scaling::upload(const std::vector<float>& saved) {
  saved_ = device_.empty(DType::F32, {std::ssize(saved)});
  device_.write(saved_, saved.data());
  amax_ = device_.zeros(DType::F32, {slots()});
  std::vector<float> limits(slots());
  for (int64_t slot = 0; slot < slots(); ++slot) limits[slot] = limit(slot);
  limits_ = device_.empty(DType::F32, {slots()});
  device_.write(limits_, limits.data());
  host_scales_ = device_.host(DType::F32, {slots()});
  if (device_.info().has_memory) std::copy_n(saved.begin(), slots(), host_scales_.data<float>());
}

Tensor Scaling::cast(int64_t layer, Role role, const kernels::CastInput& in, const Matrix& out,
                     const Matrix& transposed, bool training) {
  const int64_t slot = slot_of(layer, role);
  const Tensor scalars = device_.empty(DType::F32, {2});  // the inverse scale, the present amax
  kernels::Fp8Cast call{.in = in,
                        .out = out,
                        .transposed = transposed,
                        .limit = limit(slot),
                        .inverse_scale = scalars.data<float>(),
                        .amax = training && delayed() ? amax_.data<float>() + slot : nullptr};
  if (has_history(slot)) {
    call.scale = saved_.data<float>() + slot;
  } else if (role == Role::Weight) {
    call.present_amax = weight_amax_.data<float>() + layer;
  } else {
    device_.zero(scalars);
    device_.launch(kernels::Amax{in, scalars.data<float>() + 1});
    call.present_amax = scalars.data<float>() + 1;
  }
  device_.launch(call);
  return scalars.rows(0, 1);
}

kernels::WeightCast Scaling::next_weight_cast(int64_t layer, const Tensor& out) const {
  if (!layers_[layer].weight_has_history) return {};
  const int64_t slot = slot_of(layer, Role::Weight);
  return {out.matrix().row<E4m3>(0), saved_.data<float>() + slot, amax_.data<float>() + slot};
}

void Scaling::measure_weights(kernels::Collective& everyone) {
  if (delayed() && !saved_) upload(std::vector<float>(slots() * (1 + options_.amax_history_len)));
  if (!weight_amax_) weight_amax_ = device_.empty(DType::F32, {std::ssize(layers_)});
  bool measured = false;
  for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
    layers_[layer].weight_has_history = has_history(slot_of(layer, Role::Weight));
    if (layers_[layer].weight_has_history) continue;
    if (!std::exchange(measured, true)) device_.zero(weight_amax_);
    device_.launch(kernels::Amax{layers_[layer].weight->master_on_device(device_).matrix(),
                                 weight_amax_.data<float>() + layer});
  }
  if (measured) device_.all_reduce(everyone, weight_amax_, kernels::Reduction::Max);
}

void Scaling::update(kernels::Collective& everyone) {
  if (!delayed()) return;
  device_.all_reduce(everyone, amax_, kernels::Reduction::Max);
  device_.launch(
      kernels::Fp8Update{saved_.view(slots(), {slots(), options_.amax_history_len}).matrix(),
                         amax_.data<float>(), saved_.data<float>(), limits_.data<float>(),
                         options_.amax_compute_algo == AmaxAlgorithm::MostRecent});
  device_.copy(host_scales_, saved_.rows(0, slots()));
}

std::vector<Piece> Scaling::snapshot(int replicas, int replica) {
  std::vector<Piece> pieces;
  if (!saved_) return pieces;
  const Tensor host = device_.host(DType::F32, saved_.shape());
  device_.copy(host, saved_);
  device_.synchronize();
  const auto publish = [&](std::string name, int64_t first, const Shape& shape) {
    pieces.push_back({std::move(name), shape, DType::F32, Box::full(shape),
                      [part = host.view(first, shape)] { return part; }, replicas, replica});
  };
  const int64_t length = options_.amax_history_len;
  for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
    publish(scale_name(layers_[layer].name), kRoles * layer, {kRoles});
    publish(history_name(layers_[layer].name), slots() + kRoles * layer * length, {kRoles, length});
  }
  return pieces;
}

// Scales follow from the histories: the same bits as were saved, or the right ones if the margin,
// the format or the algorithm has changed.
std::vector<std::string> Scaling::restore(const Reader& read) {
  if (!delayed()) return {};
  const int64_t length = options_.amax_history_len;
  std::vector<float> saved(slots() * (1 + length));
  std::set<int64_t> other_lengths;
  int64_t without_history = 0;
  for (int64_t layer = 0; layer < std::ssize(layers_); ++layer) {
    const std::vector<float> stored = read(history_name(layers_[layer].name));
    const int64_t stored_length = std::ssize(stored) / kRoles;
    const std::vector<float> scales = read(scale_name(layers_[layer].name));
    if (stored_length == 0 || std::ssize(scales) != kRoles) {
      ++without_history;
      continue;
    }
    if (stored_length != length) other_lengths.insert(stored_length);
    for (int64_t role = 0; role < kRoles; ++role) {
      const int64_t slot = kRoles * layer + role;
      float* history = &saved[slots() + slot * length];
      std::copy_n(&stored[role * stored_length], std::min(length, stored_length), history);
      const int64_t considered = options_.amax_compute_algo == AmaxAlgorithm::Max ? length : 1;
      saved[slot] =
          fp8_scale(*std::max_element(history, history + considered), limit(slot), scales[role]);
    }
  }
  upload(saved);

  std::vector<std::string> notes;
  if (without_history > 0) {
    notes.push_back(fmt::format(
        "{} FP8 layers have no saved history, and start from their present amax", without_history));
  }
  for (const int64_t other : other_lengths) {
    notes.push_back(fmt::format("FP8 amax histories go from {} steps to {}, keeping the newest",
                                other, length));
  }
  return notes;
}

}  // namespace trainer::fp8
