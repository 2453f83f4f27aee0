#include "framework/data/formats/fields.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/config/scalar.h"

namespace trainer::data {
namespace {

using Json = nlohmann::ordered_json;
using Choices = std::vector<FieldOptions::Choice>;

/// "output" makes a record Alpaca's.
constexpr std::array<std::string_view, 6> kDecidingColumns{
    "text", "prompt", "completion", "messages", "conversations", "output"};

void require_column(const Json& record, const FieldOptions::Choice& choice) {
  if (record.contains(choice.column)) return;
  std::vector<std::string> names;
  for (const auto& [name, value] : record.get_ref<const Json::object_t&>())
    names.push_back(fmt::format(R"("{}")", name));
  reject(R"(has no column "{}". Set data.fields.{} to one of its columns: {:.400}.)", choice.column,
         choice.field, fmt::format("{}", fmt::join(names, ", ")));
}

void rename_columns(Json& record, const Choices& choices) {
  for (const FieldOptions::Choice& choice : choices) require_column(record, choice);
  // An Alpaca record's conversation is several columns, which keep their names.
  const bool is_alpaca = choices[0].field == "messages" && choices[0].column == "instruction";
  Json renamed = Json::object();
  renamed.get_ref<Json::object_t&>().reserve(record.size());
  for (auto& [name, value] : record.get_ref<Json::object_t&>()) {
    const auto choice = std::ranges::find(choices, name, &FieldOptions::Choice::column);
    if (is_alpaca && (name == "instruction" || name == "output")) {
      renamed[name] = std::move(value);
    } else if (choice != choices.end()) {
      renamed[choice->field] = std::move(value);
    } else {
      const bool decides = std::ranges::count(kDecidingColumns, name) > 0;
      renamed[decides ? name + " (overridden)" : name] = std::move(value);
    }
  }
  record = std::move(renamed);
}

std::string* string_at(Json& record, const char* name) {
  const auto found = record.find(name);
  return found == record.end() ? nullptr : found->get_ptr<std::string*>();
}

void read_text_cells(Json& record) {
  for (const char* name : {"messages", "conversations", "chosen", "rejected"}) {
    const std::string* text = string_at(record, name);
    if (text == nullptr || is_nested_too_deep(*text)) continue;
    if (Json list = Json::parse(*text, nullptr, false);
        list.is_array() && !list.empty() && list[0].is_object())
      record[name] = std::move(list);
  }
  for (const char* name : {"label", "weight"}) {
    const std::string* text = string_at(record, name);
    if (text != nullptr && (*text == "1" || *text == "1.0" || config::lower_case(*text) == "true"))
      record[name] = true;
  }
}

}  // namespace

void choose_fields(Json& record, const FieldOptions& fields) {
  if (!record.is_object()) return;
  if (const Choices choices = fields.choices(); !choices.empty()) rename_columns(record, choices);
  read_text_cells(record);
}

}  // namespace trainer::data
