#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "framework/tensor/shape.h"
#include "kernels/api/dtype.h"

namespace trainer {

/// A box of a virtual dataset, and the dataset of another file that holds it.
struct Mapping {
  Box box;
  std::string file;  ///< Relative to the file that is being written.
  std::string dataset;
};

/// Writes the structure of a new HDF5 file. The library may not be thread-safe, so a second
/// Hdf5File or Hdf5Reader waits for the first to go. Failures are runtime_errors that name the
/// file.
class Hdf5File {
 public:
  /// Told how many `datasets` will follow, it keeps their descriptions together.
  Hdf5File(const std::filesystem::path& path, size_t datasets);
  ~Hdf5File();

  // Each adds a contiguous dataset, and returns the offset at which the caller writes its bytes
  // once the file is closed.
  int64_t reserve(const std::string& name, DType dtype, const Shape& shape);
  int64_t reserve_bytes(const std::string& name, int64_t count);
  int64_t reserve_uint64(const std::string& name, const Shape& shape);
  int64_t reserve_unsigned(const std::string& name, int64_t width, const Shape& shape);

  /// Bytes that read as 1, and take no space.
  void add_ones(const std::string& name, int64_t count);
  /// Elements that no readable file holds have every bit set, which is NaN.
  void add_virtual(const std::string& name, DType dtype, const Shape& shape,
                   std::span<const Mapping> mappings);

  // Attributes of the root group.
  void label(const char* key, std::string_view value);
  void label(const char* key, int64_t value);

  void close();

 private:
  struct Open;
  std::unique_ptr<Open> open_;
};

/// Finds where an HDF5 file keeps things. Failures are InputErrors that name the file.
class Hdf5Reader {
 public:
  struct Integers {
    int64_t offset, width;
    Shape shape;
  };

  explicit Hdf5Reader(const std::filesystem::path& path);
  ~Hdf5Reader();

  /// An attribute of the root group.
  std::optional<int64_t> label(const char* key) const;
  /// A dataset of the root group, which must be contiguous and little-endian.
  std::optional<Integers> find(const std::string& name) const;
  /// Whether it is a dataset as Hdf5File::add_ones leaves one, to which nothing has been written.
  bool is_unwritten_ones(const std::string& name) const;

 private:
  struct Open;
  std::unique_ptr<Open> open_;
};

}  // namespace trainer
