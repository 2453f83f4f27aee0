#include "framework/checkpoint/shares.h"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "framework/checkpoint/checksum.h"
#include "framework/weights/boxes.h"
#include "framework/weights/pieces.h"

namespace trainer::checkpoint {
namespace {

constexpr int64_t kSmallestPart = 16 << 20;
// Small pieces stay in a few files, because on resuming every replica reads them all.
constexpr int64_t kSmallPiece = 1 << 20;
constexpr int kWritersOfSmallPieces = 8;

[[noreturn]] void refuse(std::string_view name, std::string_view cause) {
  throw std::logic_error(fmt::format("the tensor '{}' cannot be saved: {}", name, cause));
}

bool is_path(const std::string& name) {
  const std::string enclosed = "/" + name + "/";
  return enclosed.find("//") == std::string::npos && enclosed.find("/./") == std::string::npos &&
         name.find('\0') == std::string::npos;
}

std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find('\0'));
  text.remove_prefix(field.size() + 1);
  return field;
}

}  // namespace

Tensor Share::packed(Device& device) const {
  return first_column ? weights::pack_columns(values, *first_column, box.extent[1], device)
                      : values;
}

Box share_of(const Piece& piece) {
  if (!is_path(piece.name)) refuse(piece.name, "its name is not a path");
  if (piece.shape.empty() || !weights::fits(piece.box, piece.shape)) {
    refuse(piece.name, fmt::format("{} at {} is not a box of {}", to_string(piece.box.extent),
                                   to_string(piece.box.offset), to_string(piece.shape)));
  }
  if (piece.replica < 0 || piece.replica >= piece.replicas) {
    refuse(piece.name, fmt::format("there is no replica {} of {}", piece.replica, piece.replicas));
  }
  const int64_t bytes = piece.box.count() * size_of(piece.dtype);
  const int writers =
      bytes < kSmallPiece ? std::min(piece.replicas, kWritersOfSmallPieces) : piece.replicas;
  const int64_t parts = std::clamp<int64_t>(bytes / kSmallestPart, 1, writers);
  const int64_t part = (piece.replica + checksum(piece.name) % writers) % writers;
  if (piece.replica >= writers || part >= parts) return piece.box.rows(0, 0);
  const int64_t rows = piece.box.extent[0];
  const int64_t first = rows * part / parts;
  Box box = piece.box.rows(first, rows * (part + 1) / parts - first);
  if (piece.borrowed_columns > 0) {
    box.offset[1] += piece.borrowed_columns;
    box.extent[1] -= piece.borrowed_columns;
  }
  return box;
}

std::vector<Share> shares_of(std::span<const Piece> pieces, bool frozen) {
  std::vector<Share> shares;
  shares.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    if (piece.frozen != frozen) continue;
    Share& share =
        shares.emplace_back(Share{piece.name, piece.shape, piece.dtype, share_of(piece)});
    if (share.box.count() == 0) continue;
    const Tensor storage = weights::storage_of(piece);
    const int64_t row = share.box.offset[0] - piece.box.offset[0];
    share.first_column = piece.first_column;
    if (piece.borrowed_columns > 0)
      share.first_column = piece.first_column.value_or(0) + piece.borrowed_columns;
    share.values = share.first_column
                       ? storage.rows(row, share.box.extent[0])
                       : storage.view(piece.box.rows(0, row).count(), share.box.extent);
  }
  return shares;
}

std::string describe(std::span<const Share> shares) {
  std::string text;
  for (const Share& share : shares) {
    const Box box = share.box.count() > 0 ? share.box : Box::full(Shape(share.shape.size(), 0));
    text += fmt::format("{}{}{} {} {} {} {}{}", share.name, '\0', static_cast<int>(share.dtype),
                        share.shape.size(), fmt::join(share.shape, " "), fmt::join(box.offset, " "),
                        fmt::join(box.extent, " "), '\0');
  }
  return text;
}

void Catalogue::add(int file, std::string_view description) {
  while (!description.empty()) {
    const std::string_view name = take_field(description);
    const auto [number, is_new] =
        form_numbers_.try_emplace(std::string(take_field(description)), forms_.size());
    if (is_new) {
      std::istringstream in(number->first);
      int dtype = 0;
      size_t rank = 0;
      in >> dtype >> rank;
      Form& form = forms_.emplace_back(Form{static_cast<DType>(dtype)});
      for (Shape* axes : {&form.shape, &form.box.offset, &form.box.extent}) {
        axes->resize(rank);
        for (int64_t& value : *axes) in >> value;
      }
    }
    auto tensor = holdings_.find(name);
    if (tensor == holdings_.end()) tensor = holdings_.try_emplace(std::string(name)).first;
    tensor->second.emplace_back(file, number->second);
  }
}

void Catalogue::fill(Manifest& manifest) const {
  std::map<std::pair<Shape, std::vector<Holding>>, size_t> layout_numbers;
  for (const auto& [name, holdings] : holdings_) {
    const auto below = holdings_.lower_bound(name + "/");
    if (below != holdings_.end() && below->first.starts_with(name + "/")) {
      refuse(name, "it is also the group of " + below->first);
    }
    const Form& first = forms_[holdings.front().second];
    std::vector<Holding> stored;
    for (const Holding& holding : holdings) {
      const Form& form = forms_[holding.second];
      if (form.dtype != first.dtype || form.shape != first.shape) {
        refuse(name,
               fmt::format("it is both {} {} and {} {}", name_of(first.dtype),
                           to_string(first.shape), name_of(form.dtype), to_string(form.shape)));
      }
      if (form.box.count() > 0) stored.push_back(holding);
    }
    const auto [number, is_new] =
        layout_numbers.try_emplace({first.shape, stored}, manifest.layouts.size());
    if (is_new) {
      Layout& layout = manifest.layouts.emplace_back(Layout{first.shape});
      for (const auto& [file, form] : stored) layout.pieces.push_back({file, forms_[form].box});
      if (const auto fault = coverage_fault(layout)) refuse(name, *fault);
    }
    manifest.tensors[name] = {first.dtype, number->second};
  }
}

}  // namespace trainer::checkpoint
