#pragma once

#include "framework/nn/parameter.h"
#include "framework/transforms/fp8/options.h"

namespace trainer::fp8 {

/// The three tensors of a linear layer that are cast.
enum class Role : uint8_t { Input, Weight, Gradient };
constexpr int64_t kRoles = 3;

/// The scales of every converted layer, in one device buffer so that each update, reduction and
/// copy serves them all. It has no storage until it is first used.
class Scaling {
 public:
  Scaling(Options options, Device& device) : options_(std::move(options)), device_(device) {}

  /// Returns the layer's index.
  int64_t add_layer(std::string name, nn::Parameter& weight);
  DType format(Role role) const;

  /// Casts `in` to `out`, to `transposed` or to both, and returns the factor that undoes the
  /// scale. Only training leaves a trace in the state.
  Tensor cast(int64_t layer, Role role, const kernels::CastInput& in, const Matrix& out,
              const Matrix& transposed, bool training);

  bool delayed() const { return options_.recipe == Recipe::Delayed; }
  /// After `update`, for the optimizer. None unless this step's cast had a history to go by.
  kernels::WeightCast next_weight_cast(int64_t layer, const Tensor& out) const;

  /// Before weights are cast: finds one present maximum for all shards of those that need it.
  void measure_weights(kernels::Collective& everyone);
  /// After a step's last micro-batch. The device must be synchronised before the next cast.
  void update(kernels::Collective& everyone);

  /// The state in host memory, taken with one copy: for each layer, "fp8/LAYER/scale" [3] and
  /// "fp8/LAYER/amax_history" [3, length]. Current scaling has none.
  std::vector<Piece> snapshot(int replicas, int replica);

  /// Gives the elements of a saved tensor, or none if it was not saved.
  using Reader = std::function<std::vector<float>(const std::string& name)>;
  /// Sets the state with one copy, and returns what had to be adapted, for the log.
  std::vector<std::string> restore(const Reader& read);

 private:
  struct Layer {
    std::string name;
    nn::Parameter* weight;
    bool weight_has_history = false;  ///< As has_history, which cannot be asked during an update.
  };

  int64_t slots() const { return kRoles * std::ssize(layers_); }
  float limit(int64_t slot) const;
  bool has_history(int64_t slot) const;
  void upload(const std::vector<float>& saved);

  Options options_;
  Device& device_;
  std::vector<Layer> layers_;
  Tensor saved_;        // each slot's scale (0 until it has a history), then each slot's history
  Tensor amax_;         // of the step so far, by slot
  Tensor limits_;       // by slot
  Tensor host_scales_;  // tells the host which slots have a history
  Tensor weight_amax_;  // by layer
};

}  // namespace trainer::fp8
