#include "framework/data/audio/manifest.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/base/text.h"
#include "framework/config/scalar.h"
#include "framework/data/file_list.h"
#include "framework/io/mapped_file.h"

namespace trainer::data::audio {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kShape =
    R"(Write each clip on one line, as {"audio_filepath": "clip.wav", "text": "..."}.)";

Json parse(std::string_view line) {
  if (std::ssize(line) > kLongestLineBytes)
    reject("it is longer than the limit of {} bytes. {}", kLongestLineBytes, kShape);
  return parse_json(with_null_for_nan(line), "it", kShape, JsonDepth::Unlimited);
}

/// A table with columns that only some rows fill is saved with nulls.
const Json* field_of(const Json& record, const char* name) {
  const auto found = record.find(name);
  return found == record.end() || found->is_null() ? nullptr : &*found;
}

std::string text_of(const Json& record, const char* name) {
  const Json* value = field_of(record, name);
  if (!value) reject(R"(it has no "{}". {})", name, kShape);
  if (!value->is_string())
    reject(R"(its "{}" is a JSON {}, not a string. {})", name, value->type_name(), kShape);
  std::string text = value->get<std::string>();
  if (text.find('\0') != std::string::npos) reject(R"(its "{}" has \u0000; remove that)", name);
  return text;
}

std::optional<double> seconds_of(const Json& record, const char* name) {
  const Json* value = field_of(record, name);
  if (!value) return std::nullopt;
  if (!value->is_number() || value->get<double>() < 0)
    reject(R"(its "{}" must be seconds, as a number from 0 up with no quotes)", name);
  return value->get<double>();
}

void fill(Utterance& utterance, std::string_view line, const fs::path& folder,
          Transcripts transcripts, FieldNames* ignored) {
  const Json record = parse(line);
  if (!record.is_object()) reject("it is a JSON {}, not an object. {}", record.type_name(), kShape);
  utterance.sound.path = folder / text_of(record, "audio_filepath");
  // Alone, a duration only describes the file, and is often rounded.
  if (const std::optional<double> offset = seconds_of(record, "offset")) {
    utterance.sound.offset_seconds = *offset;
    utterance.sound.seconds = seconds_of(record, "duration");
  }
  if (transcripts == Transcripts::Required) utterance.text = text_of(record, "text");
  if (!ignored) return;
  for (const auto& [name, value] : record.get_ref<const Json::object_t&>()) {
    if (name != "audio_filepath" && name != "text" && name != "offset" && name != "duration")
      ignored->add(name);
  }
}

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, config::lower_case(path.extension().native())) > 0;
}

bool is_manifest(const fs::path& path) { return has_extension(path, {".jsonl", ".json"}); }
bool is_sound(const fs::path& path) { return has_extension(path, {".wav", ".flac"}); }

std::vector<fs::path> files_of(const std::string& key, std::span<const fs::path> entries,
                               bool (*wanted_of_folder)(const fs::path&)) {
  std::vector<fs::path> all;
  for (const fs::path& entry : entries) {
    std::error_code unknown;
    const bool folder = is_directory(entry, unknown);
    for (fs::path& file : list_files(key, {&entry, 1})) {
      if (!folder || wanted_of_folder(file)) all.push_back(std::move(file));
    }
  }
  return all;
}

}  // namespace

std::vector<Utterance> read_manifest(const fs::path& path, Transcripts transcripts,
                                     FieldNames* ignored) {
  std::vector<Utterance> all;
  const MappedFile file(path);
  std::string_view rest = without_byte_order_mark(file.bytes());
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    Utterance& utterance =
        all.emplace_back(Utterance{.origin = fmt::format("{}: line {}", path.string(), number)});
    utterance.blaming([&] { fill(utterance, line, path.parent_path(), transcripts, ignored); });
  }
  return all;
}

std::vector<fs::path> list_manifests(const std::string& key, std::span<const fs::path> entries) {
  return files_of(key, entries, is_manifest);
}

std::vector<Utterance> read_manifests(const std::string& key, std::span<const fs::path> files,
                                      const Work& work) {
  FieldNames ignored;
  std::vector<Utterance> all;
  for (const fs::path& file : files) {
    if (is_sound(file)) reject("{}: {} is not a manifest. {}", key, file.string(), kShape);
    std::ranges::move(read_manifest(file, Transcripts::Required, &ignored),
                      std::back_inserter(all));
  }
  if (all.empty()) reject("{} has no clips. Name a manifest, such as train.jsonl. {}", key, kShape);
  if (!ignored.names.empty())
    work.note(fmt::format("{}: ignored fields: {}", key, fmt::join(ignored.names, ", ")));
  return all;
}

std::vector<Utterance> list_sounds(const std::string& key, std::span<const fs::path> entries) {
  std::vector<Utterance> all;
  for (const fs::path& file : files_of(key, entries, is_sound)) {
    if (is_manifest(file)) {
      std::ranges::move(read_manifest(file, Transcripts::Ignored), std::back_inserter(all));
    } else {
      all.push_back({.sound = {file}, .origin = key});
    }
  }
  if (all.empty())
    reject("{} has no clips. Name WAV or FLAC files, or a manifest, as in {}=clip.wav", key, key);
  return all;
}

}  // namespace trainer::data::audio
