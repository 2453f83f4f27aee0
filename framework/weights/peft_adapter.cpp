#include "framework/weights/peft_adapter.h"

#include <algorithm>
#include <cmath>

#include "framework/base/error.h"
#include "framework/config/yaml.h"
#include "framework/weights/merged.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {
namespace {

namespace fs = std::filesystem;
using config::Node;

[[noreturn]] void refuse(const fs::path& file, const std::string& cause) {
  reject(
      "{}: {}; merge the adapter with PEFT's merge_and_unload and save_pretrained, or move {} away "
      "to use the model without it",
      file.string(), cause, kAdapterConfigFile);
}

bool is_on(const Node* value) {
  if (!value || value->is_null()) return false;
  if (value->is_list() || value->is_map())
    return !value->items().empty() || !value->entries().empty();
  return *value != Node(false);
}

void check_is_plain_lora(const Node& config, const fs::path& file) {
  const Node* type = config.child("peft_type");
  if (!type || type->text() != "LORA") refuse(file, "only the peft_type LORA is implemented");
  for (const char* key : {"use_dora", "use_qalora", "lora_bias", "target_parameters",
                          "rank_pattern", "alpha_pattern", "layer_replication",
                          "trainable_token_indices", "alora_invocation_tokens", "arrow_config"}) {
    if (is_on(config.child(key))) refuse(file, fmt::format("{} is not implemented", key));
  }
  // The others, such as PiSSA, change the base weights as the adapter is loaded.
  const Node* init = config.child("init_lora_weights");
  if (init && init->is_string() && init->text() != "gaussian" && init->text() != "eva" &&
      init->text() != "orthogonal")
    refuse(file, fmt::format("init_lora_weights {} is not implemented", init->text()));
}

double positive_number(const Node& config, const char* key, const fs::path& file) {
  constexpr double kPeftDefault = 8;
  const Node* value = config.child(key);
  if (!value) return kPeftDefault;
  if (!value->is_number() || value->number() <= 0)
    refuse(file, fmt::format("{} is not a number above 0", key));
  return value->number();
}

Node read_config(const fs::path& file) {
  return config::parse_json(read_pretrained_text(file).value_or(""), file);
}

std::vector<std::string> texts_of(const Node* list) {
  std::vector<std::string> texts;
  if (!list) return texts;
  for (const Node& item : list->items()) texts.push_back(item.text());
  return texts;
}

constexpr std::string_view kDown = ".lora_A.weight";

}  // namespace

PeftAdapter open_peft_adapter(
    const fs::path& folder,
    const std::function<std::optional<std::string>(const std::string&)>& rename) {
  const fs::path config_file = folder / kAdapterConfigFile;
  const Node config = read_config(config_file);
  check_is_plain_lora(config, config_file);
  const double rank = positive_number(config, "r", config_file);
  if (std::error_code unknown; !exists(folder / kAdapterFile, unknown))
    refuse(config_file, fmt::format("there is no {} beside it", kAdapterFile));

  const Node* dropout = config.child("lora_dropout");
  PeftAdapter adapter{.alpha = positive_number(config, "lora_alpha", config_file) *
                               (is_on(config.child("use_rslora")) ? std::sqrt(rank) : 1),
                      .dropout = dropout && dropout->is_number() ? dropout->number() : 0,
                      .target_modules = texts_of(config.child("target_modules")),
                      .modules_to_save = texts_of(config.child("modules_to_save"))};
  adapter.tensors = renamed(open_safetensors_file(folder / kAdapterFile), [&](std::string name) {
    if (name.starts_with(kPeftPrefix)) name.erase(0, kPeftPrefix.size());
    constexpr std::string_view kWrapped = ".base_layer";
    if (const size_t at = name.find(kWrapped); at != std::string::npos)
      name.erase(at, kWrapped.size());
    return rename(name);
  });
  for (const std::string& name : adapter.tensors->names()) {
    if (name.find(".lora_embedding_") != std::string::npos)
      refuse(config_file, "an adapter on an embedding is not implemented");
    if (!name.ends_with(kDown)) continue;
    const Shape shape = adapter.tensors->shape_of(name).value_or(Shape{});
    if (shape.empty() || static_cast<double>(shape[0]) != rank)
      refuse(config_file, fmt::format("r is not the rank of {}", name));
    adapter.rank = shape[0];
    adapter.layers.push_back(name.substr(0, name.size() - kDown.size()));
  }
  return adapter;
}

std::optional<PeftBase> base_of_peft_adapter(const fs::path& folder) {
  std::error_code unknown;
  if (exists(folder / kConfigFile, unknown) || !exists(folder / kAdapterConfigFile, unknown))
    return std::nullopt;
  const Node config = read_config(folder / kAdapterConfigFile);
  const auto text_of = [&](const char* key) {
    const Node* value = config.child(key);
    return value && value->is_string() ? value->text() : "";
  };
  return PeftBase{text_of("base_model_name_or_path"), text_of("revision")};
}

std::unique_ptr<Source> with_peft_adapter(
    std::shared_ptr<Source> base, const PeftAdapter& adapter,
    const std::function<bool(const std::string& layer)>& is_input_major) {
  std::vector<Correction> corrections;
  corrections.reserve(adapter.layers.size());
  for (const std::string& layer : adapter.layers) {
    corrections.push_back({layer + ".weight", layer + std::string(kDown), layer + ".lora_B.weight",
                           is_input_major(layer)});
  }
  const auto rank = static_cast<double>(std::max<int64_t>(adapter.rank, 1));
  return merged(with_fallback(adapter.tensors, std::move(base)), corrections,
                static_cast<float>(adapter.alpha / rank));
}

}  // namespace trainer::weights
