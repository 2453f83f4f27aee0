#pragma once

#include "framework/nn/parameter.h"
#include "framework/ops/context.h"

namespace trainer::nn {

/// A node of a model's tree. A constructor has no device to allocate from, so every model can be
/// built, converted and sharded before any of it exists.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// Calls `visit` on this module and all below it, parents first.
  void walk(const std::function<void(Module&)>& visit);
  /// Those of this module and all below it.
  std::vector<Parameter*> parameters();

  /// Makes what is derived and not trained, on the device, once the weights are there.
  virtual void make_buffers(Device& /*device*/, int64_t /*seq_len*/) {}

 protected:
  template <class Child, class... Args>
  Child& add(Args&&... args) {
    auto child = std::make_unique<Child>(std::forward<Args>(args)...);
    return static_cast<Child&>(*children_.emplace_back(std::move(child)));
  }
  Parameter& add_parameter(std::vector<NamedTensor> parts,
                           Parameter::Precision precision = Parameter::Precision::Activations);

 private:
  std::vector<std::unique_ptr<Module>> children_;
  std::vector<std::unique_ptr<Parameter>> parameters_;
};

/// A micro-batch on the device. Each tensor's first axis is the sample or, if it is packed, the
/// token.
using Batch = std::map<std::string, Tensor>;

/// A stretch of the model that takes one tensor and gives one. Sharding and pipelines cut
/// between units.
class Unit : public Module {
 public:
  /// The first unit is given no `x`. The last adds the batch's loss to the context or, for a batch
  /// with no targets, returns its predictions.
  virtual Variable forward(ops::Context& context, const Batch& batch, const Variable& x) = 0;
  /// If not, its weights are not all-gathered again for the backward pass.
  virtual bool backward_reads_weights() const { return true; }

  /// The features of `x`, if this is a layer at which a pipeline stage may begin; else 0.
  virtual int64_t stage_input_width() const { return 0; }
  /// Why this many tensor-parallel ranks cannot divide it; empty if they can.
  virtual std::string split_obstacle(int /*parts*/) const {
    return "this model does not say how its layers split";
  }
  /// Narrows it to one tensor-parallel rank's part, while there is no storage.
  virtual void split(const Slice& /*slice*/) {}

  /// The slot through which a transform decides how `forward` is called.
  using Runner = std::function<Variable(Unit&, ops::Context&, const Batch&, const Variable&)>;
  void set_runner(Runner runner) { runner_ = std::move(runner); }
  /// The batch must outlive the backward pass.
  Variable operator()(ops::Context& context, const Batch& batch, const Variable& x) {
    return runner_(*this, context, batch, x);
  }

 private:
  Runner runner_ = &Unit::forward;
};

/// Units in order. Parameters that the first and the last both use belong to the model itself.
class Model : public Module {
 public:
  const std::vector<Unit*>& units() const { return units_; }

 protected:
  template <class Child, class... Args>
  void add_unit(Args&&... args) {
    units_.push_back(&add<Child>(std::forward<Args>(args)...));
  }

 private:
  std::vector<Unit*> units_;
};

}  // namespace trainer::nn
