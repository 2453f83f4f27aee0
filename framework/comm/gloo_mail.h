#pragma once

// Gloo can only wait for a send or a receive, and cannot test one. So threads do the waiting for
// the short messages that a rank must not wait for.

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include <gloo/transport/context.h>

namespace trainer::comm {

/// A wait that times out makes Gloo close every connection, and a busy rank must be waited for.
constexpr std::chrono::hours kForever{24 * 365 * 100};

/// Whether the connection to another rank is closed.
bool is_closed(gloo::transport::Context& context, int rank);

/// Keeps messages until they are sent. One to a rank that is gone is dropped.
class Outbox {
 public:
  explicit Outbox(gloo::transport::Context& context);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  /// Any thread may.
  void post(int to, uint64_t slot, std::span<const std::byte> bytes);
  /// Returns whether all were sent in that time.
  bool wait_until_empty(std::chrono::duration<double> patience);

 private:
  struct Letter {
    std::vector<std::byte> bytes;
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  };

  void reap();

  gloo::transport::Context& context_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Letter> letters_;
  bool closing_ = false;
  std::jthread thread_;
};

/// Receives the messages of one slot, which have one size, and hands them to `deliver`.
class Listener {
 public:
  using Deliver = std::function<void(int from, std::span<const std::byte> bytes)>;

  Listener(gloo::transport::Context& context, uint64_t slot, std::vector<int> senders, size_t size,
           Deliver deliver);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

 private:
  void listen();

  gloo::transport::Context& context_;
  uint64_t slot_;
  std::vector<int> senders_;
  std::vector<std::byte> bytes_;
  Deliver deliver_;
  std::mutex mutex_;  // guards the next two
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer_;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace trainer::comm
