#pragma once

// One rank's HDF5 file. The library lays it out, and the data goes in and out with plain reads and
// writes at the offsets in its index, so corrupt bytes never reach a parser.

#include "framework/checkpoint/checksum.h"
#include "framework/checkpoint/shares.h"

namespace trainer::checkpoint {

constexpr int64_t kBlockBytes = 1 << 20;  ///< What one checksum covers.

/// Hands a share's bytes to `drain`, in parts of whole blocks but for the last.
using Download = std::function<void(const Share& share,
                                    const std::function<void(std::span<const std::byte>)>& drain)>;

/// Writes and syncs a new file. An empty share is left out.
FileRecord write_rank_file(const std::filesystem::path& path, const std::string& id,
                           std::span<const Share> shares,
                           const std::map<std::string, std::string>& texts,
                           const Download& download);

/// A row of a rank file's index, as it is stored.
struct IndexRow {
  uint64_t key;  ///< Tells the checkpoint and the dataset, and seeds the checksums.
  int64_t offset;
  int64_t bytes;
  int64_t checksums_offset;
};

/// A dataset of a rank file, ready to be read.
struct StoredData {
  std::string name;
  IndexRow row;
  std::vector<uint64_t> checksums;

  int64_t block_bytes(int64_t block) const {
    return std::min(kBlockBytes, row.bytes - block * kBlockBytes);
  }
};

/// Corruption is a CorruptInput that names the file.
class RankFile {
 public:
  /// Checks the size and the index.
  RankFile(const std::filesystem::path& folder, const Manifest& manifest, int file);

  int number() const { return number_; }
  StoredData find(const std::string& dataset, int64_t bytes) const;
  /// `out` has the size of the block.
  void read_block(const StoredData& data, int64_t block, std::span<std::byte> out) const;

  // Between them, these check every byte.
  void check_frame() const;
  void check_blocks() const;

 private:
  StoredData open_row(const IndexRow& row, std::string name) const;

  std::string id_;
  int number_;
  FileRecord record_;
  InputFile file_;
  std::vector<IndexRow> index_;
};

}  // namespace trainer::checkpoint
