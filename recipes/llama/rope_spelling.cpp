#include "recipes/llama/rope_spelling.h"

#include <algorithm>
#include <cmath>

namespace trainer::recipes {
namespace {

using config::Node;
using Type = RopeConfig::Type;

constexpr const char* kOriginal = "original_max_position_embeddings";

/// 0 if it is absent or no number, which is left for the schema to name.
double number_at(const Node& map, const char* key) {
  const Node* value = map.find(key);
  return value && value->is_number() ? value->number() : 0;
}

/// Fills in what Transformers derives, and marks what it requires. A derived value then stays as
/// the weights know it, even if a run changes max_position_embeddings.
void complete(Node& scaling, const Node& pretrained) {
  const Node* original = pretrained.find(kOriginal);
  if (!original || original->is_null()) original = scaling.find(kOriginal);
  if (!original || original->is_null()) original = pretrained.find("max_position_embeddings");
  scaling.set(kOriginal, Node(*original));

  const std::string type = scaling.find("rope_type") ? scaling.find("rope_type")->text() : "";
  const Node* factor = scaling.find("factor");
  const bool derives_factor =
      factor ? factor->is_null() && (type == "yarn" || type == "longrope") : type == "longrope";
  if (derives_factor && number_at(scaling, kOriginal) > 0) {
    scaling.set("factor",
                number_at(pretrained, "max_position_embeddings") / number_at(scaling, kOriginal));
  }
  std::erase_if(scaling.entries(), [](const auto& entry) { return entry.second.is_null(); });

  const double mscale = number_at(scaling, "mscale");
  const double mscale_all_dim = number_at(scaling, "mscale_all_dim");
  if (type == "yarn" && mscale != 0 && mscale_all_dim != 0 && !scaling.find("attention_factor")) {
    const double stretch = 0.1 * std::log(std::max(number_at(scaling, "factor"), 1.0));
    scaling.set("attention_factor", (1 + mscale * stretch) / (1 + mscale_all_dim * stretch));
  }
  for (const auto& [key, needed] :
       {std::pair{"factor", type == "linear" || type == "llama3" || type == "yarn"},
        {"low_freq_factor", type == "llama3"},
        {"high_freq_factor", type == "llama3"},
        {"short_factor", type == "longrope"},
        {"long_factor", type == "longrope"}}) {
    if (needed && !scaling.find(key)) scaling.set(key, Node::missing());
  }
}

/// Whether Transformers is to be given this key of rope_scaling.
bool applies(const RopeConfig& rope, const std::string& key) {
  if (key == "rope_type") return true;
  if (key == "factor") return rope.type != Type::Default;
  if (key == kOriginal) return rope.type != Type::Default && rope.type != Type::Linear;
  if (key.ends_with("_freq_factor")) return rope.type == Type::Llama3;
  if (key.starts_with("beta_")) return rope.type == Type::Yarn;
  if (key == "truncate") return rope.type == Type::Yarn && !rope.truncate;
  if (key == "attention_factor")
    return rope.attention_factor && (rope.type == Type::Yarn || rope.type == Type::LongRope);
  return rope.type == Type::LongRope;
}

}  // namespace

void translate_rope(Node& pretrained) {
  Node scaling = Node::map();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Node* given = pretrained.find(key);
    if (!given || given->is_null() || *given == Node::map()) continue;
    if (!given->is_map()) reject("{}: {} must be a JSON object or null", given->origin(), key);
    scaling = *given;
  }
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (const Node* inner = scaling.find(key)) pretrained.set(key, *inner);
  }
  if (const Node* old = scaling.find("type"); old && !scaling.find("rope_type"))
    scaling.set("rope_type", Node(*old));
  for (const auto& [key, value] : scaling.entries()) {
    if (value.is_map()) {
      reject(
          "{}: RoPE has settings for {} layers alone, and this family has one RoPE for all layers; "
          "give the settings once",
          value.origin(), key);
    }
  }
  complete(scaling, pretrained);
  pretrained.set("rope_scaling", std::move(scaling));
}

void respell_rope(const RopeConfig& rope, Node& config) {
  Node scaling = *config.find("rope_scaling");
  std::erase_if(scaling.entries(), [&](const auto& entry) { return !applies(rope, entry.first); });
  config.set("rope_scaling", rope.type == Type::Default ? Node() : scaling);
  scaling.set("rope_theta", rope.theta);
  config.set("rope_parameters", std::move(scaling));
  config.erase(kOriginal);  // it would overrule both
  // Transformers 4 reads LongRoPE's only here.
  if (rope.type == Type::LongRope) config.set(kOriginal, rope.original_positions);
}

}  // namespace trainer::recipes
