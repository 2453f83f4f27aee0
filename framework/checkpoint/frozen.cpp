#include "framework/checkpoint/frozen.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "framework/base/error.h"
#include "framework/checkpoint/commit.h"
#include "framework/checkpoint/rank_file.h"
#include "framework/checkpoint/store.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_frozen(const Manifest& manifest, const TensorRecord& tensor) {
  const std::vector<Placement>& pieces = manifest.layouts[tensor.layout].pieces;
  return !pieces.empty() && manifest.is_frozen(pieces.front().file);
}

bool holds(const Manifest& manifest, std::span<const Piece> pieces) {
  std::set<std::string> names;
  for (const Piece& piece : pieces) {
    if (!piece.frozen) continue;
    const auto found = manifest.tensors.find(piece.name);
    if (found == manifest.tensors.end()) return false;
    const TensorRecord& tensor = found->second;
    if (!is_frozen(manifest, tensor) || tensor.dtype != piece.dtype ||
        manifest.layouts[tensor.layout].shape != piece.shape)
      return false;
    names.insert(piece.name);
  }
  return std::ssize(names) == std::ranges::count_if(manifest.tensors, [&](const auto& entry) {
           return is_frozen(manifest, entry.second);
         });
}

}  // namespace

std::optional<Manifest> find_frozen(const fs::path& folder, std::span<const Piece> pieces) {
  try {
    Manifest manifest = Manifest::read(folder);
    if (manifest.frozen && holds(manifest, pieces)) return manifest;
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;  // the tensors are still in memory
  }
}

bool link_frozen(const Manifest& manifest, const fs::path& from, const fs::path& to) {
  std::vector<fs::path> links;
  try {
    for (int file = 0; file < std::ssize(manifest.files); ++file) {
      if (!manifest.is_frozen(file)) continue;
      RankFile(from, manifest, file).check_frame();
      const std::string name = manifest.file_name(file);
      fs::create_hard_link(fs::canonical(from / name), to / name);
      links.push_back(to / name);
    }
    return true;
  } catch (const std::runtime_error&) {
    for (const fs::path& link : links) fs::remove(link);
    return false;
  }
}

void append_frozen(const Manifest& from, Manifest& to) {
  if (!from.frozen) return;
  const auto first = static_cast<int>(to.files.size());
  to.frozen = {from.frozen->id, first};
  to.files.insert(to.files.end(), from.files.begin() + from.frozen->first, from.files.end());
  std::map<size_t, size_t> new_layouts;
  for (const auto& [name, tensor] : from.tensors) {
    if (!is_frozen(from, tensor)) continue;
    const auto [layout, is_new] = new_layouts.try_emplace(tensor.layout, to.layouts.size());
    if (is_new) {
      for (Placement& piece : to.layouts.emplace_back(from.layouts[tensor.layout]).pieces)
        piece.file += first - from.frozen->first;
    }
    if (!to.tensors.try_emplace(name, TensorRecord{tensor.dtype, layout->second}).second)
      throw std::logic_error(fmt::format("the tensor '{}' is only partly frozen", name));
  }
}

bool has_hard_links(const fs::path& checkpoints) {
  fs::path temporary;
  bool linked = true;
  try {
    temporary = temporary_folder(checkpoints, begin_temporary(checkpoints));
    const fs::path file = temporary / fmt::format("{}file", kScratchPrefix);
    OutputFile(file).sync_and_close();
    fs::create_hard_link(file, temporary / fmt::format("{}link", kScratchPrefix));
  } catch (const std::system_error&) {
    linked = false;  // check_disk names any fault that would stop a save
  }
  if (!temporary.empty()) remove_temporary(temporary);
  return linked;
}

}  // namespace trainer::checkpoint
