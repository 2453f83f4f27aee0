#include "framework/data/formats/records.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/config/scalar.h"
#include "framework/data/formats/fields.h"
#include "framework/data/formats/format.h"
#include "framework/data/formats/preferences.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kShapes =
    R"(Write each record on one line, as {"text": "..."}, {"prompt": "...", "completion": "..."} )"
    R"(or {"messages": [...]}, or name its columns with data.fields.)";

Json parse(std::string_view line) {
  if (is_nested_too_deep(line))
    reject("is nested more than 64 levels deep. Remove the deep field.");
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

const std::string& text_in(const Json& record, const char* field) {
  const Json& value = record[field];
  if (!value.is_string()) {
    reject(R"(has a JSON {} as its "{}", not a string. {})", value.type_name(), field, kShapes);
  }
  return value.get_ref<const std::string&>();
}

/// A field that belongs to the model's input is in use only if the record's text has it too.
void check_context(const Passage& record, const Json& fields, const char* field) {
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

void check_meaning(const Passage& record, const Json& fields) {
  if (record.kind() != RecordKind::Text) {
    for (const char* field : {"label", "weight"}) check_wanted(fields, field);
  }
  if (record.conversation) return;
  for (const char* field : {"system", "system_prompt", "system_message"})
    check_context(record, fields, field);
  if (!record.prompt_bytes) return;
  for (const char* field : {"instruction", "input", "context", "history", "tools"})
    check_context(record, fields, field);
}

/// Adds the names of the fields that it reads to `used`.
Passage passage_in(const Json& fields, std::vector<std::string>& used) {
  if (has(fields, "chosen") && has(fields, "rejected") && !has(fields, "text") &&
      !has(fields, "completion") && !has(fields, "messages")) {
    const char* role = fields["chosen"].is_array() && fields["chosen"].size() > 1 ? "messages"
                       : has(fields, "prompt")                                    ? "completion"
                                                                                  : "text";
    reject(
        "is a preference pair. Set train.objective=dpo, or train on the chosen answers alone with "
        "data.fields.{}=chosen.",
        role);
  }
  if (auto conversation = tokenizer::chat::conversation_in(fields, used))
    return {.conversation = std::move(conversation)};
  if (has(fields, "prompt") && has(fields, "completion")) {
    used = {"prompt", "completion"};
    const std::string& prompt = text_in(fields, "prompt");
    return {prompt + text_in(fields, "completion"), prompt.size()};
  }
  if (has(fields, "text")) {
    used = {"text"};
    return {text_in(fields, "text")};
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>())
    names.push_back(fmt::format(R"("{}"{})", name, value.is_null() ? ": null or NaN" : ""));
  reject("has no text to train on among its fields ({:.200}). {}",
         fmt::format("{}", fmt::join(names, ", ")), kShapes);
}

std::vector<Passage> passages_in(const Json& fields, const Options& options, FieldNames& ignored) {
  if (!fields.is_object()) reject("is a JSON {}, not an object. {}", fields.type_name(), kShapes);
  std::vector<std::string> used;
  std::vector<Passage> passages;
  const auto add = [&](const Json& side) {
    check_meaning(passages.emplace_back(passage_in(side, used)), side);
  };
  if (options.fields.are_preferences) {
    std::ranges::for_each(split_preference(fields), add);
    used.insert(used.end(), {"chosen", "rejected"});
  } else {
    add(fields);
  }
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(used, name) == 0) ignored.add(name);
  }
  return passages;
}

}  // namespace

Records records_in(const Chunk& chunk, const std::filesystem::path& file, const Options& options) {
  Records records;
  int64_t number = chunk.position.line;
  for (std::string_view rest = chunk.text; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    try {
      Json fields = parse(line);
      choose_fields(fields, options.fields);
      records.all.push_back({number, passages_in(fields, options, records.ignored)});
    } catch (const InputError& error) {
      reject("{}: {} {}{}", file.string(), chunk.place(number), error.what(),
             is_named_as_records(file) ? "" : " If the file is plain text, set data.format=text.");
    }
  }
  return records;
}

RecordKind first_record_kind(std::span<const std::filesystem::path> files, const Options& options) {
  struct Found {
    RecordKind kind;
  };
  Options small = options;
  small.work.threads = 1;
  small.work.chunk_bytes = 4096;
  try {
    for_each_chunk(files, small, [&](const Chunk& chunk) -> Commit {
      return [chunk, files, &options] {
        const Records records = records_in(chunk, files[chunk.file], options);
        if (!records.all.empty()) throw Found{records.all[0].passages[0].kind()};
      };
    });
  } catch (const Found& first) {
    return first.kind;
  }
  return RecordKind::Text;
}

}  // namespace trainer::data
