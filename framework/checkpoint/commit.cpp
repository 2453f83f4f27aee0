#include "framework/checkpoint/commit.h"

#include <cstdio>

#include <fcntl.h>
#include <fmt/core.h>

#include "framework/checkpoint/store.h"
#include "framework/checkpoint/view.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

void create_durably(const fs::path& folder) {
  if (fs::exists(folder)) return;
  create_durably(folder.parent_path());
  fs::create_directory(folder);
  sync_folder(folder.parent_path());
}

/// A checkpoint that is already at `folder` is replaced with no moment of neither.
void move_into_place(const fs::path& temporary, const fs::path& folder) {
  const fs::file_status there = fs::symlink_status(folder);
  if (!fs::exists(there) || (fs::is_directory(there) && !is_checkpoint(folder)))
    return move_checkpoint(temporary, folder);
  if (!fs::is_directory(there) ||
      renameat2(AT_FDCWD, temporary.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) != 0) {
    throw std::runtime_error(
        fmt::format("{} exists and cannot be replaced; move it away", folder.string()));
  }
  sync_folder(folder.parent_path());
  remove_temporary(temporary);
}

}  // namespace

std::string begin_temporary(const fs::path& checkpoints) {
  create_durably(fs::absolute(checkpoints));
  std::string id = new_id();
  fs::create_directory(temporary_folder(checkpoints, id));
  return id;
}

bool commit_temporary(const fs::path& checkpoints, Manifest manifest, int64_t patience) {
  const fs::path temporary = temporary_folder(checkpoints, manifest.id);
  int64_t pieces = 0;
  for (const auto& tensor : manifest.tensors) {
    pieces += std::ssize(manifest.layouts[tensor.second.layout].pieces);
  }
  if (pieces <= patience) manifest.view = write_view(temporary / kViewName, manifest);

  const std::string text = manifest.encode();
  OutputFile out(temporary / kManifestName);
  out.write(0, std::as_bytes(std::span(text)));
  out.sync_and_close();
  sync_folder(temporary);
  move_into_place(temporary, step_folder(checkpoints, manifest.step));
  return manifest.view.has_value();
}

bool means_full_disk(std::string_view message) {
  for (const int code : {ENOSPC, EDQUOT, EFBIG}) {
    if (message.ends_with(std::generic_category().message(code))) return true;
  }
  return false;
}

}  // namespace trainer::checkpoint
