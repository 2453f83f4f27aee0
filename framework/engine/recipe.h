#pragma once

#include "framework/config/schema.h"
#include "framework/data/dataset.h"
#include "framework/data/options.h"
#include "framework/nn/module.h"

namespace trainer::engine {

enum class DataUse : uint8_t {
  Train,
  Evaluate,     ///< Only the validation split is read.
  Placeholder,  ///< No file is opened: the training split only tells the samples' shapes.
};

struct GenerateOptions {
  std::string prompt = "\n";
  int64_t max_new_tokens = 200;
  double temperature = 0.8;
  int64_t top_k = 0;
  double top_p = 1;
  bool after_training = false;

  void declare(config::Section section) {
    section.add("prompt", prompt, "The text to continue");
    section.add("max_new_tokens", max_new_tokens, "The most tokens to generate").at_least(0);
    section.add("temperature", temperature, "0 always takes the likeliest token").at_least(0);
    section.add("top_k", top_k, "Draw from only this many of the likeliest tokens; 0 is all")
        .at_least(0);
    section.add("top_p", top_p, "Then from only the fewest that have this much of the probability")
        .above(0)
        .at_most(1);
    section.add("after_training", after_training, "Also print a sample when training ends");
  }
};

/// What a recipe generates with. Every rank makes the same calls and gets the same answers.
struct Generation {
  const GenerateOptions& options;
  uint64_t seed;
  Device& device;
  /// Whether the weights began as a Transformers model's, and so have seen more than our data.
  bool is_pretrained;
  /// The model's output for a batch of samples that are `seq_len` long.
  std::function<std::vector<float>(const nn::Batch&, int64_t seq_len)> predict;
  std::function<void(std::string_view)> print;
};

/// A file of the pretrained model, if it has one of that name. Every rank makes the same calls.
using ReadFile = std::function<std::optional<std::string>(const std::string& name)>;

/// A model as Transformers is to see it.
struct Exported {
  config::Node config;                       ///< config.json
  std::map<std::string, std::string> files;  ///< The preprocessor's, by name.
  std::unique_ptr<nn::Model> model;          ///< Its tensors that ours lacks are zeros.
};

/// One model family: its options, its data and its forward pass. It knows nothing of precision,
/// sharding, devices or checkpoints. The engine calls these in order.
class Recipe {
 public:
  virtual ~Recipe() = default;

  /// The keys under `model`, named as in config.json.
  virtual void declare(config::Section model) = 0;
  /// Respells a config.json for those keys, and rejects the settings that are not implemented.
  virtual void translate(config::Node& pretrained) const = 0;
  /// Whether a key may differ from the pretrained model's, as a dropout rate may.
  virtual bool is_adjustable(const std::string& key) const = 0;

  /// Takes back what `preprocessor` gave in an earlier run; empty if there was none.
  virtual void restore_preprocessor(const std::string& saved) = 0;
  /// Or takes the pretrained model's, unless `options` choose another. `source` is for messages.
  virtual void read_preprocessor(const data::Options& options, const ReadFile& read,
                                 const std::string& source) = 0;
  /// Also settles the options that the data decides.
  virtual data::Splits open_data(const data::Options& options, DataUse use) = 0;
  /// What turns users' input into samples, such as a tokenizer, for a checkpoint to keep.
  virtual std::string preprocessor() const = 0;
  /// Rejects a request that `generate` could not serve, before any work is done.
  virtual void check_generation(const GenerateOptions& options) const = 0;

  virtual std::unique_ptr<nn::Model> build() const = 0;
  /// Our name for a tensor of a pretrained file, or nothing if it is to be passed over.
  virtual std::optional<std::string> parameter_name(const std::string& stored) const = 0;

  virtual void generate(const Generation& generation) const = 0;
  /// The reverse of `translate`. `config` has the declared keys, over those of the config.json that
  /// the weights began with if they are pretrained.
  virtual Exported to_transformers(config::Node config, bool is_pretrained) const = 0;
};

}  // namespace trainer::engine
