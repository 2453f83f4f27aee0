#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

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
  /// The oldest call that the device is in.
  std::optional<Call> current() const;
  bool has_entered(const Call& call) const;
  bool has_left(const Call& call) const;

 private:
  class LoggedGroup;

  struct Entry {
    Call call;  ///< It is numbered as it is entered.
    kernels::Stream stream;
    uint32_t mark;  ///< The one before it.
  };

  void enter(kernels::Stream stream, const Channel& channel, Operation operation);
  void leave(kernels::Stream stream);

  kernels::CommunicationProbe& probe_;
  // Odd before a call and even after it. They may wrap around.
  std::map<kernels::Stream, uint32_t> queued_marks_;

  std::mutex mutex_;  // guards queued_
  std::deque<Entry> queued_;

  std::map<Channel, int64_t> entered_;
  std::vector<Entry> inside_;
};

}  // namespace trainer::comm
