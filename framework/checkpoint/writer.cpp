#include "framework/checkpoint/writer.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <future>

#include <fmt/core.h>

#include "framework/base/stopwatch.h"
#include "framework/checkpoint/commit.h"
#include "framework/checkpoint/frozen.h"
#include "framework/checkpoint/rank_file.h"
#include "framework/checkpoint/store.h"
#include "framework/weights/loader.h"
#include "framework/weights/staging.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

static_assert(weights::kStagingBytes / 2 % kBlockBytes == 0, "a staging buffer holds whole blocks");

/// Replaces each share's values by a copy in host memory.
void take_snapshot(std::vector<Share>& shares, Device& device) {
  const weights::CopyFence fence(device);
  for (Share& share : shares) {
    if (!share.values) continue;
    Tensor copy = device.host(share.dtype, share.box.extent);
    const Tensor values = share.packed(device);
    if (values.space() == kernels::Space::Device) {
      device.copy(copy, values);
    } else if (device.info().has_memory) {
      std::memcpy(copy.data(), values.data(), copy.bytes());
    }
    share.values = std::move(copy);
    share.first_column.reset();
  }
  device.synchronize();
}

int64_t largest_on_device(std::span<const Share> shares) {
  int64_t largest = 0;
  for (const Share& share : shares) {
    if (!share.values || share.values.space() == kernels::Space::Host) continue;
    largest = std::max(largest, share.bytes());
  }
  return largest;
}

/// One save, from shares to a committed folder. Every rank runs it, on a channel of its own.
class Save {
 public:
  Save(const Writer::Settings& settings, const comm::World& world, int64_t step,
       std::vector<int64_t> expired)
      : settings_(settings), world_(world), expired_(std::move(expired)) {
    manifest_.step = result_.step = step;
    manifest_.run_id = settings.run_id;
  }

  Writer::Result result() {
    result_.seconds = watch_.seconds();
    return result_;
  }

  /// Runs `work`, and throws its failure on every rank as one of this save.
  void together(const std::function<void()>& work) const {
    world_.agree([&] {
      try {
        work();
      } catch (const std::exception& error) {
        const auto remedy = means_full_disk(error.what())
                                ? "; free some space or lower checkpoint.keep, then resume"
                                : "";
        throw std::runtime_error(
            fmt::format("saving step {} failed: {}{}", manifest_.step, error.what(), remedy));
      }
    });
  }

  void run(std::span<const Share> shares, const Scalars& scalars, const Download& download) {
    undoing_on_failure([&] {
      catalogue(shares, manifest_);
      begin();
      write_files(rank_file_name(manifest_.id, world_.rank()), shares, scalars.texts, download,
                  manifest_);
      on_root([&] {
        append_frozen(frozen_, manifest_);
        if (manifest_.frozen) result_.frozen_id = manifest_.frozen->id;
        manifest_.counters = scalars.counters;
        for (const auto& [name, text] : scalars.texts)
          manifest_.text_bytes[name] = std::ssize(text);
        result_.lacks_view = !commit_temporary(settings_.checkpoints, manifest_);
        for (const int64_t step : expired_)
          result_.removals.push_back(remove_step(settings_.checkpoints, step, settings_.run_id));
      });
    });
  }

  /// Before `run`: takes over the frozen files of the `last` save, if it can.
  bool link_frozen_files(const Writer::Result& last, std::span<const Piece> pieces) {
    bool linked = false;
    undoing_on_failure([&] {
      begin();
      on_root([&] {
        if (last.frozen_id.empty()) return;
        const fs::path folder = step_folder(settings_.checkpoints, last.step);
        std::optional<Manifest> found = find_frozen(folder, pieces);
        linked = found && found->frozen->id == last.frozen_id &&
                 link_frozen(*found, folder, temporary());
        if (linked) frozen_ = std::move(*found);
      });
    });
    return world_.root_confirms([&] { return linked; });
  }

  /// Otherwise they are written, under this save's id.
  void write_frozen_files(const std::function<std::vector<Share>()>& prepare,
                          const Download& download) {
    undoing_on_failure([&] {
      std::vector<Share> shares;
      together([&] { shares = prepare(); });
      frozen_.frozen = {manifest_.id, 0};
      catalogue(shares, frozen_);
      write_files(frozen_file_name(manifest_.id, world_.rank()), shares, {}, download, frozen_);
    });
  }

 private:
  fs::path temporary() const { return temporary_folder(settings_.checkpoints, manifest_.id); }

  void begin() {
    if (!manifest_.id.empty()) return;
    on_root([&] { manifest_.id = begin_temporary(settings_.checkpoints); });
    world_.broadcast(manifest_.id);
  }

  void undoing_on_failure(const std::function<void()>& work) const {
    try {
      work();
    } catch (const comm::Unanimous&) {
      // No rank may end the job before the space is freed.
      if (!manifest_.id.empty()) on_root([&] { remove_temporary(temporary()); });
      throw;
    }
  }

  void on_root(const std::function<void()>& work) const {
    together([&] {
      if (world_.is_root()) work();
    });
  }

  /// Rank 0 takes the others' lists one at a time: together they can be hundreds of megabytes.
  void catalogue(std::span<const Share> shares, Manifest& manifest) const {
    Catalogue catalogue;
    world_.gather(describe(shares),
                  [&](int rank, std::string_view text) { catalogue.add(rank, text); });
    on_root([&] { catalogue.fill(manifest); });
  }

  void write_files(const std::string& own_name, std::span<const Share> shares,
                   const std::map<std::string, std::string>& texts, const Download& download,
                   Manifest& manifest) const {
    FileRecord record;
    together([&] {
      record = write_rank_file(temporary() / own_name, manifest_.id, shares, texts, download);
    });
    for (const std::string& bytes :
         world_.gather({reinterpret_cast<const char*>(&record), sizeof record})) {
      std::memcpy(&manifest.files.emplace_back(), bytes.data(), sizeof record);
    }
  }

  const Writer::Settings& settings_;
  const comm::World& world_;
  std::vector<int64_t> expired_;
  Manifest manifest_;
  Manifest frozen_;  // on rank 0: any manifest that lists the frozen files
  Writer::Result result_;
  Stopwatch watch_;
};

/// Frozen pieces stream from where they lie while the caller waits, even in an asynchronous save: a
/// snapshot would be as large as the model.
void save_frozen(Save& save, const Writer::Result& last, std::span<const Piece> pieces,
                 Device& device) {
  if (std::ranges::none_of(pieces, &Piece::frozen)) return;
  std::optional<weights::Staging> staging;
  const auto prepare = [&] {
    std::vector<Share> shares = shares_of(pieces, true);
    staging.emplace(device, weights::kStagingBytes, largest_on_device(shares));
    return shares;
  };
  if (!device.info().has_memory) {
    for (const Share& share : prepare()) share.packed(device);  // a plan counts these copies too
  } else if (!save.link_frozen_files(last, pieces)) {
    save.write_frozen_files(prepare, [&](const Share& share, const auto& drain) {
      staging->download(share.packed(device), drain);
    });
  }
}

}  // namespace

struct Writer::Flight {
  std::vector<Share> snapshot;  // taken and freed on the caller's thread, which owns the pool
  Scalars scalars;
  std::future<Result> result;  // last, so that it waits for the thread before the rest goes
};

Writer::Writer(Settings settings, Device& device, const comm::World& world)
    : settings_(std::move(settings)),
      device_(device),
      channel_(device.info().has_memory ? world.duplicate() : comm::World()) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file size is a failed write, not a death
}

Writer::~Writer() = default;

bool Writer::continue_from(int64_t step, const State& state) {
  last_ = {.step = step, .frozen_id = channel_.ask_root([&] {
             const std::optional<Manifest> found = find_frozen(folder_of(step), state.pieces);
             return found ? found->frozen->id : "";
           })};
  return !last_.frozen_id.empty();
}

void Writer::rehearse(const State& state) {
  if (!settings_.async) return;
  channel_.agree([&] {
    try {
      std::vector<Share> shares = shares_of(state.pieces);
      take_snapshot(shares, device_);
    } catch (const OutOfMemory& error) {
      throw std::runtime_error(
          fmt::format("{}, for a checkpoint's copy; set checkpoint.async=false", error.what()));
    }
  });
}

void Writer::save(int64_t step, const State& state, std::vector<int64_t> expired) {
  finish();
  Save save(settings_, channel_, step, std::move(expired));
  auto flight = std::make_unique<Flight>();
  std::vector<Share> shares;
  std::unique_ptr<weights::Staging> staging;
  save.together([&] {
    shares = shares_of(state.pieces);
    if (channel_.is_root()) flight->scalars = state.scalars;
    device_.synchronize();  // Copies into the state's host tensors may still be queued.
    if (settings_.async) {
      take_snapshot(shares, device_);
    } else {
      staging = std::make_unique<weights::Staging>(device_, weights::kStagingBytes,
                                                   largest_on_device(shares));
    }
  });
  save_frozen(save, last_, state.pieces, device_);

  const bool writes = device_.info().has_memory;
  if (staging) {
    const Download download = [&](const Share& share, const auto& drain) {
      staging->download(share.packed(device_), drain);
    };
    if (writes) {
      save.run(shares, flight->scalars, download);
    } else {
      for (const Share& share : shares) share.packed(device_);  // a plan counts these copies too
    }
    last_ = save.result();
    return;
  }
  flight->snapshot = std::move(shares);
  flight->result = std::async(std::launch::async, [save, writes, &held = *flight]() mutable {
    const Download download = [](const Share& share, const auto& drain) {
      drain(weights::bytes_of(share.values));
    };
    if (writes) save.run(held.snapshot, held.scalars, download);
    return save.result();
  });
  flight_ = std::move(flight);
}

bool Writer::ready() const {
  return flight_ && flight_->result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Writer::finish() {
  if (const std::unique_ptr<Flight> flight = std::move(flight_)) last_ = flight->result.get();
}

fs::path Writer::folder_of(int64_t step) const { return step_folder(settings_.checkpoints, step); }

}  // namespace trainer::checkpoint
