#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "framework/comm/group.h"

namespace trainer::comm {

/// Short messages of one size between any two ranks, for one thread that never waits for another
/// rank. Those from one rank to another arrive in order.
class Mailbox {
 public:
  explicit Mailbox(std::unique_ptr<Group> group);

  void post(int to, std::span<const std::byte> message);
  /// Returns the sender, if a message has come.
  std::optional<int> take(std::span<std::byte> message);
  /// Collective. Discards the messages on their way, since MPI must not end with any.
  void drain(size_t message_bytes);

 private:
  std::unique_ptr<Group> group_;
  std::vector<int64_t> posted_;  // by receiver
  int64_t taken_ = 0;
};

}  // namespace trainer::comm
