#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "framework/data/dataset.h"
#include "framework/data/options.h"
#include "framework/objectives/options.h"
#include "framework/ops/objective.h"
#include "framework/recipe/generation.h"
#include "framework/recipe/scorer.h"
#include "framework/tensor/state.h"

namespace trainer {

enum class DataUse : uint8_t {
  Train,
  Evaluate,     ///< Only the validation split is read.
  Plan,         ///< Only what decides the samples' shapes is read.
  Placeholder,  ///< No file is opened: the training split only tells the samples' shapes.
};

/// A file of a pretrained model, if it has one of that name. Every rank makes the same calls.
using ReadFile = std::function<std::optional<std::string>(const std::string& name)>;

/// What comes with the weights that a job starts from.
struct Inheritance {
  const Scalars* checkpoint = nullptr;
  bool resuming = false;  ///< The checkpoint is of this run.
  ReadFile read;          ///< Null unless the weights are a Transformers model's.
  /// On resuming a run of release 0.1, which stored fewer files: the folder that it began with.
  ReadFile read_original;
  std::string source;  ///< Of those files, for messages.

  /// One of the checkpoint's texts; empty if there is none.
  std::string saved(const std::string& name) const {
    return checkpoint && checkpoint->texts.contains(name) ? checkpoint->texts.at(name) : "";
  }
};

/// What a model is trained to do: its data, its objective, its metrics and its generation.
class Task {
 public:
  virtual ~Task() = default;

  /// Whether the samples' shapes depend on the files, so that a plan needs the preprocessor too.
  virtual bool plan_reads_data(const data::Options& options) const = 0;
  /// Takes the preprocessor that comes with the weights, unless `options` choose another.
  virtual void inherit(const data::Options& options, const Inheritance& inheritance) = 0;
  /// Respells the config of a run that is resumed, so that it means what it did to the release that
  /// saved it, and gives the automatic keys of `options` that run's values.
  virtual void resume(config::Node& /*saved*/, data::Options& /*options*/) {}
  /// Also settles the keys that the data decides, in `options` and in the architecture.
  virtual data::Splits open_data(data::Options& options, DataUse use) = 0;

  /// What turns users' input into samples, such as a tokenizer. A run must keep the same one.
  virtual std::string preprocessor() const = 0;
  /// How release 0.1 misread the preprocessor's files; empty if it did not.
  virtual std::string preprocessor_misreading() const { return {}; }
  /// Adds what else `inherit` is to find in a checkpoint.
  virtual void save(Scalars& /*checkpoint*/) const {}

  /// Null for a model whose last unit has a loss of its own.
  virtual std::unique_ptr<ops::Objective> objective(const objectives::Options& options) const = 0;
  /// A new one for each evaluation.
  virtual std::unique_ptr<Scorer> scorer() const = 0;

  /// Rejects a request that `generate` could not serve, before any work is done.
  virtual void check_generation(const GenerateOptions& options) const = 0;
  virtual void generate(const Generation& generation) const = 0;
};

}  // namespace trainer
