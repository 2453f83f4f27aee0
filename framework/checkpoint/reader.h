#pragma once

#include <filesystem>

#include "framework/comm/world.h"
#include "framework/tensor/state.h"
#include "framework/weights/listed_source.h"

namespace trainer::checkpoint {

struct SavedTensor {
  Shape shape;
  DType dtype;
  size_t layout;  ///< In the manifest.
};

/// A checkpoint as a source of boxes, whatever layout saved it. Every byte that it returns has been
/// checked against its checksum. Corruption is a CorruptInput that names the file. Retention leaves
/// a checkpoint alone while it is open.
class Reader final : public weights::ListedSource<SavedTensor> {
 public:
  /// Collective. Checks the manifest, and that every file is there and belongs to it.
  Reader(const std::filesystem::path& folder, const comm::World& world);
  ~Reader() override;

  int64_t step() const;
  /// Of the run that saved it. May be empty.
  const std::string& run_id() const;
  const Scalars& scalars() const;
  /// Collective. Checks every byte, the ranks sharing the work, and loads nothing. That includes
  /// checkpoint.h5, which resuming does not need.
  void verify(const comm::World& world);

  std::string description() const override;
  DType dtype_of(const std::string& name) const override { return entry_of(name).dtype; }
  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override;
  int64_t bytes_read() const override;

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

}  // namespace trainer::checkpoint
