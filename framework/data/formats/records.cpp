#include "framework/data/formats/records.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/config/scalar.h"
#include "framework/data/formats/fields.h"
#include "framework/data/formats/format.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kShapes =
    R"(Write each record on one line, as {"text": "..."} or {"prompt": "...", "completion": "..."}.)";

Json parse(std::string_view line) {
  if (line.starts_with('['))
    reject("begins a JSON array. {} jq -c '.[]' converts an array of records.", kShapes);
  try {
    return Json::parse(with_null_for_nan(line));
  } catch (const Json::exception& error) {
    // Without the library's code and its line number, which is always 1.
    std::string_view cause = error.what();
    if (const size_t at = cause.find("column"); at != std::string_view::npos)
      cause.remove_prefix(at);
    reject("is not JSON ({:.200}). {}", cause.substr(0, cause.find("; last read")), kShapes);
  }
}

/// A table with columns that only some rows fill is saved with nulls.
bool has(const Json& record, const char* field) {
  return record.contains(field) && !record[field].is_null();
}

[[noreturn]] void refuse_chat(std::string_view field) {
  reject(R"(has chat messages in "{}", and chat templates are not implemented. Apply the )"
         R"(model's template, and save "prompt" and "completion" as strings.)",
         field);
}

const std::string& text_in(const Json& record, const char* field) {
  const Json& value = record[field];
  if (value.is_array() && !value.empty() && value[0].contains("role")) refuse_chat(field);
  if (!value.is_string()) {
    reject(R"(has a JSON {} as its "{}", not a string. {})", value.type_name(), field, kShapes);
  }
  return value.get_ref<const std::string&>();
}

/// A field that belongs to the model's input is in use only if the record's text has it too.
void check_context(const Record& record, const Json& fields, const char* field) {
  if (!has(fields, field) || fields[field].empty()) return;
  if (fields[field].is_string() &&
      record.text.find(config::trim(text_in(fields, field))) != std::string::npos)
    return;
  reject(R"(has a "{0}" that the model would not see. Write it into the "{1}", or remove it with )"
         R"(jq -c 'del(.{0})'.)",
         field, record.prompt_bytes ? "prompt" : "text");
}

/// Preference data, such as KTO's, marks the completions that the model should not give.
void check_wanted(const Json& fields, const char* field) {
  if (!has(fields, field) || fields[field] == true || fields[field] == 1) return;
  if (!fields[field].is_boolean()) {
    reject(
        R"(has a "{0}" that is not 1, but its completion would be learned like any other. If that is )"
        R"(meant, as with a class label, remove the field with jq -c 'del(.{0})'. If it marks unwanted )"
        R"(completions, keep the others with jq -c 'select(.{0} == 1)'.)",
        field);
  }
  reject(R"(has a "{0}" that is false, but its completion would be learned like any other. )"
         R"(Keep the wanted records with jq -c 'select(.{0} != false)', or all with )"
         R"(jq -c 'del(.{0})'.)",
         field);
}

void check_meaning(const Record& record, const Json& fields) {
  for (const char* field : {"system", "system_prompt", "system_message"})
    check_context(record, fields, field);
  if (!record.prompt_bytes) return;
  for (const char* field : {"instruction", "input", "context", "history", "tools"})
    check_context(record, fields, field);
  for (const char* field : {"label", "weight"}) check_wanted(fields, field);
}

void note_ignored(const Record& record, const Json& fields, FieldNames& ignored) {
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>()) {
    const bool is_used =
        record.prompt_bytes ? name == "prompt" || name == "completion" : name == "text";
    if (!is_used) ignored.add(name);
  }
}

void fill(Record& record, const Json& fields) {
  if (!fields.is_object()) reject("is a JSON {}, not an object. {}", fields.type_name(), kShapes);
  if (has(fields, "prompt") && has(fields, "completion")) {
    record.text = text_in(fields, "prompt");
    record.prompt_bytes = record.text.size();
    record.text += text_in(fields, "completion");
    return;
  }
  if (has(fields, "text")) {
    record.text = text_in(fields, "text");
    return;
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>()) {
    if (name == "messages" || name == "conversations") refuse_chat(name);
    names.push_back(fmt::format(R"("{}"{})", name, value.is_null() ? ": null or NaN" : ""));
  }
  reject("has no text to train on among its fields ({:.200}). {}",
         fmt::format("{}", fmt::join(names, ", ")), kShapes);
}

}  // namespace

Records records_in(const Chunk& chunk, const std::filesystem::path& file,
                   const FieldOptions& chosen) {
  Records records;
  int64_t number = chunk.position.line;
  for (std::string_view rest = chunk.text; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    try {
      Json fields = parse(line);
      choose_fields(fields, chosen);
      Record& record = records.all.emplace_back(Record{.line = number});
      fill(record, fields);
      check_meaning(record, fields);
      note_ignored(record, fields, records.ignored);
    } catch (const InputError& error) {
      reject("{}: {} {}{}", file.string(), chunk.place(number), error.what(),
             is_named_as_records(file) ? "" : " If the file is plain text, set data.format=text.");
    }
  }
  return records;
}

}  // namespace trainer::data
