#include "framework/checkpoint/folders.h"

#include <algorithm>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "framework/base/error.h"
#include "framework/checkpoint/manifest.h"
#include "framework/checkpoint/store.h"
#include "framework/io/input_file.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), {}};
}

void remove_own_files(const fs::path& folder) {
  for (const fs::path& file : files_in(folder)) {
    if (is_checkpoint_file(file)) fs::remove(file);
  }
}

void remove_if_empty(const fs::path& folder) {
  std::error_code not_empty;
  fs::remove(folder, not_empty);
}

void mark(const fs::path& folder) {
  OutputFile(marker_of(folder)).sync_and_close();
  sync_folder(folder.parent_path());
}

void remove_marked(const fs::path& folder) {
  remove_own_files(folder);
  remove_if_empty(folder);
  fs::remove(marker_of(folder));
}

/// Mounts of object stores cannot rename a folder, and say so with many different codes.
bool try_rename(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return !error;
}

bool is_of_another_run(const fs::path& folder, const std::string& run_id) {
  try {
    const std::string owner = Manifest::read(folder).run_id;
    return !owner.empty() && owner != run_id;
  } catch (const InputError&) {
    return false;
  }
}

bool is_pinned(const fs::path& folder) {
  const fs::path manifest = folder / kManifestName;
  return access(manifest.c_str(), W_OK) == 0 && !OutputFile(manifest).try_lock();
}

/// Unlisted first, so that a half-removed checkpoint is never taken for a corrupt one.
void remove_listed(const fs::path& folder) {
  const fs::path temporary = temporary_folder(folder.parent_path(), new_id());
  if (std::ranges::all_of(files_in(folder), is_checkpoint_file) && try_rename(folder, temporary)) {
    sync_folder(folder.parent_path());
    remove_temporary(temporary);
  } else {
    mark(folder);
    remove_marked(folder);
  }
}

}  // namespace

fs::path temporary_folder(const fs::path& checkpoints, const std::string& id) {
  return checkpoints / fmt::format("{}{}", kPartialPrefix, id);
}

void move_checkpoint(const fs::path& from, const fs::path& to) {
  if (try_rename(from, to)) {
    if (fs::exists(marker_of(to))) fs::remove(marker_of(to));  // of an earlier attempt
  } else {
    const std::vector<fs::path> files(fs::directory_iterator(from), {});
    if (step_of(to)) mark(to);
    fs::create_directory(to);
    remove_own_files(to);
    for (const fs::path& file : files) {
      if (is_checkpoint_file(file)) fs::rename(file, to / file.filename());
    }
    sync_folder(to);
    fs::remove(marker_of(to));
    remove_if_empty(from);
  }
  sync_folder(to.parent_path());
}

fs::path set_aside(const fs::path& folder) {
  const fs::path source = fs::absolute(folder.has_filename() ? folder : folder.parent_path());
  const std::string name = "damaged-" + source.filename().string();
  fs::path target = source.parent_path() / name;
  for (int copy = 2; is_present(target); ++copy) {
    target.replace_filename(fmt::format("{}-{}", name, copy));
  }
  move_checkpoint(source, target);
  return target;
}

Removal remove_step(const fs::path& checkpoints, int64_t step, const std::string& run_id) {
  const fs::path folder = step_folder(checkpoints, step);
  const auto left = [&](std::string reason) {
    return Removal{step, Removal::Outcome::Left, std::move(reason)};
  };
  try {
    if (fs::is_symlink(folder)) return left("it is a link");
    if (!is_checkpoint(folder)) return left("it is no longer there");
    if (access(folder.c_str(), W_OK) != 0) return left("it is write-protected");
    if (is_of_another_run(folder, run_id)) return left("another run saved it");
    if (is_pinned(folder)) return {step, Removal::Outcome::InUse};
    remove_listed(folder);
    return {step, Removal::Outcome::Removed};
  } catch (const std::system_error& error) {
    return left(error.what());
  }
}

void remove_temporary(const fs::path& temporary) {
  std::error_code ignored;
  for (const fs::path& file : files_in(temporary)) {
    if (is_checkpoint_file(file)) fs::remove(file, ignored);
  }
  remove_if_empty(temporary);
}

void sweep(const fs::path& checkpoints) {
  for (const fs::path& entry : files_in(checkpoints)) {
    const std::string name = entry.filename();
    if (!name.starts_with(kPartialPrefix)) continue;
    const fs::path marked = checkpoints / name.substr(kPartialPrefix.size());
    step_of(marked) ? remove_marked(marked) : remove_temporary(entry);
  }
}

// A manifest that cannot be opened or locked is not pinned, and reading it will tell why.
Pin::Pin(const fs::path& folder)
    : descriptor_(open((folder / kManifestName).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ >= 0) flock(descriptor_, LOCK_SH | LOCK_NB);
}

}  // namespace trainer::checkpoint
