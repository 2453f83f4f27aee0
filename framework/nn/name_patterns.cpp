#include "framework/nn/name_patterns.h"

#include <algorithm>
#include <vector>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "framework/base/error.h"
#include "framework/nn/token_tables.h"

namespace trainer::nn {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string list_names(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 3);
  return fmt::format("{}{}", fmt::join(std::span(names).first(shown), ", "),
                     names.size() > shown ? fmt::format(" and {} more", names.size() - shown) : "");
}

void require_match(const std::string& key, const std::string& pattern, Model& model) {
  std::vector<std::string> names;
  for (const Parameter* parameter : model.parameters()) {
    for (const NamedTensor& part : parameter->parts()) names.push_back(part.name);
  }
  const auto matches_any = [&](const std::string& tried) {
    return std::ranges::any_of(names, [&](const auto& name) { return matches(tried, name); });
  };
  if (matches_any(pattern)) return;
  const std::string fault = fmt::format("{}: '{}' matches no tensor of this model", key, pattern);
  const std::string wider = "*" + pattern + "*";
  // A whole module's name first: "gate" is a router, and only a part of gate_proj.
  for (const std::string& tried : {"*." + pattern + ".*", wider}) {
    if (!pattern.empty() && matches_any(tried))
      reject("{}; a pattern must cover the whole name, as '{}' does", fault, tried);
  }
  if (const auto tables = TokenTables::of(model);
      !pattern.empty() && tables && tables->tied() && matches(wider, tables->head)) {
    reject("{}, whose head is tied to its embedding; name both as '{}'", fault, tables->embedding);
  }
  reject("{}; its tensors have names such as {}, {} and {}", fault, names.front(),
         names[names.size() / 2], names.back());
}

}  // namespace trainer::nn
