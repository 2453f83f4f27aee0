#include "framework/engine/pretrained.h"

#include "framework/engine/state.h"
#include "framework/engine/stop_request.h"
#include "framework/weights/pretrained.h"

namespace trainer::engine {
namespace {

namespace fs = std::filesystem;

/// Spelled as the value of any other key that is a path.
std::string as_path(const std::string& typed) {
  fs::path path;
  config::Schema schema;
  schema.root().add("path", path, "");
  schema.bind(config::Node::map({{"path", typed}}));
  return path;
}

bool is_absent(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() == fs::file_type::not_found;
}

weights::HubObserver observer_for(Console& console) {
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
                if (stop_requested()) throw StoppedAtStart{};
              }};
}

}  // namespace

void settle_pretrained(Job& job) {
  std::optional<std::string>& name = job.settings.model.pretrained;
  if (!name) return;
  const std::string typed = *name;
  const std::string path = as_path(typed);
  const auto means_the_hub = [&] {
    if (!weights::is_hub_id(typed)) return false;
    if (job.resuming) {
      const config::Node saved = provenance_of(*job.checkpoint).config;
      const config::Node* before = saved.find("model.pretrained");
      if (before && (before->text() == typed || before->text() == path))
        return before->text() == typed;
    }
    return is_absent(path);
  };
  if (!job.world.root_confirms(means_the_hub)) name = path;
}

Pretrained::Pretrained(const Process& process, const std::string& name)
    : world_(process.world), console_(process.console) {
  folder_ = ask_root([&] { return find(name); });
  if (!weights::is_hub_id(name)) folder_ = name;  // this rank's own, if it was relative
}

std::string Pretrained::find(const std::string& name) {
  const std::optional<weights::HubId> id = weights::HubId::parse(name);
  if (!id) {
    if (!is_absent(name)) return name;
    reject(
        "model.pretrained: there is no folder {}; give a model's folder, or a hub id, "
        "as in openai-community/gpt2",
        name);
  }
  try {
    hub_ = std::make_unique<weights::HubModel>(*id, observer_for(console_));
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
    } catch (const StoppedAtStart&) {
      return std::string();
    }
  });
  if (stop_agreed(world_)) throw StoppedAtStart{};
  return answer;
}

std::string Pretrained::read_config() const {
  return ask_root([&] { return weights::read_pretrained_config(folder_); });
}

std::optional<std::string> Pretrained::read(const std::string& name) {
  // A mark in front tells an empty file from none.
  const std::string marked = ask_root([&]() -> std::string {
    if (hub_ && !hub_->fetch(name)) return {};
    const std::optional<std::string> text = weights::read_pretrained_text(folder_ / name);
    return text ? '+' + *text : "";
  });
  return marked.empty() ? std::nullopt : std::optional(marked.substr(1));
}

void Pretrained::fetch_weights() {
  ask_root([&] {
    if (hub_) hub_->fetch_weights();
    return "";
  });
}

std::unique_ptr<weights::Source> Pretrained::open_weights(const Recipe& recipe) const {
  return weights::renamed(weights::open_safetensors(folder_),
                          [&](const std::string& name) { return recipe.parameter_name(name); });
}

}  // namespace trainer::engine
