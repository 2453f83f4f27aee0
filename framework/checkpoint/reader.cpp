#include "framework/checkpoint/reader.h"

#include <algorithm>
#include <list>
#include <utility>

#include "framework/base/error.h"
#include "framework/checkpoint/folders.h"
#include "framework/checkpoint/rank_file.h"
#include "framework/checkpoint/store.h"
#include "framework/weights/boxes.h"
#include "framework/weights/convert.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr size_t kOpenFiles = 32;

std::string read_manifest(const fs::path& folder) {
  if (!is_checkpoint(folder)) {
    reject("{} is not a checkpoint; give a step folder, such as RUN/checkpoints/step-00000010",
           folder.string());
  }
  return Manifest::read_text(folder);
}

/// Where `inner` starts among the packed elements of `outer`.
int64_t position_in(const Box& outer, const Box& inner) {
  int64_t position = 0;
  for (size_t axis = 0; axis < outer.extent.size(); ++axis) {
    position = position * outer.extent[axis] + inner.offset[axis] - outer.offset[axis];
  }
  return position;
}

/// The most elements of `common` that follow each other in both `a` and `b`.
int64_t run_length(const Box& common, const Box& a, const Box& b) {
  int64_t run = 1;
  for (size_t axis = common.extent.size(); axis-- > 0;) {
    run *= common.extent[axis];
    if (common.extent[axis] != a.extent[axis] || common.extent[axis] != b.extent[axis]) break;
  }
  return run;
}

}  // namespace

struct Reader::Contents {
  /// Valid until the next call.
  const RankFile& file(int number) {
    const auto found = std::ranges::find(open_files, number, &RankFile::number);
    if (found != open_files.end()) {
      open_files.splice(open_files.begin(), open_files, found);
    } else {
      if (open_files.size() == kOpenFiles) open_files.pop_back();
      open_files.emplace_front(folder, manifest, number);
    }
    return open_files.front();
  }

  /// Calls `check` for this rank's part of the files.
  void check_files(const comm::World& world, void (RankFile::*check)() const) const {
    for (int number = world.rank(); number < std::ssize(manifest.files); number += world.size()) {
      (RankFile(folder, manifest, number).*check)();
    }
  }

  void read_texts() {
    for (const auto& [name, bytes] : manifest.text_bytes) {
      const StoredData data = file(0).find(text_dataset(name), bytes);
      std::string& text = scalars.texts[name];
      text.resize(bytes);
      const auto out = std::as_writable_bytes(std::span(text));
      for (int64_t block = 0; block * kBlockBytes < bytes; ++block) {
        file(0).read_block(data, block, out.subspan(block * kBlockBytes, data.block_bytes(block)));
      }
    }
  }

  /// Keeps the last block, because the next run usually starts in it.
  const std::byte* cached_block(const RankFile& source, const StoredData& data, int64_t block) {
    const std::pair wanted{data.row.key, block};
    if (cached != wanted) {
      cached.reset();
      cache.resize(kBlockBytes);
      source.read_block(data, block, std::span(cache).first(data.block_bytes(block)));
      bytes_read += data.block_bytes(block);
      cached = wanted;
    }
    return cache.data();
  }

  /// Copies what a stored piece has of `box` to its place in `out`.
  void copy_piece(const std::string& name, DType stored_type, const Placement& piece,
                  const Box& box, DType dtype, std::span<std::byte> out) {
    const weights::Converter convert = weights::converter(dtype, stored_type);
    const int64_t size = size_of(stored_type);
    const RankFile& source = file(piece.file);
    const StoredData data = source.find(piece_dataset(name, piece.box), piece.box.count() * size);
    const Box common = box.intersect(piece.box);
    weights::for_each_chunk(
        common, run_length(common, box, piece.box), [&](const Box& run, int64_t) {
          std::byte* to = &out[position_in(box, run) * size_of(dtype)];
          int64_t from = position_in(piece.box, run) * size;
          for (const int64_t end = from + run.count() * size; from < end;) {
            const int64_t block = from / kBlockBytes;
            const int64_t bytes = std::min(end, (block + 1) * kBlockBytes) - from;
            if (dtype == stored_type && bytes == data.block_bytes(block)) {
              source.read_block(data, block, {to, static_cast<size_t>(bytes)});
              bytes_read += bytes;
            } else {
              convert(to, cached_block(source, data, block) + from % kBlockBytes, bytes / size);
            }
            from += bytes;
            to += bytes / size * size_of(dtype);
          }
        });
  }

  void check_view() const {
    if (!manifest.view) return;
    const fs::path path = folder / kViewName;
    if (fs::is_regular_file(path) && std::cmp_equal(fs::file_size(path), manifest.view->bytes) &&
        checksum(InputFile(path)) == manifest.view->checksum) {
      return;
    }
    throw CorruptInput(
        fmt::format("{} is missing or corrupt; restore it from a copy. The tensors are valid and "
                    "can be resumed",
                    path.string()));
  }

  fs::path folder;
  std::unique_ptr<Pin> pin;  // on rank 0
  Manifest manifest;
  Scalars scalars;
  std::list<RankFile> open_files;  // the most recently used first
  std::vector<std::byte> cache;
  std::optional<std::pair<uint64_t, int64_t>> cached;  // key and block
  int64_t bytes_read = 0;
};

Reader::Reader(const fs::path& folder, const comm::World& world)
    : contents_(std::make_unique<Contents>(Contents{folder})) {
  Contents& contents = *contents_;
  if (world.is_root()) contents.pin = std::make_unique<Pin>(folder);
  const std::string text = world.ask_root([&] { return read_manifest(folder); });
  world.agree([&] {
    contents.manifest = Manifest::decode(text, folder / kManifestName);
    for (const auto& [name, tensor] : contents.manifest.tensors) {
      const Shape& shape = contents.manifest.layouts[tensor.layout].shape;
      entries_[name] = {shape, tensor.dtype, tensor.layout};
    }
    contents.check_files(world, &RankFile::check_frame);
    if (world.is_root()) contents.read_texts();
  });
  contents.scalars.counters = contents.manifest.counters;
  for (const auto& entry : contents.manifest.text_bytes) {
    world.broadcast(contents.scalars.texts[entry.first]);
  }
}

Reader::~Reader() = default;

int64_t Reader::step() const { return contents_->manifest.step; }
const std::string& Reader::run_id() const { return contents_->manifest.run_id; }
const Scalars& Reader::scalars() const { return contents_->scalars; }
std::string Reader::description() const { return contents_->folder; }
int64_t Reader::bytes_read() const { return contents_->bytes_read; }

void Reader::verify(const comm::World& world) {
  world.agree([&] {
    contents_->check_files(world, &RankFile::check_frame);
    contents_->check_files(world, &RankFile::check_blocks);
  });
  world.agree([&] {
    if (world.is_root()) contents_->check_view();
  });
}

void Reader::read(const std::string& name, const Box& box, DType dtype, std::span<std::byte> out) {
  const SavedTensor& tensor = entry_of(name);
  weights::check_read(name, tensor.shape, box, dtype, out);
  if (!weights::converter(dtype, tensor.dtype)) {
    reject("{} holds {} as {}, which cannot be read as {}", description(), name,
           name_of(tensor.dtype), name_of(dtype));
  }
  for (const Placement& piece : contents_->manifest.layouts[tensor.layout].pieces) {
    if (weights::meet(piece.box, box))
      contents_->copy_piece(name, tensor.dtype, piece, box, dtype, out);
  }
}

}  // namespace trainer::checkpoint
