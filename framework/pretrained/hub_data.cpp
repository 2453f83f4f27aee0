#include "framework/pretrained/hub_data.h"

#include <sstream>

#include "framework/comm/stop_request.h"
#include "framework/hub/dataset.h"
#include "framework/pretrained/lineage.h"
#include "framework/tokenizer/tokenizer.h"
#include "framework/weights/model_files.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using Kind = hub::HubRepository::Kind;

/// As World::ask_root, for a download that a stop request interrupts.
std::string on_root(const comm::World& world, const std::function<std::string()>& download) {
  std::string answer;
  comm::agree_or_stop(world, [&] {
    if (world.is_root()) answer = download();
  });
  return world.ask_root([&] { return answer; });
}

/// Returns its folder.
std::string download_tokenizer(const hub::HubId& id, Console& console) {
  hub::HubRepository repository(id, observer_for(console), Kind::Tokenizer);
  for (const char* name : tokenizer::kTokenizerCompanions) repository.fetch(name);
  repository.fetch(std::string(weights::kGenerationConfigFile));
  if (repository.fetch(kChatTemplate)) repository.fetch_folder(kChatTemplateFolder);
  return fs::absolute(repository.folder());
}

void fetch_tokenizer(const comm::World& world, Console& console, const config::Node& resumed,
                     bool reads_data, data::Options& options) {
  if (!options.tokenizer_is_path()) return;
  std::string& name = options.tokenizer;
  const config::Node* before = resumed.find("data.tokenizer");
  name = name.ends_with(".json") ? as_path(name) : settle_name(world, name, before);
  const std::optional<hub::HubId> id = hub::HubId::parse(name);
  // The checkpoint has its own copy, so generating and exporting need no hub.
  if (!id || (!reads_data && before && before->text() == name)) return;
  options.hub_tokenizer = on_root(world, [&] {
    try {
      return download_tokenizer(*id, console);
    } catch (const InputError& error) {
      reject(
          "data.tokenizer: cannot open {}, and it is not auto, bytes or chars\n  as a path: there "
          "is no {}\n  as a hub id: {}",
          name, as_path(name), error.what());
    }
  });
}

/// Returns the files' paths, one on each line.
std::string download_dataset(const std::string& key, const std::string& entry, Console& console) {
  const auto name = hub::DatasetName::parse(entry);
  hub::HubRepository repository(name.id, observer_for(console), Kind::Dataset);
  const std::vector<std::string> files = name.select(repository.files(), data::split_for(key));
  console.info("{}: {} is {}{} at commit {}", key, entry, files[0],
               files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "",
               repository.commit());
  if (files[0].find("/partial-") != std::string::npos)
    console.warn("{}: the hub has converted only the first part of this split", key);
  std::string lines;
  for (const std::string& file : files) {
    if (!repository.fetch(file)) {
      reject(
          "{} is not in the cache, and cannot be downloaded now; run with mode=prepare where "
          "the hub can be reached",
          file);
    }
    lines += fs::absolute(repository.folder() / file).string() + '\n';
  }
  return lines;
}

void fetch_dataset(const comm::World& world, Console& console, const std::string& key,
                   const fs::path& entry, data::Options& options) {
  if (!data::is_on_hub(entry)) return;
  std::istringstream lines(on_root(world, [&] {
    try {
      return download_dataset(key, entry, console);
    } catch (const InputError& error) {
      reject("{}: {}: {}", key, entry.string(), error.what());
    }
  }));
  std::vector<fs::path> files;
  for (std::string file; std::getline(lines, file);) files.emplace_back(file);
  options.hub_files[{key, entry}] = std::move(files);
}

}  // namespace

void fetch_hub_data(const comm::World& world, Console& console, const config::Node& resumed,
                    DataUse use, data::Options& options) {
  const bool reads_data = use != DataUse::Placeholder && use != DataUse::Plan;
  fetch_tokenizer(world, console, resumed, reads_data, options);
  if (!reads_data) return;
  // The smaller one goes first, so that a mistake in its name shows before a long download.
  for (const fs::path& entry : options.val_path)
    fetch_dataset(world, console, "data.val_path", entry, options);
  const bool may_learn_characters = options.tokenizer == "chars" && !resumed.find("model");
  if (use == DataUse::Evaluate && !options.val_path.empty() && !may_learn_characters) return;
  for (size_t at = 0; at < options.path.size(); ++at) {
    if (at >= options.weights.size() || options.weights[at] > 0)
      fetch_dataset(world, console, "data.path", options.path[at], options);
  }
}

}  // namespace trainer
