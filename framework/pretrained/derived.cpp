#include "framework/pretrained/derived.h"

#include "framework/nn/token_tables.h"
#include "framework/weights/embeddings.h"

namespace trainer {
namespace {

std::optional<int64_t> vocab_size_of(const config::Node& model) {
  const config::Node* size = model.find("vocab_size");
  return size && size->is_number() ? std::optional(size->integer()) : std::nullopt;
}

}  // namespace

bool can_derive_weights(const std::string& key, const config::Node& ours,
                        const config::Node& theirs, bool is_transformers) {
  if (key == "model.vocab_size") return ours.integer() > theirs.integer();
  return key == "model.tie_word_embeddings" && is_transformers && !ours.boolean();
}

config::Node keys_settled_by_data(const config::Node& saved_model, const config::Node& config) {
  const config::Node* given = config.find("model.vocab_size");
  const std::optional<int64_t> size = vocab_size_of(saved_model);
  return size && (!given || given->is_null()) ? config::Node::map({{"vocab_size", *size}})
                                              : config::Node::map();
}

void note_stored_layout(Pretrained& pretrained, const config::Node& model) {
  if (const config::Node* tied = model.find("tie_word_embeddings"))
    pretrained.config_ties_embeddings = tied->boolean();
}

config::Node keys_settled_by_weights(Pretrained& pretrained, const Architecture& architecture,
                                     const config::Node& config, bool may_fetch, Console& console) {
  if (!pretrained.config_ties_embeddings) return config::Node::map();
  if (may_fetch) pretrained.fetch_weights();
  if (!pretrained.stores_untied_head(architecture)) return config::Node::map();
  if (const config::Node* given = config.find("model.tie_word_embeddings");
      given && *given == config::Node(true)) {
    reject(
        "model.tie_word_embeddings is true ({}), but the head of {} differs from its embedding; "
        "remove the key",
        given->origin(), pretrained.folder().string());
  }
  console.info(
      "config.json ties the head to the embedding, but their weights differ, so they stay "
      "untied, as in Transformers");
  return config::Node::map({{"tie_word_embeddings", false}});
}

bool outgrows(nn::Model& model, const config::Node& saved_model) {
  const std::optional<nn::TokenTables> tables = nn::TokenTables::of(model);
  return tables && vocab_size_of(saved_model).value_or(tables->rows()) < tables->rows();
}

std::shared_ptr<weights::Source> grown_to_fit(std::shared_ptr<weights::Source> source,
                                              const config::Node& saved_model, nn::Model& model,
                                              Console& console) {
  const std::optional<nn::TokenTables> tables = nn::TokenTables::of(model);
  const std::optional<int64_t> before = vocab_size_of(saved_model);
  if (!tables || !before || *before >= tables->rows()) return source;
  std::vector<std::string> names;
  for (const std::string& name : source->names()) {
    const std::string tensor = name.substr(name.rfind('/') + 1);
    const Shape shape = source->shape_of(name).value();
    // One that contradicts its config is left for the check of shapes to name.
    if ((tensor == tables->embedding || tensor == tables->head) && shape.size() == 2 &&
        shape[0] == *before && shape[1] > 0)
      names.push_back(name);
  }
  console.info("the vocabulary grows from {} to {}; new rows start at the mean of the old", *before,
               tables->rows());
  return weights::grown(std::move(source), names, tables->rows());
}

}  // namespace trainer
