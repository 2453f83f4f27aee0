#pragma once

#include "framework/engine/origin.h"

namespace trainer::engine {

inline const std::string kChatTemplate = "chat_template.jinja";
inline const std::string kChatTemplateFolder = "additional_chat_templates";

/// The names, from `folder`, of the templates in its kChatTemplateFolder.
std::vector<std::string> chat_templates_in(const std::filesystem::path& folder);

/// Empty unless `pretrained_name` is a folder with weights.
std::string fingerprint_of(const std::string& pretrained_name);

/// What a run keeps of the Transformers model that it began with, in this job or an earlier one.
struct Lineage {
  std::string config_json;                   ///< Empty if the weights began with the seed.
  std::map<std::string, std::string> files;  ///< Generation settings and chat templates, by name.
  std::string commit;        ///< That model.pretrained stood for on the hub; empty for a folder.
  std::string fingerprint;   ///< Of the weights in that folder.
  bool had_adapter = false;  ///< Which an earlier job merged into the weights.
  bool is_from_checkpoint = false;

  /// generation_config.json, or an empty map.
  config::Node generation_config() const;
};

/// Collective. A simulated job gets only the config.json that it passes.
Lineage trace_lineage(const Runtime& runtime, const Origin& origin, const data::Options& data,
                      std::string config_json);

}  // namespace trainer::engine
