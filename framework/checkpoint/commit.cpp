#include "framework/checkpoint/commit.h"

#include <cstdio>
#include <random>

#include <fcntl.h>
#include <fmt/core.h>

#include "framework/checkpoint/checksum.h"
#include "framework/checkpoint/store.h"
#include "framework/data/hdf5_file.h"
#include "framework/weights/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".partial-";

std::string new_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

void create_durably(const fs::path& folder) {
  if (fs::exists(folder)) return;
  create_durably(folder.parent_path());
  fs::create_directory(folder);
  weights::sync_folder(folder.parent_path());
}

ViewRecord write_view(const fs::path& path, const Manifest& manifest) {
  data::Hdf5File view(path, manifest.tensors.size());
  view.label("checkpoint_id", manifest.id);
  view.label("format_version", kFormatVersion);
  view.label("step", manifest.step);
  for (const auto& [name, tensor] : manifest.tensors) {
    const Layout& layout = manifest.layouts[tensor.layout];
    std::vector<data::Mapping> mappings;
    mappings.reserve(layout.pieces.size());
    for (const auto& [file, box] : layout.pieces) {
      mappings.push_back({box, rank_file_name(manifest.id, file), piece_dataset(name, box)});
    }
    view.add_virtual("/" + name, tensor.dtype, layout.shape, mappings);
  }
  view.close();
  weights::OutputFile(path).sync_and_close();
  const weights::InputFile written(path);
  return {written.size(), checksum(written)};
}

/// A checkpoint that is already at `folder` ends up at `draft`, with no moment of neither.
void move_into_place(const fs::path& draft, const fs::path& folder) {
  if (!fs::exists(fs::symlink_status(folder))) return fs::rename(draft, folder);
  if (!is_checkpoint(folder) ||
      renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) != 0) {
    throw std::runtime_error(
        fmt::format("{} exists and cannot be replaced; move it away", folder.string()));
  }
}

}  // namespace

fs::path draft_folder(const fs::path& checkpoints, const std::string& id) {
  return checkpoints / fmt::format("{}{}", kDraftPrefix, id);
}

std::string begin_draft(const fs::path& checkpoints) {
  create_durably(fs::absolute(checkpoints));
  sweep(checkpoints);
  std::string id = new_id();
  fs::create_directory(draft_folder(checkpoints, id));
  return id;
}

void commit_draft(const fs::path& checkpoints, Manifest manifest, int64_t patience) {
  const fs::path draft = draft_folder(checkpoints, manifest.id);
  const fs::path folder = step_folder(checkpoints, manifest.step);
  int64_t pieces = 0;
  for (const auto& tensor : manifest.tensors) {
    pieces += std::ssize(manifest.layouts[tensor.second.layout].pieces);
  }
  if (pieces <= patience) manifest.view = write_view(draft / kViewName, manifest);

  const std::string text = manifest.encode();
  weights::OutputFile out(draft / kManifestName);
  out.write(0, std::as_bytes(std::span(text)));
  out.sync_and_close();
  weights::sync_folder(draft);
  move_into_place(draft, folder);
  weights::sync_folder(checkpoints);

  if (manifest.view) return;
  const fs::path late_view = draft_folder(checkpoints, new_id());
  write_view(late_view, manifest);
  fs::rename(late_view, folder / kViewName);
  weights::sync_folder(folder);
}

void retain(const fs::path& checkpoints, int64_t step, int64_t keep) {
  std::vector<Entry> entries = list(checkpoints);
  std::erase_if(entries, [&](const Entry& entry) { return entry.step > step; });
  if (keep <= 0 || std::ssize(entries) <= keep) return;
  entries.resize(entries.size() - keep);
  // Unlisted first, so that a half-removed checkpoint is never taken for a damaged one.
  for (const Entry& entry : entries) fs::rename(entry.folder, draft_folder(checkpoints, new_id()));
  weights::sync_folder(checkpoints);
}

void sweep(const fs::path& checkpoints) {
  std::error_code ignored;
  std::vector<fs::path> leftovers;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints, ignored)) {
    if (entry.path().filename().string().starts_with(kDraftPrefix)) leftovers.push_back(entry);
  }
  for (const fs::path& leftover : leftovers) fs::remove_all(leftover, ignored);
}

}  // namespace trainer::checkpoint
