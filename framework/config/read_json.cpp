#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

Node convert(const nlohmann::json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_null()) return {};
  Node node = json.is_array() ? Node::list() : Node::map();
  for (auto item = json.begin(); item != json.end(); ++item) {
    Node value = convert(*item);
    if (node.is_list()) {
      node.items().push_back(std::move(value));
    } else {
      node.entries().emplace_back(item.key(), std::move(value));
    }
  }
  return node;
}

}  // namespace

Node parse_json(std::string_view text, const std::string& source_name) {
  return convert(trainer::parse_json(text, source_name)).from(source_name);
}

}  // namespace trainer::config
