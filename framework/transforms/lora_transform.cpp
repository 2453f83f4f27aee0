#include "framework/transforms/lora_transform.h"

#include <fmt/ranges.h>

#include "framework/nn/token_tables.h"
#include "framework/transforms/lora.h"
#include "framework/transforms/lora_base.h"
#include "framework/transforms/transforms.h"
#include "framework/weights/embeddings.h"

namespace trainer::transforms {
namespace {

void check_frozen_head(nn::Model& model, const Start& start) {
  for (const nn::Parameter* parameter : model.units().back()->parameters()) {
    const std::string& name = parameter->parts().front().name;
    if (!start.initialized.contains(name) || parameter->weight.trainable) continue;
    reject(
        "lora.rank would freeze {}, which is new and must be trained; add lora.modules_to_save={}, "
        "or set lora.rank=0",
        name, nn::module_name(name));
  }
}

/// A frozen model learns neither new tokens nor an EOS that it has never seen.
void check_frozen_tokens(const nn::TokenTables& tables, const Start& start) {
  if (tables.head_parameter->weight.trainable) return;
  const std::string remedy =
      fmt::format("add 'lora.modules_to_save=[{},{}]', or set lora.rank=0",
                  nn::module_name(tables.embedding), nn::module_name(tables.head));
  if (start.grows_vocabulary && !tables.embedding_parameter->weight.trainable) {
    reject("lora.rank would freeze the rows that model.vocab_size adds, which must be trained; {}",
           remedy);
  }
  const std::string& head = tables.head_parameter->parts().front().name;
  for (const int32_t id : std::set(start.end_ids.begin(), start.end_ids.end())) {
    if (id >= tables.rows() || !weights::is_untrained_row(*start.source, start.prefix + head, id))
      continue;
    reject(
        "the records end with the token {}, whose row of {} was never trained. lora.rank would "
        "freeze it, and the model would not learn to stop; {}",
        id, head, remedy);
  }
}

class Lora final : public Transform {
 public:
  Lora(LoraOptions options, SourceTypes types)
      : options_(std::move(options)), types_(std::move(types)) {}

  void check(nn::Model& model) const override {
    if (options_.enabled()) find_lora_targets(model, options_);
  }

  void apply(nn::Model& model, Device& /*device*/, Console& console) override {
    if (!options_.enabled()) return;
    add_lora(model, options_);
    store_frozen(model, options_.base, types_);
    int64_t tensors = 0;
    int64_t trained = 0;
    for (const nn::Parameter* parameter : model.parameters()) {
      if (!parameter->weight.trainable) continue;
      if (is_added(parameter->parts().front().name)) tensors += std::ssize(parameter->parts());
      trained += parameter->global_count();
    }
    console.info("LoRA: rank {} on {} layers{}; {} parameters are trained, and the rest frozen",
                 options_.rank, tensors / 2,
                 options_.modules_to_save.empty()
                     ? ""
                     : fmt::format(", and all of {}", fmt::join(options_.modules_to_save, ", ")),
                 with_commas(trained));
    if (options_.base == LoraOptions::Base::Nf4)
      console.info("QLoRA: the frozen linear layers, except the head, are quantized to NF4");
  }

  void check_start(nn::Model& model, const Start& start) const override {
    if (!options_.enabled()) return;
    check_frozen_head(model, start);
    if (const auto tables = nn::TokenTables::of(model); tables && start.source)
      check_frozen_tokens(*tables, start);
  }

 private:
  LoraOptions options_;
  SourceTypes types_;
};

}  // namespace

std::unique_ptr<Transform> make_lora(const LoraOptions& options, const SourceTypes& types) {
  return std::make_unique<Lora>(options, types);
}

}  // namespace trainer::transforms
