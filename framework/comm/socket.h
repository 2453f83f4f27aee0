#pragma once

// The TCP connections over which ranks first find each other.

#include <chrono>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace trainer::comm {

using Deadline = std::chrono::steady_clock::time_point;

Deadline seconds_from_now(double seconds);
bool has_passed(Deadline deadline);

/// The other side is absent, silent or gone.
struct ConnectionError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Socket {
 public:
  /// On all of this machine's addresses if `address` is empty, and on any free port if `port` is 0.
  /// Throws a system_error.
  static Socket listen(const std::string& address, int port);
  /// A free port of the loopback, which no other program is handed, but on which one may `listen`.
  static Socket reserve_port();
  static Socket connect(const std::string& host, int port, Deadline deadline);

  Socket() = default;
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  /// This side's, as a number. That of an IPv4 connection is always in IPv4's form.
  std::string address() const;
  int port() const;

  /// A connection that is waiting, if there is one.
  std::optional<Socket> accept() const;
  void write(std::string_view bytes, Deadline deadline) const;
  std::string read(size_t count, Deadline deadline) const;
  /// Appends what has come, up to a size of `count`, and does not wait.
  void read_available(std::string& bytes, size_t count) const;

  /// A text goes behind its length, in 8 bytes, as it does in PyTorch's TCPStore.
  void write_text(std::string_view text, Deadline deadline) const;
  std::string read_text(size_t longest, Deadline deadline) const;

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  static Socket bind(const std::string& address, int port);
  void wait_until_ready(int events, Deadline deadline) const;

  int descriptor_ = -1;
};

/// Returns when a socket has something to read, or after a tenth of a second.
/// Like every wait here, it throws StoppedAtStart when a stop signal has been left for 2 seconds.
void wait_for_input(std::span<const int> descriptors);

bool is_loopback(std::string_view address);

template <class T>
std::string_view as_text(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace trainer::comm
