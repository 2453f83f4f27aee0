#include "framework/data/formats/split_names.h"

#include <algorithm>
#include <map>

namespace trainer::data {

std::optional<Split> split_named_in(std::string_view name) {
  static const std::map<std::string_view, Split> words{
      {"train", Split::Train},      {"training", Split::Train}, {"validation", Split::Validation},
      {"valid", Split::Validation}, {"dev", Split::Validation}, {"val", Split::Validation},
      {"test", Split::Test},        {"testing", Split::Test},   {"eval", Split::Test},
      {"evaluation", Split::Test}};
  while (!name.empty()) {
    const std::string_view word = name.substr(0, name.find_first_of("-._ 0123456789"));
    if (const auto found = words.find(word); found != words.end()) return found->second;
    name.remove_prefix(std::min(word.size() + 1, name.size()));
  }
  return std::nullopt;
}

}  // namespace trainer::data
