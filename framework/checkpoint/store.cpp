#include "framework/checkpoint/store.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "framework/base/error.h"
#include "framework/checkpoint/manifest.h"
#include "framework/io/input_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr size_t kIdLength = 16;

/// Without the slash that a shell's completion adds.
fs::path trimmed(const fs::path& folder) {
  return folder.has_filename() ? folder : folder.parent_path();
}

bool is_rank_file(const std::string& name) {
  const size_t dash = name.find('-');
  if (dash == std::string::npos) return false;
  int rank = -1;
  std::from_chars(name.data() + dash + 1, name.data() + name.size(), rank);
  const std::string id = name.substr(name.rfind('-') + 1, kIdLength);
  return id.size() == kIdLength &&
         (name == rank_file_name(id, rank) || name == frozen_file_name(id, rank));
}

std::vector<Entry> list_with(const fs::path& checkpoints, int retries) {
  std::error_code error;
  const fs::directory_iterator listing(checkpoints, error);
  // A folder that cannot be read must not pass for an empty one: the run would start afresh.
  if (error && error != std::errc::no_such_file_or_directory) {
    reject("cannot list the checkpoints in {}: {}{}", checkpoints.string(), error.message(),
           error == std::errc::not_a_directory ? "; name a folder, and not a file" : "");
  }
  std::vector<Entry> entries;
  bool is_stale = false;
  for (const fs::directory_entry& entry : listing) {
    const std::optional<int64_t> step = step_of(entry);
    if (!step) continue;
    if (is_checkpoint(entry)) {
      entries.push_back({*step, entry});
    } else if (!is_present(entry)) {
      is_stale = true;  // retention has just removed it, so there is a newer one
    }
  }
  if (is_stale && entries.empty() && retries > 0) return list_with(checkpoints, retries - 1);
  std::ranges::sort(entries, {}, &Entry::step);
  return entries;
}

}  // namespace

fs::path step_folder(const fs::path& checkpoints, int64_t step) {
  return checkpoints / fmt::format("{}{:08}", kStepPrefix, step);
}

std::optional<int64_t> step_of(const fs::path& folder) {
  const std::string name = trimmed(folder).filename();
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  if (step < 0 || step_folder({}, step) != name) return std::nullopt;
  return step;
}

fs::path marker_of(const fs::path& folder) {
  fs::path marker = trimmed(folder);
  return marker.replace_filename(std::string(kPartialPrefix) + marker.filename().string());
}

bool is_checkpoint_file(const fs::path& file) {
  const std::string name = file.filename();
  return name == kManifestName || name == kViewName || name.starts_with(kScratchPrefix) ||
         is_rank_file(name);
}

std::vector<Entry> list(const fs::path& checkpoints) { return list_with(checkpoints, 3); }

bool is_checkpoint(const fs::path& folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error) || fs::exists(marker_of(folder), error)) return false;
  if (fs::exists(folder / kManifestName, error) || fs::exists(folder / kViewName, error))
    return true;
  if (!step_of(folder)) return false;
  // One that was emptied or cannot be read is a corrupt checkpoint. One that holds only other
  // files, such as notes or an exported model, is none.
  const fs::directory_iterator files(folder, error);
  if (error) return error != std::errc::no_such_file_or_directory;
  return files == end(files) || std::any_of(files, end(files), is_checkpoint_file);
}

std::string new_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace trainer::checkpoint
