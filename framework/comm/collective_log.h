#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "kernels/api/backend.h"

namespace trainer::comm {

/// Evenly spaced ranks of the world.
struct Members {
  int first, stride, size;

  int operator[](int index) const { return first + index * stride; }
  auto operator<=>(const Members&) const = default;
};

/// Ranks that make the same calls in the same order: a group, or two of it that send and receive.
struct Channel {
  int group;  ///< The same on all of its members.
  Members members;

  auto operator<=>(const Channel&) const = default;
};

enum class Operation : uint8_t { AllGather, ReduceScatter, AllReduce, SendReceive, AllToAll };

/// One collective, as all of its members know it.
struct Call {
  Channel channel;
  Operation operation;
  int64_t number;  ///< In its channel, from 1.

  auto operator<=>(const Call&) const = default;
};

/// Which of this rank's collectives its device has entered and left. The training thread queues a
/// mark on each side of each, and a watching thread reads how far the marks have come.
class CollectiveLog {
 public:
  explicit CollectiveLog(kernels::CommunicationProbe& probe) : probe_(probe) {}

  /// `group`, with its calls noted here.
  std::unique_ptr<kernels::Collective> follow(std::unique_ptr<kernels::Collective> group,
                                              const Channel& channel);

  // For the watching thread.
  /// Catches up with the device, and says whether it has moved. The rest answer as of this call.
  bool update();
  /// The call that the device is in.
  const std::optional<Call>& current() const { return current_; }
  bool has_entered(const Call& call) const;
  bool has_left(const Call& call) const;

 private:
  class LoggedGroup;

  void enter(const Channel& channel, Operation operation);
  void leave();

  kernels::CommunicationProbe& probe_;
  uint32_t queued_mark_ = 0;  // odd before a call and even after it; it may wrap around

  std::mutex mutex_;  // guards queued_
  std::deque<std::pair<Channel, Operation>> queued_;

  uint32_t passed_mark_ = 0;
  std::map<Channel, int64_t> entered_;
  std::optional<Call> current_;
};

}  // namespace trainer::comm
