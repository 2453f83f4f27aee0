#include "framework/pretrained/pretrained.h"

#include <set>
#include <sstream>

#include <fmt/ranges.h>

#include "framework/comm/stop_request.h"
#include "framework/hub/hub.h"
#include "framework/hub/id.h"
#include "framework/nn/layers.h"
#include "framework/nn/token_tables.h"
#include "framework/pretrained/lineage.h"
#include "framework/weights/embeddings.h"
#include "framework/weights/model_files.h"
#include "framework/weights/peft_adapter.h"
#include "framework/weights/pretrained.h"
#include "framework/weights/unstacked.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

bool is_absent(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() == fs::file_type::not_found;
}

/// With save_original_format=False, Transformers 5 saves each layer of all experts as one tensor.
std::unique_ptr<weights::Source> with_separate_experts(std::unique_ptr<weights::Source> source,
                                                       nn::Model& model) {
  std::vector<weights::Stack> stacks;
  int64_t experts = 0;
  model.walk([&](nn::Module& module) {
    const auto* linear = dynamic_cast<nn::Linear*>(&module);
    if (!linear || linear->experts() == 0 || !source->shape_of(linear->name())) return;
    experts = linear->experts();
    stacks.push_back({linear->name()});
    for (const std::string& layer : linear->layer_names())
      stacks.back().matrices.push_back(layer + ".weight");
  });
  return stacks.empty() ? std::move(source)
                        : weights::unstacked(std::move(source), stacks, experts);
}

}  // namespace

std::string as_path(const std::string& typed) {
  fs::path path;
  config::Schema schema;
  schema.root().add("path", path, "");
  schema.bind(config::Node::map({{"path", typed}}));
  return path;
}

hub::HubObserver observer_for(Console& console) {
  constexpr double kSecondsBetweenLines = 3;
  return {.note = [&console](const std::string& line) { console.info("{}", line); },
          .progress =
              [&console, shown = std::string(), since = Stopwatch()](
                  const std::string& file, int64_t bytes, int64_t total) mutable {
                if (file == shown && bytes != total && since.seconds() < kSecondsBetweenLines)
                  return;
                shown = file;
                since = {};
                console.info("downloading {}: {}{}", file, format_bytes(bytes),
                             total > 0 ? " of " + format_bytes(total) : "");
              },
          .tick =
              [] {
                if (comm::stop_requested()) throw comm::StoppedAtStart{};
              }};
}

std::string settle_name(const comm::World& world, const std::string& typed,
                        const config::Node* before) {
  const std::string path = as_path(typed);
  const auto means_the_hub = [&] {
    if (!hub::is_hub_id(typed)) return false;
    if (before && (before->text() == typed || before->text() == path))
      return before->text() == typed;
    return is_absent(path);
  };
  return world.root_confirms(means_the_hub) ? typed : path;
}

ReadFile folder_reader(const comm::World& world, const fs::path& folder) {
  return [&world, folder](const std::string& name) {
    // A mark in front tells an empty file from none.
    const std::string marked = world.ask_root([&] {
      const std::optional<std::string> text = weights::read_pretrained_text(folder / name);
      return text ? '+' + *text : "";
    });
    return marked.empty() ? std::nullopt : std::optional(marked.substr(1));
  };
}

Pretrained::Pretrained(const comm::World& world, Console& console, const std::string& name)
    : world_(world), console_(console) {
  folder_ = ask_root([&] { return find(name); });
  if (!hub::is_hub_id(name)) folder_ = name;  // this rank's own, if it was relative
  follow_adapter();
}

void Pretrained::follow_adapter() {
  const fs::path file = folder_ / weights::kAdapterConfigFile;
  constexpr auto kRemedy = "set its base_model_name_or_path to the model's folder or hub id";
  const std::string base = ask_root([&]() -> std::string {
    const std::optional<weights::PeftBase> named = weights::base_of_peft_adapter(folder_);
    if (!named) return {};
    if (named->name.empty()) reject("{} names no base model; {}", file.string(), kRemedy);
    if (!is_absent(named->name) || !hub::is_hub_id(named->name)) return as_path(named->name);
    return named->name + (named->revision.empty() ? "" : "@" + named->revision);
  });
  if (base.empty()) return;
  adapter_folder_ = folder_;
  folder_ = ask_root([&] {
    try {
      const fs::path found = find(base);
      if (is_absent(found / weights::kAdapterConfigFile)) return found.string();
      reject("{} has an adapter of its own", base);
    } catch (const InputError& error) {
      reject("the base model of {} cannot be used; {}\n{}", file.string(), kRemedy, error.what());
    }
  });
}

std::string Pretrained::find(const std::string& name) {
  const std::optional<hub::HubId> id = hub::HubId::parse(name);
  if (!id) {
    if (!is_absent(name)) return name;
    reject(
        "model.pretrained: there is no folder {}; give a model's folder, or a hub id, "
        "as in openai-community/gpt2",
        name);
  }
  try {
    hub_ = std::make_unique<hub::HubRepository>(*id, observer_for(console_));
  } catch (const InputError& error) {
    reject("model.pretrained: cannot open {}\n  as a folder: there is no {}\n  as a hub id: {}",
           name, as_path(name), error.what());
  }
  return hub_->folder();
}

std::string Pretrained::ask_root(const std::function<std::string()>& work) const {
  std::string answer = world_.ask_root([&] {
    try {
      return work();
    } catch (const comm::StoppedAtStart&) {
      return std::string();
    }
  });
  if (comm::stop_agreed(world_)) throw comm::StoppedAtStart{};
  return answer;
}

std::string Pretrained::read_config() const {
  return ask_root([&] { return weights::read_pretrained_config(folder_); });
}

std::optional<std::string> Pretrained::read(const std::string& name) {
  const fs::path folder = ask_root([&] {
    if (is_adapter() && !is_absent(adapter_folder_ / name)) return adapter_folder_;
    return !hub_ || hub_->fetch(name) ? folder_ : fs::path();
  });
  return folder.empty() ? std::nullopt : folder_reader(world_, folder)(name);
}

std::vector<std::string> Pretrained::list_chat_templates() {
  std::istringstream lines(ask_root([&] {
    if (hub_) hub_->fetch_folder(kChatTemplateFolder);
    return fmt::format("{}", fmt::join(chat_templates_in(folder_), "\n"));
  }));
  std::vector<std::string> names;
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

std::string Pretrained::commit() const {
  return ask_root([&] { return hub_ ? hub_->commit() : ""; });
}

void Pretrained::fetch_weights() {
  ask_root([&] {
    if (!hub_) return "";
    hub_->fetch_weights();
    if (hub_->fetch(std::string(weights::kAdapterConfigFile)))
      hub_->fetch(std::string(weights::kAdapterFile));
    return "";
  });
}

bool Pretrained::has_adapter() const {
  return !is_absent(adapter_folder() / weights::kAdapterConfigFile);
}

weights::PeftAdapter Pretrained::open_adapter(const Architecture& recipe) const {
  return weights::open_peft_adapter(
      adapter_folder(), [&](const std::string& name) { return recipe.parameter_name(name); });
}

std::unique_ptr<weights::Source> Pretrained::open_stored_weights(const Architecture& recipe,
                                                                 nn::Model& model) const {
  const auto rename = [&](const std::string& name) { return recipe.parameter_name(name); };
  std::unique_ptr<weights::Source> source =
      with_separate_experts(weights::renamed(weights::open_safetensors(folder_), rename), model);
  if (const auto tables = nn::TokenTables::of(model); tables && config_ties_embeddings) {
    if (source->shape_of(tables->embedding)) {
      source = weights::with_alias(std::move(source), tables->embedding, tables->head);
    } else if (source->shape_of(tables->head)) {
      source = weights::with_alias(std::move(source), tables->head, tables->embedding);
    }
  }
  if (!has_adapter()) return source;
  const weights::PeftAdapter adapter = open_adapter(recipe);
  if (!merges_adapter) return weights::with_fallback(adapter.tensors, std::move(source));
  std::set<std::string> input_major;
  model.walk([&](nn::Module& module) {
    const auto* linear = dynamic_cast<nn::Linear*>(&module);
    if (linear && linear->projection().input_major) input_major.insert(linear->name());
  });
  return weights::with_peft_adapter(std::move(source), adapter, [&](const std::string& layer) {
    return input_major.contains(layer);
  });
}

std::unique_ptr<weights::Source> Pretrained::open_weights(const Architecture& recipe,
                                                          nn::Model& model) const {
  const std::optional<nn::TokenTables> tables = nn::TokenTables::of(model);
  const std::string hidden = config_ties_embeddings && tables && tables->tied() ? tables->head : "";
  return weights::renamed(open_stored_weights(recipe, model), [&](const std::string& name) {
    return name == hidden ? std::nullopt : std::optional(name);
  });
}

bool Pretrained::stores_untied_head(const Architecture& recipe) const {
  return world_.root_confirms([&] {
    const std::unique_ptr<nn::Model> model = recipe.build();
    const std::optional<nn::TokenTables> tables = nn::TokenTables::of(*model);
    if (!tables || !tables->tied()) return false;
    try {
      const auto source = open_stored_weights(recipe, *model);
      return source->shape_of(tables->embedding) &&
             !weights::are_equal(*source, tables->embedding, tables->head);
    } catch (const InputError&) {
      return false;  // A plan needs no weights, and a load names the fault.
    }
  });
}

}  // namespace trainer
