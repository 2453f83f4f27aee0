#include "framework/tensor/placement.h"

#include <algorithm>
#include <unordered_map>

#include "framework/tensor/gaps.h"

namespace trainer {
namespace {

constexpr int64_t kVast = int64_t{1} << 60;
/// Later micro-batches mostly repeat the first, so the search starts with this many events.
constexpr size_t kOpeningEvents = 30000;

class Search {
 public:
  explicit Search(const std::vector<PoolEvent>& events) {
    std::map<BlockKind, size_t> numbers;
    std::unordered_map<const std::byte*, size_t> taken_by;
    int64_t live = 0;
    for (const auto& [block, kind, is_taken] : events) {
      const auto [number, is_new] = numbers.try_emplace(kind, kinds_.size());
      if (is_new) kinds_.push_back(kind);
      if (is_taken) taken_by[block] = moves_.size();
      moves_.push_back({number->second, taken_by.at(block)});
      live += is_taken ? kind.length : -kind.length;
      peak_ = std::max(peak_, live);
    }
    for (auto entry = numbers.rbegin(); entry != numbers.rend(); ++entry) {
      const auto [length, use] = entry->first;
      const bool stays = use == Use::Weights || use == Use::Gradients || use == Use::Moments;
      if (!stays && length > peak_ / 4096) movable_.push_back(entry->second);
    }
    best_.assign(kinds_.size(), End::Low);
  }

  Placement run() {
    replay_only(std::min(kOpeningEvents, moves_.size()));
    // Large blocks apart from small ones is mostly enough.
    Ends ends = best_;
    for (const size_t kind : movable_) consider(ends = moved(ends, kind));
    for (bool is_better = true; is_better;) is_better = move_one() || move_two();
    replay_only(moves_.size());
    for (bool is_better = true; is_better;) is_better = !is_within(4) && move_one();

    Placement placement{least_, {}};
    for (const size_t kind : movable_) {
      if (best_[kind] == End::High) placement.at_high_end.insert(kinds_[kind]);
    }
    return placement;
  }

 private:
  using Ends = std::vector<End>;  // by kind

  struct Move {
    size_t kind;
    size_t taken_by;  // its own index, unless it gives a block back
  };

  static Ends moved(Ends ends, size_t kind) {
    ends[kind] = ends[kind] == End::Low ? End::High : End::Low;
    return ends;
  }

  bool is_within(int64_t percent) const { return least_ <= peak_ + peak_ / 100 * percent; }

  void replay_only(size_t events) {
    replayed_ = events;
    least_ = kVast;
    consider(best_);
  }

  bool move_one() {
    bool is_better = false;
    for (const size_t kind : movable_) is_better |= consider(moved(best_, kind));
    return is_better;
  }

  bool move_two() {
    if (is_within(4)) return false;  // not worth this many replays
    for (size_t first = 0; first < movable_.size(); ++first) {
      for (size_t second = 0; second < first; ++second) {
        if (consider(moved(moved(best_, movable_[first]), movable_[second]))) return true;
      }
    }
    return false;
  }

  /// Replays the events in a vast segment. With its middle cut out, every block lands as it did.
  bool consider(const Ends& ends) {
    if (is_within(1)) return false;
    Gaps gaps(kVast);
    std::vector<int64_t> offsets(replayed_);
    int64_t footprint = 0;
    for (size_t at = 0; at < replayed_; ++at) {
      const auto [kind, taken_by] = moves_[at];
      const int64_t length = kinds_[kind].length;
      if (taken_by != at) {
        gaps.give_back(offsets[taken_by], length);
        continue;
      }
      offsets[at] = gaps.find(length, ends[kind]).value();
      gaps.take(offsets[at], length);
      footprint = std::max(footprint, kVast - gaps.length_at(kVast / 2));
      if (footprint >= least_) return false;
    }
    least_ = footprint;
    best_ = ends;
    return true;
  }

  std::vector<BlockKind> kinds_;
  std::vector<size_t> movable_;  // largest first
  std::vector<Move> moves_;
  size_t replayed_ = 0;
  int64_t peak_ = 0;
  Ends best_;
  int64_t least_ = kVast;
};

}  // namespace

Placement find_placement(const std::vector<PoolEvent>& events) { return Search(events).run(); }

}  // namespace trainer
