#include "framework/memory/placement.h"

#include <algorithm>
#include <unordered_map>

namespace trainer {
namespace {

constexpr int64_t kVast = int64_t{1} << 60;
/// Later micro-batches mostly repeat the first, so the search starts with this many events.
constexpr size_t kOpeningEvents = 30'000;

/// The parts of a Preference, as bits that the search can flip.
enum Trait : uint8_t { kHigh = 1, kTightest = 2, kBorrows = 4 };

Preference preference_of(uint8_t traits) {
  return {traits & kHigh ? End::High : End::Low, (traits & kTightest) != 0,
          (traits & kBorrows) != 0};
}

class Search {
 public:
  explicit Search(const std::vector<PoolEvent>& events) {
    std::map<BlockKind, size_t> numbers;
    std::unordered_map<const std::byte*, size_t> taken_by;
    int64_t live = 0;
    for (const auto& [block, kind, is_taken] : events) {
      if (is_taken) {
        const auto [number, is_new] = numbers.try_emplace(kind, kinds_.size());
        if (is_new) kinds_.push_back(kind);
        taken_by[block] = moves_.size();
        moves_.push_back({number->second, moves_.size()});
      } else {
        moves_.push_back(moves_[taken_by.at(block)]);
      }
      live += is_taken ? kind.length : -kind.length;
      peak_ = std::max(peak_, live);
    }
    for (auto entry = numbers.rbegin(); entry != numbers.rend(); ++entry) {
      const Use use = entry->first.use;
      const bool stays = use == Use::Weights || use == Use::Gradients || use == Use::OptimizerState;
      if (!stays && entry->first.length > peak_ / 4096) movable_.push_back(entry->second);
    }
    best_.traits.resize(kinds_.size());
    offsets_.resize(moves_.size());
  }

  Placement run() {
    replay_only(std::min(kOpeningEvents, moves_.size()));
    // Large blocks apart from small ones is mostly enough.
    Traits traits = best_.traits;
    for (const size_t kind : movable_) consider(traits = flipped(traits, kind, kHigh));
    while (flip_each(kHigh)) continue;
    search_harder();
    while (replayed_ < moves_.size()) {
      replay_only(std::min(2 * replayed_, moves_.size()));
      search_harder();
    }

    Placement placement{best_.reserved, {}};
    for (const size_t kind : movable_)
      placement.preferences[kinds_[kind]] = preference_of(best_.traits[kind]);
    return placement;
  }

 private:
  using Traits = std::vector<uint8_t>;  // by kind

  struct Candidate {
    Traits traits;
    int64_t reserved = kVast;
  };
  struct Move {
    size_t kind;
    size_t taken_by;  // its own index, unless it gives a block back
  };

  static Traits flipped(Traits traits, size_t kind, Trait trait) {
    traits[kind] ^= trait;
    return traits;
  }

  bool is_tight() const { return best_.reserved <= peak_ + peak_ / 100; }
  bool is_acceptable() const { return best_.reserved <= peak_ + peak_ / 20 + (24 << 20); }

  void replay_only(size_t events) {
    replayed_ = events;
    best_.reserved = replay(best_.traits, kVast);
  }

  bool consider(const Traits& traits) {
    if (is_tight()) return false;
    const int64_t reserved = replay(traits, best_.reserved);
    if (reserved >= best_.reserved) return false;
    best_ = {traits, reserved};
    return true;
  }

  bool flip_each(Trait trait) {
    bool is_better = false;
    for (const size_t kind : movable_) is_better |= consider(flipped(best_.traits, kind, trait));
    return is_better;
  }

  /// The slower searches, for the jobs that need them.
  void search_harder() {
    while (!is_acceptable() && (flip_each(kHigh) || flip_each(kTightest) || flip_each(kBorrows)))
      continue;
  }

  /// The reserved memory in a vast segment, with its middle cut out. Stops once that is `too_much`.
  int64_t replay(const Traits& traits, int64_t too_much) {
    FreeList gaps(kVast);
    int64_t reserved = 0;
    for (size_t at = 0; at < replayed_ && reserved < too_much; ++at) {
      const auto [kind, taken_by] = moves_[at];
      const int64_t length = kinds_[kind].length;
      if (taken_by != at) {
        gaps.free(offsets_[taken_by], length);
        continue;
      }
      const FreeList::Spot spot = gaps.find(length, preference_of(traits[kind])).value();
      gaps.allocate(spot, length);
      offsets_[at] = spot.offset;
      reserved = std::max(reserved, gaps.piled_bytes());
    }
    return reserved;
  }

  std::vector<BlockKind> kinds_;
  std::vector<size_t> movable_;  // largest first
  std::vector<Move> moves_;
  std::vector<int64_t> offsets_;  // by move, in the latest replay
  size_t replayed_ = 0;
  int64_t peak_ = 0;
  Candidate best_;
};

}  // namespace

Placement find_placement(const std::vector<PoolEvent>& events) { return Search(events).run(); }

}  // namespace trainer
