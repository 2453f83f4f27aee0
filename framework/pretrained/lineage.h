#pragma once

#include "framework/pretrained/pretrained.h"

namespace trainer {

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
  /// Gives the data what it needs of `files`.
  void inform(data::Options& options) const;
  void save(Scalars& checkpoint) const;
};

/// Where a job's weights come from, as far as a lineage cares.
struct Ancestor {
  Pretrained* pretrained;
  std::string pretrained_name;
  const Scalars* checkpoint;
  bool resuming;
};

/// Adds all but config.json to `lineage`. Collective.
void trace_lineage(const comm::World& world, const Ancestor& origin, const data::Options& data,
                   Lineage& lineage);

/// Notes what loading the fetched weights of `pretrained` does to them, and describes them for the
/// log. Collective.
std::string note_weights(const comm::World& world, const Pretrained& pretrained, Lineage& lineage);

}  // namespace trainer
