#include "recipes/llama/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace trainer::recipes {

void RopeConfig::declare(config::Section model) {
  model.add("rope_theta", theta, "Base of the rotary frequencies").above(0);
  config::Section scaling = model.section("rope_scaling");
  scaling.choice("rope_type", type, {"default", "linear", "llama3"},
                 "The RoPE scaling for long contexts");
  scaling.add("factor", factor, "The factor by which RoPE scaling stretches the context").above(0);
  scaling
      .add("low_freq_factor", low_freq_factor,
           "llama3: frequencies with fewer rotations than this in the original context are scaled "
           "in full")
      .above(0);
  scaling
      .add("high_freq_factor", high_freq_factor,
           "llama3: frequencies with more rotations than this are not scaled")
      .above(0);
  scaling
      .add("original_max_position_embeddings", original_positions, "llama3: the original context")
      .at_least(1);
}

void RopeConfig::translate(config::Node& pretrained) {
  config::Node scaling = config::Node::map();
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const config::Node* given = pretrained.find(key);
    if (given && !given->is_null() && *given != config::Node::map()) scaling = *given;
  }
  if (const config::Node* inner = scaling.find("rope_theta")) pretrained.set("rope_theta", *inner);
  if (const config::Node* old = scaling.find("type"); old && !scaling.find("rope_type"))
    scaling.set("rope_type", config::Node(*old));
  if (const config::Node* partial = scaling.find("partial_rotary_factor"))
    pretrained.set("partial_rotary_factor", *partial);
  for (const auto& [key, value] : scaling.entries()) {
    if (value.is_map())
      reject(
          "{}: RoPE has settings for {} layers alone, which is not implemented; only models with "
          "one RoPE can be loaded",
          value.origin(), key);
  }
  if (const config::Node* type = scaling.find("rope_type")) {
    const bool llama3 = type->text() == "llama3";
    const bool linear = type->text() == "linear";
    for (const auto& [key, needed] : {std::pair{"factor", llama3 || linear},
                                      {"low_freq_factor", llama3},
                                      {"high_freq_factor", llama3}}) {
      if (needed && !scaling.find(key)) scaling.set(key, config::Node::missing());
    }
    constexpr const char* kOriginal = "original_max_position_embeddings";
    const config::Node* original = pretrained.find(kOriginal);
    if (!original && !scaling.find(kOriginal))
      original = pretrained.find("max_position_embeddings");
    if (llama3 && original) scaling.set(kOriginal, *original);
  }
  pretrained.set("rope_scaling", std::move(scaling));
}

void RopeConfig::respell(config::Node& config) const {
  config::Node scaling = *config.find("rope_scaling");
  std::erase_if(scaling.entries(), [&](const auto& entry) {
    return type != Type::Llama3 && entry.first != "rope_type" &&
           (type != Type::Linear || entry.first != "factor");
  });
  config.set("rope_scaling", type == Type::Default ? config::Node() : scaling);
  scaling.set("rope_theta", theta);
  config.set("rope_parameters", std::move(scaling));
  config.erase("original_max_position_embeddings");  // it would overrule both
}

std::vector<float> RopeConfig::frequencies(int64_t head_dim) const {
  if (type == Type::Llama3 && high_freq_factor <= low_freq_factor) {
    reject("model.rope_scaling.high_freq_factor must be above low_freq_factor ({})",
           low_freq_factor);
  }
  if (type == Type::Default && factor != 1) {
    reject(
        "model.rope_scaling.factor does nothing alone; set model.rope_scaling.rope_type to linear "
        "or llama3");
  }
  std::vector<float> all;
  for (int64_t i = 0; i < head_dim; i += 2) {
    // Rounded as Transformers rounds, since the position multiplies any difference.
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    const double base = 1.0F / static_cast<float>(std::pow(theta, exponent));
    double kept = type == Type::Default ? 1 : 0;
    if (type == Type::Llama3) {
      const double turns = static_cast<double>(original_positions) * base / (2 * std::numbers::pi);
      kept = std::clamp((turns - low_freq_factor) / (high_freq_factor - low_freq_factor), 0.0, 1.0);
    }
    all.push_back(static_cast<float>(kept * base + (1 - kept) * base / factor));
  }
  return all;
}

}  // namespace trainer::recipes
