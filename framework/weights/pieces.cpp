#include "framework/weights/pieces.h"

#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "framework/config/error.h"
#include "framework/weights/loader.h"

namespace trainer::weights {
namespace {

std::string other_shape(const std::string& name, const Shape& found, const Shape& wanted) {
  return fmt::format("{} is {}, not {}", name, to_string(found), to_string(wanted));
}

std::string section(std::string_view title, const std::set<std::string>& items) {
  constexpr size_t kShown = 8;
  if (items.empty()) return {};
  const auto end = std::next(items.begin(), std::min(items.size(), kShown));
  return fmt::format(
      "\n  {}: {}{}", title, fmt::join(items.begin(), end, "; "),
      items.size() > kShown ? fmt::format("; and {} more", items.size() - kShown) : std::string());
}

}  // namespace

Tensor storage_of(const Piece& piece) {
  Tensor storage = piece.storage();
  const int64_t count = piece.box.count();
  if (count > 0 && (!storage || storage.count() != count || storage.dtype() != piece.dtype)) {
    throw std::logic_error(fmt::format("the storage of {} is not {} elements of {}", piece.name,
                                       count, name_of(piece.dtype)));
  }
  return storage;
}

Source& holder_of(Source* source, const std::string& name, const Shape& shape) {
  if (!source) throw std::logic_error(fmt::format("there is no source to read {} from", name));
  const std::optional<Shape> found = source->shape_of(name);
  if (!found) reject("{} has no tensor {}", source->description(), name);
  if (*found != shape) reject("in {}, {}", source->description(), other_shape(name, *found, shape));
  return *source;
}

void check_tensors(const Source& source, std::span<const Piece> pieces,
                   const std::function<bool(const std::string&)>& may_skip) {
  std::set<std::string> wanted, missing, reshaped, unexpected;
  for (const Piece& piece : pieces) {
    wanted.insert(piece.name);
    const std::optional<Shape> found = source.shape_of(piece.name);
    if (!found) {
      missing.insert(piece.name);
    } else if (*found != piece.shape) {
      reshaped.insert(other_shape(piece.name, *found, piece.shape));
    }
  }
  for (const std::string& name : source.names()) {
    if (!wanted.contains(name) && !may_skip(name)) unexpected.insert(name);
  }
  if (missing.empty() && reshaped.empty() && unexpected.empty()) return;
  reject(
      "the tensors of {} are not this model's; use the model settings that they were saved with"
      "{}{}{}",
      source.description(), section("missing", missing), section("other shape", reshaped),
      section("not in the model", unexpected));
}

}  // namespace trainer::weights
