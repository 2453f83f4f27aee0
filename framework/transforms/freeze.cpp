#include "framework/transforms/freeze.h"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "framework/base/error.h"
#include "framework/base/format.h"
#include "framework/nn/name_patterns.h"
#include "framework/nn/token_tables.h"

namespace trainer::transforms {
namespace {

class Freeze final : public Transform {
 public:
  explicit Freeze(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

  // The patterns are checked only now, since they may name what an earlier transform adds.
  void apply(nn::Model& model, Device& /*device*/, Console& console) override {
    if (patterns_.empty()) return;
    for (const std::string& pattern : patterns_) nn::require_match("train.freeze", pattern, model);
    int64_t frozen = 0;
    int64_t trained = 0;
    for (nn::Parameter* parameter : model.parameters()) {
      bool& trainable = parameter->weight.trainable;
      trainable = trainable && !covers(*parameter);
      (trainable ? trained : frozen) += parameter->global_count();
    }
    if (trained == 0)
      reject("train.freeze leaves no tensor to train; remove or narrow some of its patterns");
    console.info("train.freeze: {} parameters are frozen, and {} trained", with_commas(frozen),
                 with_commas(trained));
  }

  void check_start(nn::Model& model, const Start& start) const override {
    for (const nn::Parameter* parameter : model.units().back()->parameters()) {
      const std::string& name = parameter->parts().front().name;
      if (start.initialized.contains(name) && names(name))
        reject("train.freeze matches {}, which is new and must be trained; leave it out", name);
    }
    const auto tables = nn::TokenTables::of(model);
    if (!tables || !start.grows_vocabulary) return;
    for (const nn::Parameter* table : {tables->embedding_parameter, tables->head_parameter}) {
      const std::string& name = table->parts().front().name;
      if (!names(name)) continue;
      reject(
          "train.freeze matches {}, to which model.vocab_size adds rows that must be trained; "
          "leave it out",
          name);
    }
  }

 private:
  bool names(const std::string& tensor) const {
    return std::ranges::any_of(
        patterns_, [&](const std::string& pattern) { return nn::matches(pattern, tensor); });
  }

  /// One matmul makes the gradient of all of a parameter's parts, so they are frozen together.
  bool covers(const nn::Parameter& parameter) const {
    std::vector<std::string> named, others;
    for (const nn::NamedTensor& part : parameter.parts())
      (names(part.name) ? named : others).push_back(part.name);
    if (named.empty() || others.empty()) return others.empty();
    reject(
        "train.freeze matches {}, but not {}, and they are one fused tensor; match all of them, or "
        "keep some as they are with 'optim.groups=[{{match: PATTERN, lr_scale: 0}}]'",
        nn::list_names(named), nn::list_names(others));
  }

  std::vector<std::string> patterns_;
};

}  // namespace

std::unique_ptr<Transform> make_freeze(const std::vector<std::string>& patterns) {
  return std::make_unique<Freeze>(patterns);
}

}  // namespace trainer::transforms
