#include "framework/checkpoint/rank_file.h"

#include <algorithm>

#include <fmt/core.h>

#include "framework/io/hdf5_file.h"
#include "framework/io/output_file.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kWord = sizeof(uint64_t);
constexpr int64_t kIndexColumns = sizeof(IndexRow) / kWord;

uint64_t key_of(const std::string& id, const std::string& dataset) {
  return checksum(id + dataset);
}

int64_t blocks_in(const IndexRow& row) { return ceil_div(row.bytes, kBlockBytes); }

/// Seeded with its place, so that valid data in the wrong place or the wrong step fails too.
uint64_t block_checksum(const IndexRow& row, int64_t block, std::span<const std::byte> bytes) {
  return checksum(bytes, row.key + block);
}

uint64_t frame_checksum(const InputFile& file, std::span<const IndexRow> index) {
  std::vector<ByteRange> data;
  data.reserve(index.size());
  for (const IndexRow& row : index) data.push_back({row.offset, row.bytes});
  return checksum(file, std::move(data));
}

struct Skeleton {
  std::vector<IndexRow> rows;  ///< For the shares in order, then the texts.
  int64_t index_offset = 0;
  int64_t checksums_offset = 0;
};

Skeleton lay_out(const fs::path& path, const std::string& id, std::span<const Share* const> shares,
                 const std::map<std::string, std::string>& texts) {
  Hdf5File file(path, shares.size() + texts.size());
  file.label("checkpoint_id", id);
  Skeleton skeleton;
  std::vector<IndexRow>& rows = skeleton.rows;
  for (const Share* share : shares) {
    const std::string name = piece_dataset(share->name, share->box);
    rows.push_back(
        {key_of(id, name), file.reserve(name, share->dtype, share->box.extent), share->bytes()});
  }
  for (const auto& [text, bytes] : texts) {
    const std::string name = text_dataset(text);
    rows.push_back(
        {key_of(id, name), file.reserve_bytes(name, std::ssize(bytes)), std::ssize(bytes)});
  }
  int64_t blocks = 0;
  for (IndexRow& row : rows) {
    row.checksums_offset = blocks * kWord;
    blocks += blocks_in(row);
  }
  skeleton.checksums_offset = file.reserve_uint64("/checksums", {blocks});
  for (IndexRow& row : rows) row.checksums_offset += skeleton.checksums_offset;
  skeleton.index_offset = file.reserve_uint64("/index", {std::ssize(rows), kIndexColumns});
  file.close();
  return skeleton;
}

}  // namespace

FileRecord write_rank_file(const fs::path& path, const std::string& id,
                           std::span<const Share> shares,
                           const std::map<std::string, std::string>& texts,
                           const Download& download) {
  std::vector<const Share*> stored;
  for (const Share& share : shares) {
    if (share.values) stored.push_back(&share);
  }
  Skeleton skeleton = lay_out(path, id, stored, texts);

  OutputFile out(path);
  std::vector<uint64_t> checksums;
  auto row = skeleton.rows.cbegin();
  int64_t block = 0;
  const auto append = [&](std::span<const std::byte> bytes) {
    for (; !bytes.empty(); ++block) {
      const auto part = bytes.first(std::min<size_t>(bytes.size(), kBlockBytes));
      checksums.push_back(block_checksum(*row, block, part));
      out.write(row->offset + block * kBlockBytes, part);
      bytes = bytes.subspan(part.size());
    }
  };
  const auto next_row = [&] {
    if (block != blocks_in(*row)) throw std::logic_error("a download split a block");
    ++row;
    block = 0;
  };
  for (const Share* share : stored) {
    download(*share, append);
    next_row();
  }
  for (const auto& text : texts) {
    append(std::as_bytes(std::span(text.second)));
    next_row();
  }

  std::vector<IndexRow>& index = skeleton.rows;
  std::ranges::sort(index, {}, &IndexRow::key);
  const auto index_bytes = std::as_bytes(std::span(index));
  out.write(skeleton.checksums_offset, std::as_bytes(std::span(checksums)));
  out.write(skeleton.index_offset, index_bytes);
  out.sync_and_close();

  const InputFile written(path);
  return {written.size(), skeleton.index_offset, std::ssize(index), checksum(index_bytes),
          frame_checksum(written, index)};
}

RankFile::RankFile(const fs::path& folder, const Manifest& manifest, int file)
    : id_(manifest.id_of(file)),
      number_(file),
      record_(manifest.files.at(file)),
      file_(require_file(folder / manifest.file_name(file))) {
  if (file_.size() != record_.bytes) {
    reject_corrupt(file_.path(),
                   fmt::format("it has {} bytes, not {}", file_.size(), record_.bytes));
  }
  index_.resize(record_.index_rows);
  file_.read(record_.index_offset, std::as_writable_bytes(std::span(index_)));
  if (checksum(std::as_bytes(std::span(index_))) != record_.index_checksum) {
    reject_corrupt(file_.path(), "its index has changed, or is that of another rank or step");
  }
}

StoredData RankFile::open_row(const IndexRow& row, std::string name) const {
  StoredData data{std::move(name), row, std::vector<uint64_t>(blocks_in(row))};
  file_.read(row.checksums_offset, std::as_writable_bytes(std::span(data.checksums)));
  return data;
}

StoredData RankFile::find(const std::string& dataset, int64_t bytes) const {
  const uint64_t key = key_of(id_, dataset);
  const auto row = std::ranges::lower_bound(index_, key, {}, &IndexRow::key);
  if (row == index_.end() || row->key != key || row->bytes != bytes) {
    reject_corrupt(file_.path(), fmt::format("it lacks {} of {} bytes", dataset, bytes));
  }
  return open_row(*row, dataset);
}

void RankFile::read_block(const StoredData& data, int64_t block, std::span<std::byte> out) const {
  const int64_t offset = data.row.offset + block * kBlockBytes;
  file_.read(offset, out);
  if (block_checksum(data.row, block, out) == data.checksums.at(block)) return;
  reject_corrupt(file_.path(), fmt::format("{} has a wrong checksum for bytes {} to {}", data.name,
                                           offset, offset + std::ssize(out) - 1));
}

void RankFile::check_frame() const {
  if (frame_checksum(file_, index_) == record_.frame_checksum) return;
  reject_corrupt(file_.path(), "its HDF5 structure has a wrong checksum");
}

void RankFile::check_blocks() const {
  std::vector<IndexRow> rows = index_;
  std::ranges::sort(rows, {}, &IndexRow::offset);
  std::vector<std::byte> buffer(kBlockBytes);
  for (const IndexRow& row : rows) {
    const StoredData data = open_row(row, "its data");
    for (int64_t block = 0; block < blocks_in(row); ++block) {
      read_block(data, block, std::span(buffer).first(data.block_bytes(block)));
    }
  }
}

}  // namespace trainer::checkpoint
