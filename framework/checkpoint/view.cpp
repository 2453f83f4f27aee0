#include "framework/checkpoint/view.h"

#include <utility>

#include "framework/checkpoint/checksum.h"
#include "framework/checkpoint/store.h"
#include "framework/io/hdf5_file.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

/// False if `stop` interrupted it.
bool add_view(const fs::path& folder, const std::string& run_id, const std::stop_token& stop) {
  if (fs::exists(folder / kViewName) || !fs::exists(folder / kManifestName)) return true;
  const Manifest manifest = Manifest::read(folder);
  if (manifest.view || manifest.run_id != run_id) return true;
  const fs::path temporary = folder / (std::string(kScratchPrefix) + "view");
  fs::remove(temporary);
  if (!write_view(temporary, manifest, stop)) {
    fs::remove(temporary);
    return false;
  }
  rename_durably(temporary, folder / kViewName);
  return true;
}

}  // namespace

std::optional<ViewRecord> write_view(const fs::path& path, const Manifest& manifest,
                                     const std::stop_token& stop) {
  Hdf5File view(path, manifest.tensors.size());
  view.label("checkpoint_id", manifest.id);
  view.label("format_version", manifest.version());
  view.label("step", manifest.step);
  for (const auto& [name, tensor] : manifest.tensors) {
    if (stop.stop_requested()) return std::nullopt;
    const Layout& layout = manifest.layouts[tensor.layout];
    std::vector<Mapping> mappings;
    mappings.reserve(layout.pieces.size());
    for (const auto& [file, box] : layout.pieces) {
      mappings.push_back({box, manifest.file_name(file), piece_dataset(name, box)});
    }
    view.add_virtual("/" + name, tensor.dtype, layout.shape, mappings);
  }
  view.close();
  OutputFile(path).sync_and_close();
  const InputFile written(path);
  return ViewRecord{written.size(), checksum(written)};
}

void ViewBuilder::start(const fs::path& checkpoints, const std::string& run_id) {
  pause();
  if (pending_.empty()) return;
  thread_ = std::jthread([this, checkpoints, run_id](const std::stop_token& stop) {
    while (!pending_.empty() && !stop.stop_requested()) {
      const int64_t step = *pending_.rbegin();
      try {
        if (!add_view(step_folder(checkpoints, step), run_id, stop)) return;
      } catch (const std::exception& error) {
        failure_ = error.what();
      }
      pending_.erase(step);
    }
  });
}

std::string ViewBuilder::finish() {
  if (thread_.joinable()) thread_.join();
  return std::exchange(failure_, {});
}

}  // namespace trainer::checkpoint
