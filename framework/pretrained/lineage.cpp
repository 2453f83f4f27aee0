#include "framework/pretrained/lineage.h"

#include <algorithm>

#include "framework/config/yaml.h"
#include "framework/io/json_line.h"
#include "framework/runs/identity.h"
#include "framework/tokenizer/token_ids.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

const std::string kGenerationConfig(weights::kGenerationConfigFile);
const std::string kPretrainedFilePrefix = "pretrained_file.";

bool is_kept(const fs::path& name) {
  return name == kGenerationConfig || name == kChatTemplate ||
         (name.parent_path() == kChatTemplateFolder && name.extension() == ".jinja");
}

void read_files(const ReadFile& read,
                const std::function<std::vector<std::string>()>& list_templates, Files& files) {
  const auto keep = [&](const std::string& name) {
    std::optional<std::string> text = read(name);
    if (!text || text->empty()) return false;
    files[name] = std::move(*text);
    return true;
  };
  keep(kGenerationConfig);
  if (keep(kChatTemplate)) std::ranges::for_each(list_templates(), keep);
}

void inherit_files(const Ancestor& origin, Files& files) {
  if (origin.pretrained) {
    read_files([&](const std::string& name) { return origin.pretrained->read(name); },
               [&] { return origin.pretrained->list_chat_templates(); }, files);
  }
  if (!origin.checkpoint) return;
  for (const auto& [key, text] : origin.checkpoint->texts) {
    if (!key.starts_with(kPretrainedFilePrefix)) continue;
    const std::string name = key.substr(kPretrainedFilePrefix.size());
    if (is_kept(name)) files[name] = text;
  }
}

void read_files_beside_tokenizer(fs::path folder, Files& files) {
  if (std::error_code unknown; !is_directory(folder, unknown)) folder = folder.parent_path();
  read_files([&](const std::string& name) { return weights::read_pretrained_text(folder / name); },
             [&] { return chat_templates_in(folder); }, files);
}

}  // namespace

std::vector<std::string> chat_templates_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(folder / kChatTemplateFolder, absent)) {
    const fs::path name = kChatTemplateFolder / file.filename();
    if (is_kept(name)) names.push_back(name);
  }
  return names;
}

std::string fingerprint_of(const std::string& pretrained_name) {
  const std::string samples =
      fs::path(pretrained_name).is_absolute() ? weights::sample_weights(pretrained_name) : "";
  return samples.empty() ? "" : runs::text_hash(samples);
}

void trace_lineage(const comm::World& world, const Ancestor& origin, const data::Options& data,
                   Lineage& lineage) {
  lineage.is_from_checkpoint = origin.checkpoint != nullptr;
  if (origin.pretrained) {
    lineage.commit = origin.pretrained->commit();
    lineage.fingerprint = world.ask_root([&] { return fingerprint_of(origin.pretrained_name); });
  }
  if (origin.resuming) {
    const Scalars& saved = *origin.checkpoint;
    if (saved.texts.contains("pretrained_commit"))
      lineage.commit = saved.texts.at("pretrained_commit");
    if (saved.texts.contains("pretrained_fingerprint"))
      lineage.fingerprint = saved.texts.at("pretrained_fingerprint");
    lineage.had_adapter = saved.counters.contains("pretrained_had_adapter");
  }
  // They speak of the model's own tokenizer, so they do not go with another.
  if (origin.resuming || data.tokenizer == "auto") inherit_files(origin, lineage.files);
  world.agree([&] {
    // Any other is a word, or a hub id that the job had no need to fetch.
    if (data.tokenizer_path().is_absolute())
      read_files_beside_tokenizer(data.tokenizer_path(), lineage.files);
  });
}

std::string note_weights(const comm::World& world, const Pretrained& pretrained, Lineage& lineage) {
  lineage.had_adapter =
      pretrained.merges_adapter && world.root_confirms([&] { return pretrained.has_adapter(); });
  return pretrained.folder().string() + (lineage.had_adapter ? ", with its adapter merged in" : "");
}

void Lineage::inform(data::Options& options) const {
  options.generation_stop_ids = tokenizer::token_ids_in(generation_config(), "eos_token_id");
  options.model_files = files;
}

void Lineage::save(Scalars& checkpoint) const {
  if (!config_json.empty()) checkpoint.texts["pretrained_config"] = config_json;
  if (!commit.empty()) checkpoint.texts["pretrained_commit"] = commit;
  if (!fingerprint.empty()) checkpoint.texts["pretrained_fingerprint"] = fingerprint;
  if (had_adapter) checkpoint.counters["pretrained_had_adapter"] = 1;
  for (const auto& [name, text] : files) checkpoint.texts[kPretrainedFilePrefix + name] = text;
}

config::Node Lineage::generation_config() const {
  const auto file = files.find(kGenerationConfig);
  if (file == files.end()) return config::Node::map();
  try {
    config::Node config = config::parse_json(with_null_for_nan(file->second), kGenerationConfig);
    if (!config.is_map()) reject("{}: not a JSON object", kGenerationConfig);
    return config;
  } catch (const InputError& error) {
    // The copy in a checkpoint cannot be corrected, and Transformers too does without such a file.
    if (is_from_checkpoint) return config::Node::map();
    reject("{}; correct it, or remove it from the model's folder", error.what());
  }
}

}  // namespace trainer
