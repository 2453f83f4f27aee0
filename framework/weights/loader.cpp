#include "framework/weights/loader.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "framework/weights/boxes.h"
#include "framework/weights/pieces.h"
#include "framework/weights/scatter.h"

namespace trainer::weights {
namespace {

/// Each rank visits its pieces at its own pace. They meet now and then, to share a failure and to
/// pause.
void walk(std::span<const Piece> pieces, const comm::World& world, const Pause& pause,
          const std::function<void(const Piece&)>& visit) {
  using Clock = std::chrono::steady_clock;
  for (int64_t left = 1; left > 0;) {
    const auto meeting = Clock::now() + std::chrono::milliseconds(500);
    world.agree([&] {
      for (; !pieces.empty() && Clock::now() < meeting; pieces = pieces.subspan(1)) {
        visit(pieces.front());
      }
    });
    pause();
    left = std::ssize(pieces);
    world.sum({&left, 1});
  }
}

/// A box of a piece's tensor in new host memory, left unread on meta.
Tensor read_to_host(Source* source, const Piece& piece, const Box& box, Device& device) {
  Tensor values = device.host(piece.dtype, box.extent);
  if (device.info().has_memory) {
    holder_of(source, piece.name, piece.shape).read(piece.name, box, piece.dtype, bytes_of(values));
  }
  return values;
}

/// A source with some of its tensors held whole in host memory.
class Preloaded final : public Source {
 public:
  explicit Preloaded(Source* source) : source_(source) {}

  void hold(const Piece& piece, Device& device) {
    Tensor& whole = held_[{piece.name, piece.dtype}];
    if (!whole) whole = read_to_host(source_, piece, Box::full(piece.shape), device);
  }

  std::string description() const override { return source_->description(); }
  std::vector<std::string> names() const override { return source_->names(); }
  std::optional<Shape> shape_of(const std::string& name) const override {
    return source_->shape_of(name);
  }
  int64_t bytes_read() const override { return source_->bytes_read(); }

  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    const auto found = held_.find({name, dtype});
    if (found == held_.end()) return source_->read(name, box, dtype, out);
    const Tensor& whole = found->second;
    check_read(name, whole.shape(), box, dtype, out);
    const int64_t size = size_of(dtype);
    for_each_run(Box::full(whole.shape()), box, [&](int64_t from, int64_t to, int64_t count) {
      std::memcpy(&out[to * size], whole.data() + from * size, count * size);
    });
  }

 private:
  Source* source_;
  std::map<std::pair<std::string, DType>, Tensor> held_;
};

void stream_own(Source* source, const Piece& piece, Staging& staging, Device& device) {
  if (device.info().has_memory) holder_of(source, piece.name, piece.shape);
  const Tensor storage = target_of(piece, device);
  // A plan copies nothing, so it takes all at once.
  const int64_t limit = device.info().has_memory ? staging.capacity() / size_of(piece.dtype)
                                                 : std::max<int64_t>(piece.box.count(), 1);
  for_each_chunk(piece.box, limit, [&](const Box& chunk, int64_t first) {
    staging.upload(storage.view(first, chunk.extent), [&](std::span<std::byte> bytes) {
      source->read(piece.name, chunk, piece.dtype, bytes);
    });
  });
  commit(piece, storage, device);
}

void load_through_staging(Source* source, std::span<const Piece> pieces, Route route,
                          Device& device, const comm::World& world, int64_t staging_bytes,
                          const Pause& pause) {
  const bool scattered = route == Route::FromRoot || route == Route::WholeOnHostSynced;
  // Rank 0 scatters boxes that may be larger than its own.
  int64_t largest = pieces.empty() && scattered ? staging_bytes : 0;
  for (const Piece& piece : pieces) {
    const int64_t count = scattered ? count_of(piece.shape) : piece.box.count();
    largest = std::max(largest, count * size_of(piece.dtype));
  }

  Preloaded preloaded(source);
  if (route == Route::WholeOnHost || route == Route::WholeOnHostSynced) {
    const bool reads = source || !device.info().has_memory;
    walk(pieces, world, pause, [&](const Piece& piece) {
      if (reads) preloaded.hold(piece, device);
    });
    if (reads) source = &preloaded;
  }
  std::unique_ptr<Staging> staging;
  world.agree([&] { staging = std::make_unique<Staging>(device, staging_bytes, largest); });
  if (scattered && device.info().has_memory) {
    scatter_from_root(source, pieces, *staging, world, pause);
  } else {
    walk(pieces, world, pause,
         [&](const Piece& piece) { stream_own(source, piece, *staging, device); });
  }
  world.agree([&] { staging->finish(); });
}

void load_slices_on_host(Source* source, std::span<const Piece> pieces, Device& device,
                         const comm::World& world, const Pause& pause) {
  std::vector<Tensor> slices;
  walk(pieces, world, pause, [&](const Piece& piece) {
    slices.push_back(read_to_host(source, piece, piece.box, device));
  });
  world.agree([&] {
    const CopyFence fence(device);
    for (size_t index = 0; index < pieces.size(); ++index) {
      const Tensor storage = target_of(pieces[index], device);
      const Tensor& slice = slices[index];
      if (slice.count() == 0 || !device.info().has_memory) continue;
      if (storage.space() == kernels::Space::Host) {
        std::memcpy(storage.data(), slice.data(), slice.bytes());
      } else {
        device.copy(storage, slice);
      }
      commit(pieces[index], storage, device);
    }
  });
}

}  // namespace

void load(Source* source, std::span<const Piece> pieces, Route route, Device& device,
          const comm::World& world, int64_t staging_bytes, const Pause& pause) {
  const comm::World alone;
  const comm::World& ranks = device.info().has_memory ? world : alone;
  try {
    if (route == Route::SlicesOnHost) {
      load_slices_on_host(source, pieces, device, ranks, pause);
    } else {
      load_through_staging(source, pieces, route, device, ranks, staging_bytes, pause);
    }
  } catch (...) {
    device.host_pool().trim();  // The caller may go on to an older checkpoint.
    throw;
  }
  device.host_pool().trim();
}

}  // namespace trainer::weights
