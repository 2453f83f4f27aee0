#include "framework/checkpoint/manifest.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/checkpoint/checksum.h"
#include "framework/weights/boxes.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string to_hex(uint64_t value) { return fmt::format("{:016x}", value); }
uint64_t from_hex(const json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

/// The first line, which is the same in every version, so that corruption never passes for a new
/// one.
std::string seal_of(std::string_view rest) {
  return fmt::format("{{\"checksum\":\"{}\",\n", to_hex(checksum(rest)));
}

DType dtype_named(const std::string& name) {
  for (const DType dtype :
       {DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::E5M2, DType::F64, DType::I32}) {
    if (name_of(dtype) == name) return dtype;
  }
  throw std::invalid_argument("unknown dtype " + name);
}

Layout layout_from(const json& entry, int files) {
  Layout layout{entry.at("shape").get<Shape>(), {}};
  for (const json& piece : entry.at("pieces")) {
    const int file = piece.at(0).get<int>();
    if (file < 0 || file >= files) throw std::invalid_argument("a piece is in no file");
    layout.pieces.push_back({file, {piece.at(1).get<Shape>(), piece.at(2).get<Shape>()}});
  }
  if (const auto fault = coverage_fault(layout)) throw std::invalid_argument(*fault);
  return layout;
}

Manifest manifest_from(const json& root) {
  Manifest manifest;
  root.at("id").get_to(manifest.id);
  manifest.run_id = root.value("run_id", "");
  root.at("step").get_to(manifest.step);
  root.at("counters").get_to(manifest.counters);
  root.at("texts").get_to(manifest.text_bytes);
  for (const json& file : root.at("files")) {
    manifest.files.push_back(
        {file.at("bytes").get<int64_t>(), file.at("index_offset").get<int64_t>(),
         file.at("index_rows").get<int64_t>(), from_hex(file.at("index_checksum")),
         from_hex(file.at("frame_checksum"))});
  }
  if (root.at("version") > 1) {
    const json& frozen = root.at("frozen");
    const int first = frozen.at("first_file").get<int>();
    if (first < 1 || first >= std::ssize(manifest.files))
      throw std::invalid_argument("it has no frozen files");
    manifest.frozen = {frozen.at("id").get<std::string>(), first};
  }
  for (const json& layout : root.at("layouts")) {
    manifest.layouts.push_back(layout_from(layout, static_cast<int>(manifest.files.size())));
  }
  for (const auto& [name, tensor] : root.at("tensors").get_ref<const json::object_t&>()) {
    const auto layout = tensor.at("layout").get<size_t>();
    if (layout >= manifest.layouts.size()) throw std::invalid_argument(name + " has no layout");
    manifest.tensors[name] = {dtype_named(tensor.at("dtype").get<std::string>()), layout};
  }
  if (const json& view = root.at("view"); !view.is_null()) {
    manifest.view = {view.at("bytes").get<int64_t>(), from_hex(view.at("checksum"))};
  }
  return manifest;
}

}  // namespace

std::string Manifest::file_name(int file) const {
  return is_frozen(file) ? frozen_file_name(frozen->id, file - frozen->first)
                         : rank_file_name(id, file);
}

std::string Manifest::encode() const {
  json file_list = json::array();
  for (const FileRecord& file : files) {
    file_list.push_back({{"name", file_name(static_cast<int>(file_list.size()))},
                         {"bytes", file.bytes},
                         {"index_offset", file.index_offset},
                         {"index_rows", file.index_rows},
                         {"index_checksum", to_hex(file.index_checksum)},
                         {"frame_checksum", to_hex(file.frame_checksum)}});
  }
  json layout_list = json::array();
  for (const Layout& layout : layouts) {
    json pieces = json::array();
    for (const auto& [file, box] : layout.pieces) pieces.push_back({file, box.offset, box.extent});
    layout_list.push_back({{"shape", layout.shape}, {"pieces", std::move(pieces)}});
  }
  json tensor_map = json::object();
  for (const auto& [name, tensor] : tensors) {
    tensor_map[name] = {{"dtype", name_of(tensor.dtype)}, {"layout", tensor.layout}};
  }

  std::vector<std::string> lines;
  const auto add = [&](std::string_view key, const json& value) {
    lines.push_back(fmt::format("\"{}\":{}", key, value.dump()));
  };
  add("format", kFormatName);
  add("version", version());
  add("id", id);
  add("run_id", run_id);
  add("step", step);
  add("counters", counters);
  add("texts", text_bytes);
  add("view", view ? json{{"bytes", view->bytes}, {"checksum", to_hex(view->checksum)}} : json());
  add("files", file_list);
  if (frozen) add("frozen", {{"id", frozen->id}, {"first_file", frozen->first}});
  add("layouts", layout_list);
  add("tensors", tensor_map);
  const std::string rest = fmt::format("{}}}\n", fmt::join(lines, ",\n"));
  return seal_of(rest) + rest;
}

Manifest Manifest::decode(const std::string& text, const std::filesystem::path& path) {
  const size_t rest = std::min(text.size(), seal_of("").size());
  if (!text.starts_with(seal_of(std::string_view(text).substr(rest)))) {
    reject_corrupt(path, "its checksum is wrong (any edit does that, even to its line ends)");
  }
  try {
    const json root = json::parse(text);
    if (const auto version = root.at("version").get<int64_t>();
        version < 1 || version > kFormatVersion) {
      reject("{} has format version {}, and this trainer reads 1 to {}; use a newer trainer",
             path.string(), version, kFormatVersion);
    }
    return manifest_from(root);
  } catch (const json::exception& error) {
    reject_corrupt(path, error.what());
  } catch (const std::logic_error& error) {
    reject_corrupt(path, error.what());
  }
}

std::string Manifest::read_text(const std::filesystem::path& folder) {
  constexpr int64_t kLargest = 1L << 30;
  const InputFile file(require_file(folder / kManifestName));
  if (file.size() > kLargest) reject_corrupt(file.path(), "it is larger than 1 GiB");
  return file.read(0, file.size());
}

Manifest Manifest::read(const std::filesystem::path& folder) {
  return decode(read_text(folder), folder / kManifestName);
}

std::string rank_file_name(const std::string& id, int file) {
  return fmt::format("rank-{:05}-{}.h5", file, id);
}

std::string frozen_file_name(const std::string& id, int file) {
  return fmt::format("frozen-{:05}-{}.h5", file, id);
}

std::string piece_dataset(const std::string& tensor, const Box& box) {
  return fmt::format("/pieces/{}@{}", tensor, fmt::join(box.offset, ","));
}

std::string text_dataset(const std::string& text) { return "/texts/" + text; }

std::optional<std::string> coverage_fault(const Layout& layout) {
  if (layout.shape.empty()) return "it has no axes";
  const auto describe = [](const Box& box) {
    return fmt::format("{} at {}", to_string(box.extent), to_string(box.offset));
  };
  std::vector<const Box*> boxes;
  int64_t covered = 0;
  for (const Placement& piece : layout.pieces) {
    if (!weights::fits(piece.box, layout.shape)) {
      return fmt::format("{} lies outside {}", describe(piece.box), to_string(layout.shape));
    }
    boxes.push_back(&piece.box);
    covered += piece.box.count();
  }
  // In order of first row, a box can meet only those that start before its last.
  std::ranges::sort(boxes, {}, &Box::offset);
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    const int64_t end = (*box)->offset[0] + (*box)->extent[0];
    for (auto other = box + 1; other != boxes.end() && (*other)->offset[0] < end; ++other) {
      if (!weights::meet(**box, **other)) continue;
      return fmt::format("{} overlaps {}", describe(**box), describe(**other));
    }
  }
  if (covered == count_of(layout.shape)) return std::nullopt;
  return fmt::format("the pieces hold {} of its {} elements", covered, count_of(layout.shape));
}

const fs::path& require_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::regular || type == fs::file_type::none) return path;
  reject_corrupt(path, type == fs::file_type::not_found ? "it is missing" : "it is not a file");
}

void reject_corrupt(const std::filesystem::path& file, std::string_view cause) {
  throw CorruptInput(fmt::format("{} is corrupt: {}; restore it from a copy, or use another step",
                                 file.string(), cause));
}

}  // namespace trainer::checkpoint
