#include <nlohmann/json.hpp>

#include "framework/config/scalar.h"
#include "framework/config/yaml.h"
#include "framework/engine/load.h"
#include "framework/engine/state.h"
#include "framework/io/atomic_folder.h"
#include "framework/modes/export_adapter.h"
#include "framework/modes/modes.h"
#include "framework/pretrained/derived.h"
#include "framework/tokenizer/token_ids.h"
#include "framework/transforms/lora_base.h"
#include "framework/transforms/saved_lora.h"
#include "framework/weights/initializer.h"
#include "framework/weights/loader.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"
#include "framework/weights/safetensors_writer.h"

namespace trainer::modes {
namespace {

namespace fs = std::filesystem;
using config::Node;
using nlohmann::json;

json to_json(const Node& node) {
  if (node.kind() == Node::Kind::Bool) return node.boolean();
  if (node.kind() == Node::Kind::Int) return node.integer();
  if (node.is_number()) return node.number();
  if (node.is_null()) return nullptr;
  if (!node.is_list() && !node.is_map()) return node.text();
  json all = node.is_list() ? json::array() : json::object();
  for (const Node& item : node.items()) all.push_back(to_json(item));
  for (const auto& [key, value] : node.entries()) all[key] = to_json(value);
  return all;
}

using Files = std::map<std::string, std::string>;

int64_t max_shard_bytes(const weights::ExportOptions& options) {
  if (const std::optional<int64_t> bytes = config::parse_size(options.max_shard_size))
    return *bytes;
  reject(
      "export.max_shard_size: '{}' is not a size; write a number and its unit, as in 5GB or 500MiB",
      options.max_shard_size);
}

/// Runs on rank 0.
struct Exporter {
  Exported describe() const {
    const bool is_pretrained = !spec.lineage.config_json.empty();
    Node config =
        is_pretrained ? config::parse_json(spec.lineage.config_json, "config.json") : Node::map();
    config::Schema schema;
    spec.recipe->declare(schema.root());
    const Node declared = schema.dump();
    for (const auto& [key, value] : declared.entries()) config.set(key, value);
    config.set("model_type", *spec.config.find("model.recipe"));
    for (const char* spelling : {"dtype", "torch_dtype"}) {
      config.set(spelling, weights::ExportOptions::kTypeNames.at(
                               static_cast<size_t>(spec.settings.exporting.dtype)));
    }
    return spec.recipe->to_transformers(std::move(config), is_pretrained);
  }

  std::unique_ptr<weights::Source> open_weights() const {
    if (origin.pretrained) return origin.pretrained->open_weights(*spec.recipe, model);
    const bool merges = spec.settings.exporting.lora == weights::ExportOptions::Lora::Merged;
    if (merges && transforms::saved_lora(origin.saved()).enabled())
      runtime.console.info("the adapters are merged in; export.lora=adapter writes them alone");
    if (transforms::saved_lora(origin.saved()).base == transforms::LoraOptions::Base::Nf4)
      runtime.console.info(
          "the frozen weights are the dequantized NF4 ones that the run trained on");
    return weights::renamed(
        merges ? transforms::with_adapters_merged(origin.saved(), model)
               : transforms::with_plain_weights(origin.checkpoint, engine::kWeightPrefix, model),
        [merges](const std::string& name) {
          return name.starts_with(engine::kWeightPrefix) && (merges || !transforms::is_added(name))
                     ? std::optional(name.substr(engine::kWeightPrefix.size()))
                     : std::nullopt;
        });
  }

  void write_folder(const Files& texts, std::string_view config_name, const Node& config,
                    const weights::Source& source,
                    const std::function<void(const fs::path&, DType)>& write_weights) const {
    constexpr std::array kTypes{DType::F32, DType::BF16, DType::F16};
    const weights::ExportOptions& options = spec.settings.exporting;
    runtime.console.info("weights from {}", source.description());
    AtomicFolder temporary(options.dir.value_or(""), std::string(config_name));
    temporary.main_file().append(to_json(config).dump(2) + "\n");
    for (const auto& [name, text] : texts) {
      const fs::path file = temporary.path() / name;
      fs::create_directory(file.parent_path());
      replace_file(file, text);
    }
    write_weights(temporary.path(), kTypes.at(static_cast<size_t>(options.dtype)));
    temporary.commit();
  }

  /// Initializes the optional tensors that `source` lacks, as a run would.
  std::unique_ptr<weights::Source> completed(std::unique_ptr<weights::Source> source) const {
    std::vector<weights::FreshTensor> absent;
    for (const nn::Parameter* parameter : model.parameters()) {
      for (const nn::NamedTensor& part : parameter->parts()) {
        if (!part.optional || source->shape_of(part.name)) continue;
        absent.push_back({part.name, part.shape, part.init});
        runtime.console.info("not among the weights, so initialized from seed {}: {}",
                             spec.settings.seed, part.name);
      }
    }
    return weights::with_fallback(
        std::move(source), weights::make_initializer(spec.settings.seed, std::move(absent), 1));
  }

  void write_model(const Exported& exported) const {
    const std::shared_ptr<weights::Source> source =
        grown_to_fit(completed(open_weights()), spec.inherited_model, model, runtime.console);
    weights::check_tensors(*source, engine::weight_pieces(model, runtime.device, ""),
                           [](const std::string&) { return false; });
    std::map<std::string, Shape> tensors;
    for (const nn::Parameter* parameter : exported.model->parameters()) {
      for (const nn::NamedTensor& part : parameter->parts()) tensors[part.name] = part.shape;
    }
    write_folder(exported.files, weights::kConfigFile, exported.config, *source,
                 [&](const fs::path& folder, DType dtype) {
                   weights::write_model_safetensors(
                       *source, tensors, dtype, max_shard_bytes(spec.settings.exporting), folder);
                 });
  }

  void write_adapters(const Exported& exported) const {
    Node config =
        describe_adapters(origin.saved(), model, exported.config, spec.lineage, runtime.console);
    // Without a base, they are for the model that export.lora=base writes.
    const std::string prefix = config.find("base_model_name_or_path")->is_null()
                                   ? "model."
                                   : spec.recipe->prefix_in_base_model();
    confine_adapters(config, prefix);
    const std::unique_ptr<weights::Source> source = open_adapters(origin.saved(), model, prefix);
    std::map<std::string, Shape> tensors;
    for (const std::string& name : source->names())
      tensors[name] = source->shape_of(name).value_or(Shape{});
    write_folder(exported.files, weights::kAdapterConfigFile, config, *source,
                 [&](const fs::path& folder, DType dtype) {
                   OutputFile file(folder / weights::kAdapterFile);
                   weights::write_safetensors(*source, tensors, dtype, file);
                   file.sync_and_close();
                 });
  }

  /// Where there is a generation_config.json, Transformers stops only at the ids that it lists.
  void add_stop_ids(Exported& exported) const {
    const auto file = exported.files.find(std::string(weights::kGenerationConfigFile));
    if (file == exported.files.end()) return;
    Node settings = spec.lineage.generation_config();
    std::vector<int64_t> ids = tokenizer::token_ids_in(settings, "eos_token_id");
    const size_t listed = ids.size();
    for (const int64_t id : tokenizer::token_ids_in(exported.config, "eos_token_id")) {
      if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
    if (ids.size() == listed) return;
    settings.set("eos_token_id", Node::list({ids.begin(), ids.end()}));
    file->second = to_json(settings).dump(2) + "\n";
  }

  void write() const {
    Exported exported = describe();
    if (exported.files.empty())
      runtime.console.warn(
          "this model has no tokenizer that Transformers reads, so none is exported");
    exported.files.insert(spec.lineage.files.begin(), spec.lineage.files.end());
    add_stop_ids(exported);
    if (spec.settings.exporting.lora == weights::ExportOptions::Lora::Adapter) {
      write_adapters(exported);
    } else {
      write_model(exported);
    }
  }

  const engine::Runtime& runtime;
  const engine::Origin& origin;
  const engine::Resolved& spec;
  nn::Model& model;  // built, but not loaded
};

}  // namespace

ExitCode export_model(const engine::Runtime& runtime, const engine::Settings& settings) {
  const engine::Origin origin = engine::find_origin(runtime, settings, {.needs_weights = true});
  const engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Placeholder);
  const std::unique_ptr<nn::Model> model = spec.recipe->build();
  const fs::path folder = settings.exporting.dir.value_or("");
  const auto on_root = [&](const std::function<void()>& work) {
    runtime.world.agree([&] {
      if (runtime.world.is_root()) work();
    });
  };
  const bool has_adapters = origin.checkpoint && transforms::saved_lora(origin.saved()).enabled();
  if (settings.exporting.lora != weights::ExportOptions::Lora::Merged && !has_adapters) {
    reject("export.lora: {} has no adapters; remove the key, or choose a run that had lora.rank",
           origin.checkpoint ? origin.checkpoint->description()
                             : origin.pretrained->folder().string());
  }
  max_shard_bytes(settings.exporting);  // for its fault, before any download
  on_root([&] { AtomicFolder::check_free(folder); });
  if (origin.pretrained) {
    origin.pretrained->fetch_weights();
    origin.pretrained->merges_adapter = true;
  }
  engine::reading_checkpoint(runtime, origin, [&] {
    on_root([&] { Exporter{runtime, origin, spec, *model}.write(); });
  });
  runtime.console.info("wrote {}", folder.string());
  return kDone;
}

}  // namespace trainer::modes
