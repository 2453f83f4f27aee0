#include "framework/comm/gloo_transport.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>

#include <gloo/common/error.h>
#include <gloo/transport/tcp/device.h>
#include <sys/resource.h>

#include "framework/base/error.h"
#include "framework/base/log.h"
#include "framework/comm/gloo_mail.h"
#include "framework/comm/rendezvous.h"
#include "framework/comm/watchdog.h"

namespace trainer::comm {
namespace {

using Seconds = std::chrono::duration<double>;

// A channel is a slot on connections that all channels share.
constexpr uint64_t kAbortSlot = 0;
constexpr uint64_t kWorldSlot = 1;

/// Each rank has a connection to every other, and rank 0 has two while they meet.
void allow_connections(int ranks) {
  constexpr rlim_t kForFiles = 1024;
  const rlim_t wanted = kForFiles + 2 * static_cast<rlim_t>(ranks);
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) logging::warn("cannot raise the limit on open files");
}

std::shared_ptr<gloo::transport::Device> open_device(const std::string& address) {
  const char* names = std::getenv("GLOO_SOCKET_IFNAME");
  gloo::transport::tcp::attr where(address.c_str());
  if (names) where.iface.assign(names, std::strcspn(names, ","));
  try {
    return gloo::transport::tcp::CreateDevice(where);
  } catch (const std::exception& error) {
    reject("cannot listen on {}: {}; set GLOO_SOCKET_IFNAME to an interface of `ip address`",
           where.iface.empty() ? address : "the interface " + where.iface, error.what());
  }
}

std::shared_ptr<gloo::transport::Context> connect_all(const Rendezvous& rendezvous, int rank,
                                                      double timeout_seconds) {
  const auto size = static_cast<int>(rendezvous.machines().size());
  auto context = open_device(rendezvous.own_address())->createContext(rank, size);
  context->setTimeout(gloo::kNoTimeout);
  std::vector<std::string> addresses(size);
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    const std::vector<char> bytes = context->createPair(peer)->address().bytes();
    addresses[peer].assign(bytes.begin(), bytes.end());
  }
  addresses = rendezvous.all_to_all(addresses);
  constexpr std::string_view kRemedy =
      "the ranks must reach each other on all TCP ports, over the interface that leads to rank 0 "
      "or the one that GLOO_SOCKET_IFNAME names";
  const auto deadline = set_deadline(
      timeout_seconds, fmt::format("rank {} has not connected to the others within {} s; {}", rank,
                                   timeout_seconds, kRemedy));
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    try {
      context->getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("rank {} cannot connect to rank {} on {} ({}); {}", rank,
                                           peer, rendezvous.machines()[peer].name.data(),
                                           error.what(), kRemedy));
    }
  }
  return context;
}

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// This rank's connections. Its ranks are those of the world.
class Network {
 public:
  Network(const Rendezvous& rendezvous, int rank, double timeout_seconds)
      : timeout_seconds_(timeout_seconds),
        machines_(rendezvous.machines()),
        context_(connect_all(rendezvous, rank, timeout_seconds)),
        outbox_(*context_),
        aborts_(
            *context_, kAbortSlot, others_of(all_ranks(context_->size)), 1,
            [this](int from, std::span<const std::byte> code) { follow_abort(from, code[0]); }) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network() {
    if (!outbox_.wait_until_empty(Seconds(std::min(timeout_seconds_, Seconds(kForever).count()))))
      logging::warn("the work is done, but a rank has not taken this one's last messages");
  }

  gloo::transport::Context& context() const { return *context_; }
  const Machine& machine_of(int rank) const { return machines_[rank]; }
  bool has_sent_all() { return outbox_.wait_until_empty({}); }

  void post(int to, uint64_t slot, std::span<const std::byte> bytes) {
    to == context_->rank ? deliver(slot, to, bytes) : outbox_.post(to, slot, bytes);
  }

  /// The slot is listened to for as long as the network lasts, because a message for a receive
  /// that was given up would block its connection.
  std::optional<int> take(uint64_t slot, const std::vector<int>& senders,
                          std::span<std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    if (!listeners_.contains(slot)) {
      listeners_.try_emplace(
          slot, *context_, slot, others_of(senders), bytes.size(),
          [this, slot](int from, std::span<const std::byte> got) { deliver(slot, from, got); });
    }
    auto& letters = inboxes_[slot];
    if (letters.empty()) return std::nullopt;
    const int from = letters.front().first;
    std::ranges::copy(letters.front().second, bytes.begin());
    letters.pop_front();
    return from;
  }

  /// No launcher need end the other ranks, so they are told. One that is out of reach finds out
  /// from its own heartbeat.
  [[noreturn]] void abort(int exit_code) {
    constexpr Seconds kPatience{2};
    const auto code = static_cast<std::byte>(exit_code);
    for (const int rank : others_of(all_ranks(context_->size)))
      outbox_.post(rank, kAbortSlot, {&code, 1});
    outbox_.wait_until_empty(kPatience);
    std::_Exit(exit_code);
  }

 private:
  std::vector<int> others_of(std::vector<int> ranks) const {
    std::erase(ranks, context_->rank);
    return ranks;
  }

  void deliver(uint64_t slot, int from, std::span<const std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    inboxes_[slot].emplace_back(from, std::vector(bytes.begin(), bytes.end()));
  }

  /// Each machine may have a log of its own, which then says where to look.
  [[noreturn]] void follow_abort(int from, std::byte exit_code) const {
    const Machine& own = machines_[context_->rank];
    if (own != machines_[from] &&
        std::ranges::find(machines_, own) - machines_.begin() == context_->rank) {
      logging::error(fmt::format("the job was ended by rank {} on {}, whose messages say why", from,
                                 machines_[from].name.data()));
    }
    logging::flush();
    std::_Exit(static_cast<int>(exit_code));
  }

  double timeout_seconds_;
  std::vector<Machine> machines_;
  std::shared_ptr<gloo::transport::Context> context_;
  Outbox outbox_;
  Listener aborts_;
  std::mutex mutex_;  // guards the next two
  std::map<uint64_t, std::deque<std::pair<int, std::vector<std::byte>>>> inboxes_;
  std::map<uint64_t, Listener> listeners_;
};

class GlooTransport final : public Transport {
 public:
  /// `members` are ranks of the world, in rising order.
  GlooTransport(std::shared_ptr<Network> network, std::vector<int> members, uint64_t slot)
      : network_(std::move(network)),
        members_(std::move(members)),
        rank_(index_of(network_->context().rank)),
        slot_(slot) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }

  std::unique_ptr<Transport> split(std::span<const int64_t> colors) override {
    return select([&](int member) { return colors[member] == colors[rank_]; });
  }

  std::unique_ptr<Transport> split_by_machine() override {
    return select([&](int member) {
      return network_->machine_of(members_[member]) == network_->machine_of(members_[rank_]);
    });
  }

  void post_send(int to, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    // Gloo has one type of buffer for both directions.
    auto& buffer = add_request(to, const_cast<std::byte*>(bytes.data()), bytes.size(), true);
    with_rank(to, [&] { buffer.send(members_[to], slot_); });
  }

  void post_receive(int from, std::span<std::byte> bytes) override {
    if (bytes.empty()) return;
    auto& buffer = add_request(from, bytes.data(), bytes.size(), false);
    with_rank(from, [&] { buffer.recv(members_[from], slot_); });
  }

  void finish() override {
    for (const Request& request : requests_) {
      with_rank(request.peer, [&] {
        request.is_send ? request.buffer->waitSend(kForever) : request.buffer->waitRecv(kForever);
      });
    }
    requests_.clear();
  }

  void notify(int to, uint8_t notice) override {
    send_detached(to, std::as_bytes(std::span(&notice, 1)));
  }

  std::optional<int> take_notice(int from) override {
    std::byte notice{};
    if (!network_->take(mail_slot(), {members_[from]}, {&notice, 1})) return std::nullopt;
    return static_cast<int>(notice);
  }

  void send_detached(int to, std::span<const std::byte> bytes) override {
    network_->post(members_[to], mail_slot(), bytes);
  }

  std::optional<int> try_receive(std::span<std::byte> bytes) override {
    const std::optional<int> from = network_->take(mail_slot(), members_, bytes);
    return from ? std::optional(index_of(*from)) : std::nullopt;
  }

  bool reap_sends() override { return network_->has_sent_all(); }
  bool has_hung_up(int rank) override { return is_closed(network_->context(), members_[rank]); }
  [[noreturn]] void abort(int exit_code) override { network_->abort(exit_code); }

 private:
  struct Request {
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
    int peer;
    bool is_send;
  };

  uint64_t mail_slot() const { return slot_ + 1; }

  int index_of(int world_rank) const {
    return static_cast<int>(std::ranges::lower_bound(members_, world_rank) - members_.begin());
  }

  /// The parts of one split share a slot, as no two of them share a connection.
  template <class Belongs>
  std::unique_ptr<Transport> select(Belongs belongs) {
    std::vector<int> chosen;
    for (int member = 0; member < size(); ++member) {
      if (belongs(member)) chosen.push_back(members_[member]);
    }
    const uint64_t slot = std::hash<std::string>()(fmt::format("{}/{}", slot_, ++splits_));
    return std::make_unique<GlooTransport>(network_, std::move(chosen), slot);
  }

  gloo::transport::UnboundBuffer& add_request(int peer, std::byte* data, size_t size,
                                              bool is_send) {
    if (peer == rank_) throw std::logic_error("a rank sends a message to itself");
    requests_.push_back({network_->context().createUnboundBuffer(data, size), peer, is_send});
    return *requests_.back().buffer;
  }

  template <class Call>
  void with_rank(int peer, Call call) {
    try {
      call();
    } catch (const gloo::IoException& error) {
      // Many ranks get here at once. In this time, one heartbeat names the cause and ends them all.
      constexpr Seconds kTimeForHeartbeat{10};
      std::this_thread::sleep_for(kTimeForHeartbeat);
      requests_.clear();
      throw std::runtime_error(
          fmt::format("lost the connection to rank {} on {}: {}", members_[peer],
                      network_->machine_of(members_[peer]).name.data(), error.what()));
    }
  }

  std::shared_ptr<Network> network_;
  std::vector<int> members_;
  int rank_;
  uint64_t slot_;
  int64_t splits_ = 0;
  std::vector<Request> requests_;
};

}  // namespace

void require_gloo() {}

std::unique_ptr<Transport> start_gloo(const Invitation& invitation, double timeout_seconds) {
  std::signal(SIGPIPE, SIG_IGN);  // which Gloo would get from writing to a rank that has ended
  allow_connections(invitation.size);
  const Rendezvous rendezvous(invitation, timeout_seconds);
  return std::make_unique<GlooTransport>(
      std::make_shared<Network>(rendezvous, invitation.rank, timeout_seconds),
      all_ranks(invitation.size), kWorldSlot);
}

}  // namespace trainer::comm
