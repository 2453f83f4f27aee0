#include "framework/io/atomic_folder.h"

#include <sys/stat.h>

#include "framework/base/error.h"
#include "framework/io/input_file.h"

namespace trainer {

namespace fs = std::filesystem;

namespace {

bool is_mount_point(const fs::path& folder) {
  struct stat own {};
  struct stat above {};
  return stat(folder.c_str(), &own) == 0 && stat((folder / "..").c_str(), &above) == 0 &&
         own.st_dev != above.st_dev;
}

}  // namespace

void AtomicFolder::check_free(const fs::path& target) {
  if (!is_present(target)) return;
  std::error_code error;
  if (!fs::is_directory(target, error) || !fs::is_empty(target, error)) {
    reject("export.dir: {} exists and is not an empty folder; choose another, or move it away",
           target.string());
  }
  if (is_mount_point(target)) {
    reject("export.dir: {} is a mount point, which no folder can replace; choose a folder in it",
           target.string());
  }
}

AtomicFolder::AtomicFolder(const fs::path& target, const std::string& main_name) {
  try {
    target_ = fs::weakly_canonical(target);
    temporary_ = target_.parent_path() / fmt::format(".{}.draft", target_.filename().string());
    fs::create_directories(temporary_);
    main_ = std::make_unique<OutputFile>(temporary_ / main_name);
  } catch (const std::system_error& error) {
    reject("export.dir: cannot write in {}: {}; choose another folder",
           target.parent_path().string(), error.code().message());
  }
  // The file is gone if its last holder has just committed.
  if (!main_->try_lock() || !fs::exists(temporary_ / main_name))
    reject("export.dir: another job is writing {}; choose another folder", target.string());
  main_->truncate(0);
  for (const fs::directory_entry& entry : fs::directory_iterator(temporary_)) {
    if (entry.path().filename() != main_name) fs::remove_all(entry.path());
  }
}

AtomicFolder::~AtomicFolder() {
  std::error_code ignored;
  if (!committed_) fs::remove_all(temporary_, ignored);
}

void AtomicFolder::commit() {
  main_->sync();
  sync_folder(temporary_);
  fs::rename(temporary_, target_);  // fails, rather than replace a folder that has anything in it
  committed_ = true;
  sync_folder(target_.parent_path());
}

}  // namespace trainer
