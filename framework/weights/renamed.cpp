#include <utility>

#include "framework/weights/derived_source.h"
#include "framework/weights/pretrained.h"

namespace trainer::weights {

std::unique_ptr<Source> with_fallback(std::shared_ptr<Source> first,
                                      std::shared_ptr<Source> second) {
  return std::make_unique<DerivedSource>(std::move(first), std::move(second));
}

std::unique_ptr<Source> with_alias(std::shared_ptr<Source> source, const std::string& name,
                                   const std::string& alias) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  result->tensors().emplace(alias, result->entry_of(name));
  return result;
}

std::unique_ptr<Source> renamed(
    std::shared_ptr<Source> source,
    const std::function<std::optional<std::string>(const std::string&)>& rename) {
  auto result = std::make_unique<DerivedSource>(std::move(source));
  for (const auto& [original, tensor] : std::exchange(result->tensors(), {})) {
    const std::optional<std::string> name = rename(original);
    if (!name) continue;
    const auto [entry, is_new] = result->tensors().emplace(*name, tensor);
    if (!is_new) {
      reject("{} has both {} and {}, which are the same weight; save it again with only one",
             result->description(), entry->second.original, original);
    }
  }
  return result;
}

}  // namespace trainer::weights
