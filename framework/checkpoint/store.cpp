#include "framework/checkpoint/store.h"

#include <algorithm>
#include <charconv>

#include "framework/checkpoint/manifest.h"
#include "framework/config/error.h"
#include "framework/weights/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";

/// Without the slash that a shell's completion adds.
fs::path trimmed(const fs::path& folder) {
  return folder.has_filename() ? folder : folder.parent_path();
}

std::optional<int64_t> step_of(const fs::path& folder) {
  const std::string name = trimmed(folder).filename();
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  if (step < 0 || step_folder({}, step) != name) return std::nullopt;
  return step;
}

}  // namespace

fs::path step_folder(const fs::path& checkpoints, int64_t step) {
  return checkpoints / fmt::format("{}{:08}", kStepPrefix, step);
}

std::vector<Entry> list(const fs::path& checkpoints) {
  std::error_code error;
  const fs::directory_iterator listing(checkpoints, error);
  // A folder that cannot be read must not pass for an empty one: the run would start afresh.
  if (error && error != std::errc::no_such_file_or_directory) {
    reject("cannot list the checkpoints in {}: {}{}", checkpoints.string(), error.message(),
           error == std::errc::not_a_directory ? "; name a folder, and not a file" : "");
  }
  std::vector<Entry> entries;
  for (const fs::directory_entry& entry : listing) {
    const std::optional<int64_t> step = step_of(entry);
    if (step && is_checkpoint(entry)) entries.push_back({*step, entry});
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.step < b.step; });
  return entries;
}

bool is_checkpoint(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  if (!fs::is_directory(folder, ignored)) return false;
  // An exported model may be named after its step too.
  return has(kManifestName) || has(kViewName) || (step_of(folder) && !has("config.json"));
}

fs::path set_aside(const fs::path& folder) {
  const fs::path source = fs::absolute(trimmed(folder));
  const std::string name = "damaged-" + source.filename().string();
  fs::path target = source.parent_path() / name;
  for (int copy = 2; fs::exists(fs::symlink_status(target)); ++copy) {
    target.replace_filename(fmt::format("{}-{}", name, copy));
  }
  fs::rename(source, target);
  weights::sync_folder(source.parent_path());
  return target;
}

}  // namespace trainer::checkpoint
