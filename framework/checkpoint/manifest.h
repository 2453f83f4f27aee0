#pragma once

// What a checkpoint holds, and where. docs/checkpoint-format.md is the specification.

#include <filesystem>
#include <map>
#include <optional>

#include "framework/tensor/shape.h"
#include "kernels/api/dtype.h"

namespace trainer::checkpoint {

constexpr std::string_view kFormatName = "trainer-checkpoint";
/// The latest. A checkpoint without frozen files is still written as version 1.
constexpr int64_t kFormatVersion = 2;
constexpr std::string_view kManifestName = "checkpoint.json";
constexpr std::string_view kViewName = "checkpoint.h5";

struct FileRecord {
  int64_t bytes = 0;
  int64_t index_offset = 0;
  int64_t index_rows = 0;
  uint64_t index_checksum = 0;
  uint64_t frame_checksum = 0;  ///< Of the bytes that belong to no piece or text.
};

struct Placement {
  int file;
  Box box;
};

/// How a shape is cut into pieces. Tensors that are cut alike share one, so the manifest grows with
/// the number of tensors plus the number of files, and not with their product.
struct Layout {
  Shape shape;
  std::vector<Placement> pieces;
};

struct TensorRecord {
  DType dtype;
  size_t layout;
};

struct ViewRecord {
  int64_t bytes;
  uint64_t checksum;
};

/// The last of a checkpoint's files, which hold its frozen tensors and which other steps share.
struct FrozenFiles {
  std::string id;
  int first;
};

struct Manifest {
  std::string id;
  int64_t step = 0;
  std::vector<FileRecord> files;
  std::vector<Layout> layouts;
  std::map<std::string, TensorRecord> tensors;
  std::map<std::string, int64_t> counters;
  std::map<std::string, int64_t> text_bytes;  ///< The texts themselves are in file 0.
  std::optional<ViewRecord> view;
  std::string run_id;  ///< May be empty.
  std::optional<FrozenFiles> frozen;

  int64_t version() const { return frozen ? kFormatVersion : 1; }
  bool is_frozen(int file) const { return frozen && file >= frozen->first; }
  /// The id that seeds a file's checksums.
  const std::string& id_of(int file) const { return is_frozen(file) ? frozen->id : id; }
  std::string file_name(int file) const;

  std::string encode() const;
  /// `path` is for messages. Corruption is a CorruptInput, and a later version a plain InputError.
  static Manifest decode(const std::string& text, const std::filesystem::path& path);
  /// The text of a step folder's manifest, and that text decoded.
  static std::string read_text(const std::filesystem::path& folder);
  static Manifest read(const std::filesystem::path& folder);
};

std::string rank_file_name(const std::string& id, int file);
std::string frozen_file_name(const std::string& id, int file);
/// The names of datasets in a rank file.
std::string piece_dataset(const std::string& tensor, const Box& box);
std::string text_dataset(const std::string& text);

/// Why the pieces do not cover the shape exactly once, if they do not.
std::optional<std::string> coverage_fault(const Layout& layout);

/// `path`, unless no file is there, which is corruption. One that may not be read is not.
const std::filesystem::path& require_file(const std::filesystem::path& path);

/// Throws a CorruptInput.
[[noreturn]] void reject_corrupt(const std::filesystem::path& file, std::string_view cause);

}  // namespace trainer::checkpoint
