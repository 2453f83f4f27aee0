#include "framework/weights/model_files.h"

#include <algorithm>
#include <bit>
#include <set>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/base/json.h"
#include "framework/base/text.h"
#include "framework/config/limits.h"
#include "framework/io/input_file.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Tensors = std::map<std::string, StoredTensor>;

static_assert(std::endian::native == std::endian::little, "weight files are little-endian");

constexpr int64_t kLargestJson = 100'000'000;  // safetensors' own limit for a header

/// True of a broken link and in a folder that cannot be read, so that opening it reports the cause.
bool may_exist(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

void require_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  reject("{} is not a folder ({}); give the folder that holds the model's config.json and {}",
         folder.string(), error ? error.message() : "it is a file", kSingleFile);
}

void refuse_lfs_pointer(const InputFile& file) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  if (file.read(0, std::min(file.size(), std::ssize(kPointer))) == kPointer) {
    reject("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
           file.path().string());
  }
}

std::string read_text(const fs::path& path) {
  const InputFile file(path);
  refuse_lfs_pointer(file);
  // tokenizer_config.json can list thousands of tokens, and is not kept as a config.
  const std::string name = path.filename();
  const bool is_config = name.ends_with(kConfigFile) && name != "tokenizer_config.json";
  const int64_t limit = is_config ? int64_t{config::kMaxFileBytes} : kLargestJson;
  if (file.size() > limit) {
    reject("{} has {} bytes, above the limit of {}; is it the right file?", path.string(),
           file.size(), limit);
  }
  return std::string(without_byte_order_mark(file.read(0, file.size())));
}

constexpr std::string_view kFetchAgain = "download or copy it again";
constexpr std::string_view kCorrectIt = "correct it, or download it again";

[[noreturn]] void reject_file(const fs::path& path, const std::string& cause) {
  reject("{} is not a valid safetensors file: {}; {}", path.string(), cause, kFetchAgain);
}

std::optional<Shape> naturals(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape values;
  for (const json& item : *list) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) return std::nullopt;
    values.push_back(item.get<int64_t>());
  }
  return values;
}

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "F32") return DType::F32;
  if (name == "BF16") return DType::BF16;
  if (name == "F16") return DType::F16;
  return std::nullopt;
}

struct Extent {
  int64_t begin, end;
  std::string name;
};

/// The format has the tensors fill the rest of the file, each byte once.
void check_extents(std::vector<Extent> extents, int64_t data_bytes, const fs::path& path) {
  std::ranges::sort(extents, {}, [](const Extent& one) { return std::pair(one.begin, one.end); });
  int64_t reached = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != reached) {
      reject_file(path, fmt::format("{} {}", extent.name,
                                    extent.begin < reached ? "overlaps another tensor"
                                                           : "follows bytes of no tensor"));
    }
    reached = extent.end;
  }
  if (reached != data_bytes) {
    reject_file(path,
                fmt::format("it is {}, with {} bytes of tensors where its header lists {}",
                            data_bytes < reached ? "truncated" : "too long", data_bytes, reached));
  }
}

/// Judged by the name alone: in the hub's cache, every file is a link out of its folder.
bool stays_inside(const std::string& name) {
  const fs::path path = name;
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

Tensors read_index(const fs::path& path) {
  std::map<std::string, Tensors> headers;
  Tensors tensors;
  for (const auto& [name, file] : read_weight_map(path)) {
    const fs::path shard = path.parent_path() / file;
    const auto [header, is_new] = headers.try_emplace(file);
    if (is_new) {
      if (!may_exist(shard)) {
        reject("{} is missing, though {} lists it; {}", shard.string(), kIndexFile, kFetchAgain);
      }
      header->second = read_safetensors_header(shard);
    }
    if (!tensors.insert(header->second.extract(name)).inserted) {
      reject("{} lacks {}, though {} puts it there; download both again from one revision",
             shard.string(), name, kIndexFile);
    }
  }
  // Transformers also loads what the index leaves out, so it must not pass unseen.
  for (auto& header : headers) tensors.merge(header.second);
  return tensors;
}

[[noreturn]] void reject_folder(const fs::path& folder) {
  std::set<std::string> pickles;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors")) {
      reject("{} has {} but neither {} nor {}; download the index too, or rename a single file",
             folder.string(), name, kSingleFile, kIndexFile);
    }
    if ((name.starts_with("pytorch_model") && name.ends_with(".bin")) || name.ends_with(".pt") ||
        name.ends_with(".pth")) {
      pickles.insert(name);
    }
  }
  if (pickles.empty()) {
    reject("{} has neither {} nor {}; download the model's weights into it", folder.string(),
           kSingleFile, kIndexFile);
  }
  reject("{} has its weights only as a pickle ({}), which can run code and is never read; {}",
         folder.string(), *pickles.begin(), kConvertPickles);
}

}  // namespace

std::string read_pretrained_config(const fs::path& folder) {
  require_folder(folder);
  const fs::path path = folder / kConfigFile;
  if (!may_exist(path)) {
    reject("{} is missing; give a folder that Transformers' save_pretrained wrote", path.string());
  }
  std::string text = read_text(path);
  parse_json_object(text, path.string());
  return text;
}

std::optional<std::string> read_pretrained_text(const fs::path& path) {
  return may_exist(path) ? std::optional(read_text(path)) : std::nullopt;
}

std::map<std::string, std::string> read_weight_map(const fs::path& path) {
  const json index = parse_json_object(read_text(path), path.string());
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    reject("{} has no weight_map from tensors to files; {}", path.string(), kCorrectIt);
  }
  std::map<std::string, std::string> files;
  for (const auto& [name, file] : map->get_ref<const json::object_t&>()) {
    if (!file.is_string() || !stays_inside(file)) {
      reject("{} puts {} in {:.200}, which is not a file within its folder; {}", path.string(),
             name, file.dump(-1, ' ', true), kCorrectIt);
    }
    files.emplace(name, file.get<std::string>());
  }
  return files;
}

Tensors read_safetensors_header(const fs::path& path) {
  const InputFile file(path);
  refuse_lfs_pointer(file);
  uint64_t length = 0;
  constexpr int64_t kPrefix = sizeof length;
  if (file.size() < kPrefix) reject_file(path, fmt::format("it has only {} bytes", file.size()));
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kLargestJson) {
    reject_file(path, fmt::format("its header claims {} bytes, above the limit of {}", length,
                                  kLargestJson));
  }
  const int64_t data_start = kPrefix + static_cast<int64_t>(length);
  if (data_start > file.size()) reject_file(path, "it is truncated within its header");
  const json header =
      parse_json_object(file.read(kPrefix, data_start - kPrefix), "the header of " + path.string());

  Tensors tensors;
  std::vector<Extent> extents;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == "__metadata__") continue;
    const std::optional<Shape> shape = naturals(entry, "shape");
    const std::optional<Shape> ends = naturals(entry, "data_offsets");
    const auto type = entry.find("dtype");
    if (!shape || !ends || ends->size() != 2 || ends->front() > ends->back() ||
        type == entry.end() || !type->is_string()) {
      reject_file(path, name + " lacks a valid dtype, shape or data_offsets");
    }
    const std::string type_name = *type;
    const std::optional<DType> dtype = dtype_named(type_name);
    int64_t bytes = dtype ? size_of(*dtype) : 1;
    for (const int64_t extent : *shape) {
      if (__builtin_mul_overflow(bytes, extent, &bytes)) reject_file(path, name + " is too large");
    }
    if (dtype && bytes != ends->back() - ends->front()) {
      reject_file(path,
                  fmt::format("{} has {} bytes, but {} of {} needs {}", name,
                              ends->back() - ends->front(), to_string(*shape), type_name, bytes));
    }
    extents.push_back({ends->front(), ends->back(), name});
    // An offset beyond the file is refused below; until then it must only not overflow.
    const int64_t offset = data_start + std::min(ends->front(), file.size());
    tensors[name] = {path, offset, *shape, type_name, dtype};
  }
  check_extents(std::move(extents), file.size() - data_start, path);
  return tensors;
}

Tensors find_safetensors(const fs::path& folder) {
  require_folder(folder);
  if (may_exist(folder / kSingleFile)) return read_safetensors_header(folder / kSingleFile);
  if (may_exist(folder / kIndexFile)) return read_index(folder / kIndexFile);
  reject_folder(folder);
}

}  // namespace trainer::weights
