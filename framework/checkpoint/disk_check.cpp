#include "framework/checkpoint/disk_check.h"

#include "framework/base/error.h"
#include "framework/base/format.h"
#include "framework/checkpoint/commit.h"
#include "framework/checkpoint/store.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Reserving meets quotas and limits on a file's size, which the free space does not show.
void write_probe(const fs::path& path, int64_t bytes) {
  const std::byte first{};
  OutputFile file(path);
  file.write(0, {&first, 1});
  file.reserve(bytes);
  file.truncate(1);  // or a mount of an object store would upload it all
  file.sync_and_close();
}

}  // namespace

void check_disk(const fs::path& checkpoints, int64_t own_bytes, const comm::World& world) {
  int64_t total_bytes = own_bytes;
  world.sum({&total_bytes, 1});
  const auto attempt = [&](bool takes_part, const std::function<void()>& work) {
    world.agree([&] {
      try {
        if (takes_part) work();
      } catch (const std::system_error& error) {
        const std::string message =
            fmt::format("run.dir: a checkpoint of {} cannot be saved in {}: {}",
                        format_bytes(total_bytes), checkpoints.string(), error.code().message());
        if (!means_full_disk(error.code().message())) reject("{}; choose another run.dir", message);
        throw std::runtime_error(message + "; free some space, or choose another run.dir");
      }
    });
  };

  std::string id;
  attempt(world.is_root(), [&] {
    sweep(checkpoints);
    id = begin_temporary(checkpoints);
  });
  world.broadcast(id);
  const fs::path temporary = temporary_folder(checkpoints, id);
  const fs::path moved = temporary_folder(checkpoints, new_id());
  const auto tidy_up = [&] {
    attempt(world.is_root(), [&] {
      remove_temporary(temporary);
      remove_temporary(moved);
    });
  };
  try {
    attempt(true, [&] {
      if (!fs::exists(temporary)) {
        reject("run.dir: {} is not there; choose a folder on a file system that all ranks share",
               temporary.string());
      }
      write_probe(temporary / fmt::format("{}{}", kScratchPrefix, world.rank()), own_bytes);
    });
    attempt(world.is_root(), [&] { move_checkpoint(temporary, moved); });
  } catch (const comm::Unanimous&) {
    tidy_up();
    throw;
  }
  tidy_up();
}

std::optional<int64_t> free_bytes(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  const auto available = static_cast<int64_t>(space.available);
  if (error || space.capacity == 0 || available < 0) return std::nullopt;
  return available;
}

}  // namespace trainer::checkpoint
