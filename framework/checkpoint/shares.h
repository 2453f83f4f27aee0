#pragma once

#include <span>
#include <unordered_map>

#include "framework/checkpoint/manifest.h"
#include "framework/tensor/device.h"
#include "framework/tensor/state.h"

namespace trainer::checkpoint {

/// The part of a piece that this rank writes, which may be empty.
struct Share {
  std::string name;
  Shape shape;
  DType dtype;
  Box box;
  Tensor values;                        ///< Absent if the box is empty.
  std::optional<int64_t> first_column;  ///< As a Piece's.

  int64_t bytes() const { return box.count() * size_of(dtype); }
  /// The box's elements and no others.
  Tensor packed(Device& device) const;
};

/// The rows of its box that this replica writes. Replicas agree on that without a message.
Box share_of(const Piece& piece);
/// Of the pieces that are frozen, or else of the others. Their values are views of the pieces'
/// storage.
std::vector<Share> shares_of(std::span<const Piece> pieces, bool frozen = false);

/// A rank's shares without their values, for a Catalogue.
std::string describe(std::span<const Share> shares);

/// Joins every rank's shares into layouts. It keeps 8 bytes for each, as there may be millions.
class Catalogue {
 public:
  void add(int file, std::string_view description);
  /// Sets the manifest's tensors and layouts. Throws a logic_error unless each tensor has one shape
  /// and type, is covered exactly once, and has a name that can be a path in HDF5.
  void fill(Manifest& manifest) const;

 private:
  struct Form {
    DType dtype;
    Shape shape;
    Box box;
  };
  using Holding = std::pair<int, int>;  // a file, and a place in forms_

  std::vector<Form> forms_;
  std::unordered_map<std::string, int> form_numbers_;
  std::map<std::string, std::vector<Holding>, std::less<>> holdings_;
};

}  // namespace trainer::checkpoint
