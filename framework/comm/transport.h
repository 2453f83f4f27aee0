#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace trainer::comm {

/// A channel of messages between the hosts of some ranks, over MPI or Gloo. The messages from one
/// rank to another arrive in order. A channel carries one of the three kinds below, and belongs to
/// one thread unless a call says otherwise. No rank sends to itself, except by `send_detached`.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Collective. A new channel for the ranks that have this one's color, in their order.
  virtual std::unique_ptr<Transport> split(std::span<const int64_t> colors) = 0;
  virtual std::unique_ptr<Transport> split_by_machine() = 0;

  /// Both sides know the size, and keep the bytes until `finish`. An empty message is not sent.
  virtual void post_send(int to, std::span<const std::byte> bytes) = 0;
  virtual void post_receive(int from, std::span<std::byte> bytes) = 0;
  /// Waits for all that was posted, without taking a core from the kernels.
  virtual void finish() = 0;

  /// Sends a small positive number, and does not wait. Any thread may.
  virtual void notify(int to, uint8_t notice) = 0;
  /// The next notice, if it has come. `from` must not change.
  virtual std::optional<int> take_notice(int from) = 0;

  /// Sends a copy of a short message, and does not wait. A channel's messages have one size.
  virtual void send_detached(int to, std::span<const std::byte> bytes) = 0;
  /// Takes such a message from any rank, if one has come, and returns its sender.
  virtual std::optional<int> try_receive(std::span<std::byte> bytes) = 0;
  /// Forgets the detached sends that have ended, and says whether all have.
  virtual bool reap_sends() = 0;

  /// Whether the rank's connection is known to be closed, as it is when its process ends.
  virtual bool has_hung_up(int rank) = 0;
  /// Ends every rank of the job. Any thread may.
  [[noreturn]] virtual void abort(int exit_code) = 0;
};

}  // namespace trainer::comm
