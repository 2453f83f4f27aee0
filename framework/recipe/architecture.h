#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "framework/config/schema.h"
#include "framework/nn/module.h"

namespace trainer {

/// A model as Transformers is to see it.
struct Exported {
  config::Node config;                       ///< config.json
  std::map<std::string, std::string> files;  ///< The preprocessor's, by name.
  std::unique_ptr<nn::Model> model;          ///< Its tensors that ours lacks are zeros.
};

/// A model family's keys and modules, and their names in Transformers. It knows nothing of
/// precision, sharding, devices or checkpoints.
class Architecture {
 public:
  virtual ~Architecture() = default;

  /// The keys under `model`, named as in config.json.
  virtual void declare(config::Section model) = 0;
  virtual std::unique_ptr<nn::Model> build() const = 0;

  /// Whether it can start from the weights of this other `model_type`, as a variant of it can.
  virtual bool loads(const std::string& /*model_type*/) const { return false; }
  /// Respells a config.json for the declared keys, and rejects settings that are not implemented.
  virtual void translate(config::Node& pretrained) const = 0;
  /// Whether a key may differ from the pretrained model's, as a dropout rate may.
  virtual bool is_adjustable(const std::string& key) const = 0;
  /// Completes a new run's overrides of the `inherited` keys, or rejects them as incomplete.
  virtual void complete_overrides(const config::Node& /*inherited*/,
                                  config::Node& /*overrides*/) const {}
  /// Our name for a tensor of a pretrained file, or nothing if it is to be skipped.
  virtual std::optional<std::string> parameter_name(const std::string& stored) const = 0;
  /// What PEFT has in place of "model." in our names, as the pretrained model may be a larger one.
  virtual std::string prefix_in_base_model() const { return "model."; }
  /// The reverse of `translate`. `config` has the declared keys, over those of the config.json that
  /// the weights began with if they are pretrained.
  virtual Exported to_transformers(config::Node config, bool is_pretrained) const = 0;
};

}  // namespace trainer
