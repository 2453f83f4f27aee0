#include "framework/ops/reference.h"

#include <cstring>
#include <utility>

#include "framework/base/bytes.h"

namespace trainer::ops {
namespace {

struct Entry {
  uint64_t key;
  Reference::Values values;
};

}  // namespace

const Reference::Values* Reference::find(uint64_t key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

void Reference::record(uint64_t key, const Values& values) {
  const Entry entry{key, values};
  recorded_ += bytes_of(std::span(&entry, 1));
}

std::string Reference::take_recorded() { return std::exchange(recorded_, {}); }

void Reference::add(std::string_view recorded) {
  added_ += recorded;
  for (; recorded.size() >= sizeof(Entry); recorded.remove_prefix(sizeof(Entry))) {
    Entry entry{};
    std::memcpy(&entry, recorded.data(), sizeof entry);
    values_.emplace(entry.key, entry.values);
  }
}

}  // namespace trainer::ops
