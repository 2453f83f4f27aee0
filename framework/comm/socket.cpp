#include "framework/comm/socket.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "framework/comm/stop_request.h"

namespace trainer::comm {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

[[noreturn]] void fail_with(int error) {
  throw ConnectionError(std::generic_category().message(error));
}

void set_option(int descriptor, int level, int option, int value) {
  checked(setsockopt(descriptor, level, option, &value, sizeof value), "setsockopt");
}

Addresses resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error != 0) throw ConnectionError(gai_strerror(error));
  return {found, freeaddrinfo};
}

/// The address and the port.
std::pair<std::string, int> name_of(int descriptor) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  checked(getsockname(descriptor, address, &length), "getsockname");
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int error = getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                                NI_NUMERICHOST | NI_NUMERICSERV);
  if (error != 0) throw std::runtime_error(gai_strerror(error));
  return {host.data(), std::stoi(port.data())};
}

/// Ranks that all come in that time meet first, and then stop together.
void heed_stop_signal() {
  constexpr double kGraceSeconds = 2;
  if (!stop_pending()) return;
  static const Deadline end = seconds_from_now(kGraceSeconds);
  if (has_passed(end)) throw StoppedAtStart{};
}

bool poll_briefly(std::span<pollfd> watched) {
  constexpr int kMilliseconds = 100;
  heed_stop_signal();
  const int ready = poll(watched.data(), watched.size(), kMilliseconds);
  if (errno != EINTR) checked(ready, "poll");
  return ready > 0;
}

}  // namespace

Deadline seconds_from_now(double seconds) {
  constexpr double kLongest = 1e9;  // which the clock can still count
  return Deadline::clock::now() + std::chrono::duration_cast<Deadline::duration>(
                                      std::chrono::duration<double>(std::min(seconds, kLongest)));
}

bool has_passed(Deadline deadline) { return Deadline::clock::now() >= deadline; }

Socket& Socket::operator=(Socket&& other) noexcept {
  const Socket closed(std::exchange(descriptor_, std::exchange(other.descriptor_, -1)));
  return *this;
}

Socket::~Socket() {
  if (is_open()) close(descriptor_);
}

Socket Socket::bind(const std::string& address, int port) {
  const Addresses found = resolve(address, port);
  Socket socket(checked(::socket(found->ai_family, SOCK_STREAM | kFlags, 0), "socket"));
  set_option(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);  // for a job that starts again
  if (found->ai_family == AF_INET6) set_option(socket.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  checked(::bind(socket.descriptor_, found->ai_addr, found->ai_addrlen), "bind");
  return socket;
}

Socket Socket::listen(const std::string& address, int port) {
  const bool has_ipv6 = Socket(::socket(AF_INET6, SOCK_STREAM | kFlags, 0)).is_open();
  const std::string all = has_ipv6 ? "::" : "0.0.0.0";
  Socket socket = bind(address.empty() ? all : address, port);
  checked(::listen(socket.descriptor_, SOMAXCONN), "listen");
  return socket;
}

Socket Socket::reserve_port() { return bind("127.0.0.1", 0); }

Socket Socket::connect(const std::string& host, int port, Deadline deadline) {
  const Addresses found = resolve(host, port);
  std::vector<const addrinfo*> addresses;
  for (const addrinfo* next = found.get(); next; next = next->ai_next) addresses.push_back(next);
  // Gloo cannot pair an IPv4 rank with an IPv6 one, so all prefer the same.
  std::ranges::stable_partition(addresses,
                                [](const addrinfo* next) { return next->ai_family == AF_INET; });
  int first_error = 0;
  for (const addrinfo* address : addresses) {
    Socket socket(::socket(address->ai_family, SOCK_STREAM | kFlags, 0));
    int error = errno;
    if (socket.is_open()) {
      set_option(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
      set_option(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
      error = ::connect(socket.descriptor_, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    }
    if (error == EINPROGRESS) {
      socket.wait_until_ready(POLLOUT, deadline);
      socklen_t length = sizeof error;
      checked(getsockopt(socket.descriptor_, SOL_SOCKET, SO_ERROR, &error, &length), "getsockopt");
    }
    if (error == 0) return socket;
    if (first_error == 0) first_error = error;
  }
  fail_with(first_error);
}

std::string Socket::address() const {
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  const std::string text = name_of(descriptor_).first;
  return text.starts_with(kMappedIpv4) ? text.substr(kMappedIpv4.size()) : text;
}

int Socket::port() const { return name_of(descriptor_).second; }

std::optional<Socket> Socket::accept() const {
  Socket socket(accept4(descriptor_, nullptr, nullptr, kFlags));
  if (!socket.is_open()) {
    if (errno == EMFILE || errno == ENFILE) checked(-1, "accept");
    return std::nullopt;
  }
  set_option(socket.descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

void Socket::wait_until_ready(int events, Deadline deadline) const {
  pollfd watched{descriptor_, static_cast<int16_t>(events), 0};
  while (!poll_briefly({&watched, 1})) {
    if (has_passed(deadline)) throw ConnectionError("no answer");
  }
}

void Socket::write(std::string_view bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    const ssize_t count = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      wait_until_ready(POLLOUT, deadline);
    } else {
      fail_with(errno);
    }
  }
}

void Socket::read_available(std::string& bytes, size_t count) const {
  const size_t had = bytes.size();
  if (had >= count) return;
  bytes.resize(count);
  const ssize_t got = recv(descriptor_, &bytes[had], count - had, 0);
  const int error = errno;
  bytes.resize(had + std::max<ssize_t>(got, 0));
  if (got == 0) throw ConnectionError("the connection was closed");
  if (got < 0 && error != EAGAIN && error != EINTR) fail_with(error);
}

std::string Socket::read(size_t count, Deadline deadline) const {
  std::string bytes;
  for (read_available(bytes, count); bytes.size() < count; read_available(bytes, count))
    wait_until_ready(POLLIN, deadline);
  return bytes;
}

void Socket::write_text(std::string_view text, Deadline deadline) const {
  const uint64_t length = text.size();
  write(std::string(as_text(length)).append(text), deadline);
}

std::string Socket::read_text(size_t longest, Deadline deadline) const {
  uint64_t length = 0;
  std::memcpy(&length, read(sizeof length, deadline).data(), sizeof length);
  if (length > longest) throw ConnectionError("another program answers");
  return read(length, deadline);
}

void wait_for_input(std::span<const int> descriptors) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN, 0});
  poll_briefly(watched);
}

bool is_loopback(std::string_view address) {
  return address == "::1" ||
         (address.starts_with("127.") && address.find_first_not_of("0123456789.") == address.npos);
}

}  // namespace trainer::comm
