#include "framework/tensor/gaps.h"

#include <algorithm>

namespace trainer {

std::optional<int64_t> Gaps::find(int64_t length, End end) const {
  const auto fits = [&](const auto& gap) { return gap.second >= length; };
  if (end == End::Low) {
    const auto gap = std::find_if(lengths_.begin(), lengths_.end(), fits);
    return gap == lengths_.end() ? std::nullopt : std::optional(gap->first);
  }
  const auto gap = std::find_if(lengths_.rbegin(), lengths_.rend(), fits);
  return gap == lengths_.rend() ? std::nullopt : std::optional(gap->first + gap->second - length);
}

void Gaps::take(int64_t offset, int64_t length) {
  auto gap = lengths_.extract(std::prev(lengths_.upper_bound(offset)));
  if (gap.key() == offset) gap.key() += length;
  gap.mapped() -= length;
  if (gap.mapped() > 0) lengths_.insert(std::move(gap));
}

void Gaps::give_back(int64_t offset, int64_t length) {
  const auto merge_with_next = [&](auto gap) {
    const auto next = std::next(gap);
    if (next == lengths_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    lengths_.erase(next);
  };
  const auto freed = lengths_.emplace(offset, length).first;
  merge_with_next(freed);
  if (freed != lengths_.begin()) merge_with_next(std::prev(freed));
}

int64_t Gaps::length_at(int64_t offset) const {
  const auto after = lengths_.upper_bound(offset);
  if (after == lengths_.begin()) return 0;
  const auto [first, length] = *std::prev(after);
  return offset < first + length ? length : 0;
}

}  // namespace trainer
