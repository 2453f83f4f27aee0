#include "framework/comm/rendezvous.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <list>
#include <system_error>

#include <fmt/ranges.h>

#include "framework/base/error.h"
#include "framework/base/log.h"
#include "framework/comm/stop_request.h"
#include "framework/comm/torch_store.h"

namespace trainer::comm {
namespace {

constexpr std::string_view kStoreKey = "/trainer/port";
constexpr const char* kLoopback = "127.0.0.1";
constexpr double kSecondsBeforeWarning = 10;
/// For one attempt to connect, and for the ranks that come just too late to hear of a fault.
constexpr double kMomentSeconds = 3;
constexpr size_t kLongestText = 1 << 26;

/// How a rank introduces itself. Rank 0 speaks first, so no other program is sent anything.
struct Hello {
  std::array<char, 8> program{"trainer"};
  std::array<char, 24> version{TRAINER_VERSION};
  uint64_t job = 0;
  int rank = 0;
  int size = 0;
  Machine machine;

  static Hello of(const Invitation& invitation) {
    std::string boot_id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
    const std::hash<std::string> hash;
    return {.job = hash(invitation.job),
            .rank = invitation.rank,
            .size = invitation.size,
            .machine = {own_host_name(), hash(boot_id)}};
  }

  static Hello parse(std::string_view bytes) {
    Hello hello;
    std::memcpy(&hello, bytes.data(), sizeof hello);
    if (hello.program != Hello().program) throw ConnectionError("another program answers");
    hello.version.back() = hello.machine.name.back() = '\0';
    return hello;
  }

  std::string name() const { return fmt::format("rank {} on {}", rank, machine.name.data()); }
};

/// The first letter of what rank 0 answers.
enum Verdict : char { kWelcome = 'w', kBadInput = 'i', kFailure = 'f', kStop = 's' };

[[noreturn]] void raise(std::string_view answer) {
  if (answer.starts_with(kStop)) throw StoppedAtStart{};
  const std::string message(answer.substr(answer.empty() ? 0 : 1));
  if (answer.starts_with(kBadInput)) throw InputError(message);
  throw std::runtime_error(message);
}

void tell_if_possible(const Socket& socket, std::string_view text) {
  try {
    if (socket.is_open()) socket.write_text(text, seconds_from_now(kMomentSeconds));
  } catch (const ConnectionError& error) {
    logging::debug(fmt::format("a rank was not told why the job ends: {}", error.what()));
  }
}

std::string place_of(const Invitation& invitation) {
  return fmt::format("{}, port {}", invitation.host, fmt::join(invitation.ports, " or "));
}

Socket listen_for_ranks(const Invitation& invitation) {
  const std::string address = invitation.is_one_machine      ? kLoopback
                              : is_loopback(invitation.host) ? invitation.host
                                                             : "";
  if (invitation.port_is_store) {
    Socket listener = Socket::listen(address, 0);
    try {
      TorchStore(invitation.host, invitation.ports[0], seconds_from_now(10 * kMomentSeconds))
          .set(kStoreKey, std::to_string(listener.port()));
    } catch (const ConnectionError& error) {
      reject(
          "cannot use torchrun's store at {}: {}; check MASTER_ADDR and MASTER_PORT, and unset "
          "TORCHELASTIC_USE_AGENT_STORE if torchrun did not start this rank",
          place_of(invitation), error.what());
    }
    return listener;
  }
  std::string cause;
  for (const int port : invitation.ports) {
    try {
      return Socket::listen(address, port);
    } catch (const std::system_error& error) {
      cause = error.code().message();
    }
  }
  reject(
      "rank 0 cannot listen on port {}: {}; set MASTER_PORT to a free port, and check that only "
      "one process has rank 0",
      fmt::join(invitation.ports, " or "), cause);
}

/// Rank 0's side, until every rank has come or the job has failed.
class Reception {
 public:
  Reception(const Invitation& invitation, double timeout_seconds)
      : own_(Hello::of(invitation)), listener_(listen_for_ranks(invitation)) {
    try {
      wait_for_all(timeout_seconds);
    } catch (const StoppedAtStart&) {
      fault_ = static_cast<char>(kStop);
    }
    if (fault_.empty()) return;
    for (const Guest& guest : guests_) tell_if_possible(guest.socket, fault_);
    raise(fault_);
  }

  /// Visits each rank but 0.
  template <class Visit>
  void hand_over(Visit visit) {
    for (Guest& guest : guests_) {
      if (guest.hello) visit(*guest.hello, std::move(guest.socket));
    }
  }

 private:
  struct Guest {
    Socket socket;
    std::string heard;
    std::optional<Hello> hello;
  };

  void wait_for_all(double timeout_seconds) {
    deadline_ = seconds_from_now(timeout_seconds);
    Deadline warning = seconds_from_now(kSecondsBeforeWarning);
    while (arrivals_ < own_.size && !has_passed(deadline_)) {
      if (has_passed(warning) && fault_.empty()) {
        logging::warn(fmt::format("still waiting for {}", describe_missing()));
        warning = Deadline::max();
      }
      std::vector<int> descriptors{listener_.descriptor()};
      for (const Guest& guest : guests_) descriptors.push_back(guest.socket.descriptor());
      wait_for_input(descriptors);
      while (std::optional<Socket> socket = listener_.accept()) greet(std::move(*socket));
      guests_.remove_if([this](Guest& guest) { return !listen_to(guest); });
    }
    if (arrivals_ == own_.size) return;
    fail(kFailure, fmt::format("{} did not come within {} s; check that they were started, with "
                               "this MASTER_ADDR and MASTER_PORT and the same arguments, and that "
                               "WORLD_SIZE is right, or raise launcher.timeout",
                               describe_missing(), timeout_seconds));
  }

  void greet(Socket socket) {
    try {
      socket.write(as_text(own_), seconds_from_now(kMomentSeconds));
      guests_.push_back({std::move(socket)});
    } catch (const ConnectionError& error) {
      logging::debug(fmt::format("a connection to rank 0 was dropped: {}", error.what()));
    }
  }

  /// Returns whether to keep the guest. After its Hello, a rank speaks only to say that it stops.
  bool listen_to(Guest& guest) {
    try {
      guest.socket.read_available(guest.heard, sizeof(Hello) + (guest.hello ? 1 : 0));
      if (guest.heard.size() > sizeof(Hello)) {
        fail(kStop, "");
        return false;
      }
      if (guest.hello || guest.heard.size() < sizeof(Hello)) return true;
      const Hello hello = Hello::parse(guest.heard);
      if (hello.job != own_.job) return false;
      admit(hello);
      guest.hello = hello;
      return true;
    } catch (const ConnectionError&) {
      if (guest.hello) fail(kFailure, guest.hello->name() + " ended before every rank had come");
      return false;
    }
  }

  void admit(const Hello& hello) {
    ++arrivals_;
    if (hello.version != own_.version) {
      fail(kBadInput,
           fmt::format("{} is trainer {}, but {} is {}; install one version everywhere",
                       hello.name(), hello.version.data(), own_.name(), own_.version.data()));
    } else if (hello.size != own_.size || hello.rank < 1 || hello.rank >= own_.size) {
      fail(kBadInput, fmt::format("{} has WORLD_SIZE={}, but {} has WORLD_SIZE={}; give all ranks "
                                  "the number of processes in the whole job",
                                  hello.name(), hello.size, own_.name(), own_.size));
    }
    for (const Guest& other : guests_) {
      if (!other.hello || other.hello->rank != hello.rank) continue;
      fail(kBadInput, fmt::format("two processes have RANK={}, on {} and on {}; number the ranks "
                                  "of all machines together, from 0 to {}",
                                  hello.rank, other.hello->machine.name.data(),
                                  hello.machine.name.data(), own_.size - 1));
    }
  }

  void fail(Verdict verdict, const std::string& message) {
    if (!fault_.empty()) return;
    fault_ = static_cast<char>(verdict) + message;
    deadline_ = std::min(deadline_, seconds_from_now(kMomentSeconds));
  }

  std::string describe_missing() const {
    constexpr size_t kMaxNamed = 8;
    std::vector<bool> has_come(own_.size);
    for (const Guest& guest : guests_) {
      if (guest.hello && guest.hello->rank > 0 && guest.hello->rank < own_.size)
        has_come[guest.hello->rank] = true;
    }
    std::vector<int> ranks;
    for (int rank = 1; rank < own_.size; ++rank) {
      if (!has_come[rank]) ranks.push_back(rank);
    }
    const size_t named = std::min(ranks.size(), kMaxNamed);
    return fmt::format("{} of {} ranks ({}{})", ranks.size(), own_.size,
                       fmt::join(std::span(ranks).first(named), ", "),
                       named < ranks.size() ? ", ..." : "");
  }

  Hello own_;
  Socket listener_;
  std::list<Guest> guests_;
  int arrivals_ = 1;
  Deadline deadline_;
  std::string fault_;  // a Verdict, then its message
};

/// The store outlives torchrun's restarts, so this may be the closed port of an earlier rank 0.
int published_port(const Invitation& invitation, Deadline deadline) {
  const std::string text =
      TorchStore(invitation.host, invitation.ports[0], deadline).get(kStoreKey).value_or("");
  int port = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), port).ec != std::errc())
    throw ConnectionError("torchrun's store has not heard from it");
  return port;
}

Socket call_rank_0(const Invitation& invitation, const Hello& own, int port) {
  const Deadline deadline = seconds_from_now(kMomentSeconds);
  if (invitation.port_is_store) port = published_port(invitation, deadline);
  Socket socket =
      Socket::connect(invitation.is_one_machine ? kLoopback : invitation.host, port, deadline);
  const Hello root = Hello::parse(socket.read(sizeof(Hello), deadline));
  if (root.job != own.job) {
    if (invitation.ports.size() > 1) throw ConnectionError("another job answers");
    reject(
        "rank {} has reached the rank 0 of another job, at {}: their arguments, TRAINER_JOB_ID or "
        "launcher's ids differ. Give each job a MASTER_PORT of its own, or if this is one job, "
        "give "
        "all its ranks the same TRAINER_JOB_ID",
        own.rank, place_of(invitation));
  }
  socket.write(as_text(own), deadline);
  return socket;
}

Socket find_rank_0(const Invitation& invitation, double timeout_seconds) {
  const Hello own = Hello::of(invitation);
  const Deadline deadline = seconds_from_now(timeout_seconds);
  for (Deadline warning = seconds_from_now(kSecondsBeforeWarning);; wait_for_input({})) {
    std::string cause;
    for (const int port : invitation.ports) {
      try {
        return call_rank_0(invitation, own, port);
      } catch (const ConnectionError& error) {
        if (cause.empty()) cause = error.what();
      }
    }
    if (has_passed(deadline)) {
      throw std::runtime_error(fmt::format(
          "rank {} has not reached rank 0 at {} within {} s ({}); check MASTER_ADDR, MASTER_PORT "
          "and rank 0's own messages, or raise launcher.timeout",
          own.rank, place_of(invitation), timeout_seconds, cause));
    }
    if (has_passed(warning)) {
      logging::warn(fmt::format("rank {} is still waiting for rank 0 at {} ({})", own.rank,
                                place_of(invitation), cause));
      warning = Deadline::max();
    }
  }
}

/// Each text is shorter than 256 bytes, and goes behind its length.
std::string join_texts(const std::vector<std::string>& texts) {
  std::string joined;
  for (const std::string& text : texts) joined += static_cast<char>(text.size()) + text;
  return joined;
}

std::string take_text(std::string_view& joined) {
  const size_t length = joined.empty() ? 0 : static_cast<uint8_t>(joined[0]);
  if (joined.size() <= length) throw ConnectionError("a message was truncated");
  std::string text(joined.substr(1, length));
  joined.remove_prefix(1 + length);
  return text;
}

}  // namespace

Rendezvous::Rendezvous(const Invitation& invitation, double timeout_seconds)
    : rank_(invitation.rank), timeout_seconds_(timeout_seconds), machines_(invitation.size) {
  rank_ == 0 ? host(invitation) : attend(invitation);
}

void Rendezvous::host(const Invitation& invitation) {
  links_.resize(invitation.size);
  machines_[0] = Hello::of(invitation).machine;
  Reception(invitation, timeout_seconds_).hand_over([&](const Hello& hello, Socket socket) {
    // A machine's name often resolves to the loopback on that machine alone.
    if (own_address_.empty() || is_loopback(own_address_)) own_address_ = socket.address();
    machines_[hello.rank] = hello.machine;
    links_[hello.rank] = std::move(socket);
  });
  std::vector<std::string> texts{own_address_};
  for (const Machine& machine : machines_) texts.emplace_back(as_text(machine));
  const std::string welcome = static_cast<char>(kWelcome) + join_texts(texts);
  for (const Socket& link : links_) tell_if_possible(link, welcome);
}

void Rendezvous::attend(const Invitation& invitation) {
  const Socket& link = links_.emplace_back(find_rank_0(invitation, timeout_seconds_));
  std::string answer;
  try {
    answer = link.read_text(kLongestText, seconds_from_now(timeout_seconds_ + kMomentSeconds));
  } catch (const StoppedAtStart&) {
    tell_if_possible(link, "");
    throw;
  } catch (const ConnectionError& error) {
    throw std::runtime_error(fmt::format(
        "rank {} lost rank 0 before every rank had come ({}); see rank 0's own messages", rank_,
        error.what()));
  }
  if (!answer.starts_with(kWelcome)) raise(answer);
  std::string_view rest = std::string_view(answer).substr(1);
  const std::string roots_address = take_text(rest);
  own_address_ = is_loopback(link.address()) ? roots_address : link.address();
  for (Machine& machine : machines_) {
    const std::string bytes = take_text(rest);
    std::memcpy(&machine, bytes.data(), std::min(bytes.size(), sizeof machine));
    machine.name.back() = '\0';
  }
}

std::vector<std::string> Rendezvous::all_to_all(const std::vector<std::string>& texts) const {
  const Deadline deadline = seconds_from_now(timeout_seconds_);
  const size_t size = machines_.size();
  std::string incoming;
  size_t peer = 0;
  try {
    if (rank_ != 0) {
      links_[0].write_text(join_texts(texts), deadline);
      incoming = links_[0].read_text(kLongestText, deadline);
    } else {
      std::vector<std::string> rows{join_texts(texts)};
      for (peer = 1; peer < size; ++peer)
        rows.push_back(links_[peer].read_text(kLongestText, deadline));
      std::vector<std::string_view> rests(rows.begin(), rows.end());
      for (peer = 0; peer < size; ++peer) {
        std::vector<std::string> column;
        column.reserve(size);
        for (std::string_view& rest : rests) column.push_back(take_text(rest));
        if (peer == 0) incoming = join_texts(column);
        if (peer != 0) links_[peer].write_text(join_texts(column), deadline);
      }
    }
  } catch (const ConnectionError& error) {
    throw std::runtime_error(fmt::format("rank {} lost rank {} on {} while the job started ({})",
                                         rank_, peer, machines_[peer].name.data(), error.what()));
  }
  std::vector<std::string> received;
  for (std::string_view rest = incoming; received.size() < size;)
    received.push_back(take_text(rest));
  return received;
}

}  // namespace trainer::comm
