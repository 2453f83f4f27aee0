#include "framework/comm/world.h"

#include <algorithm>
#include <cstdlib>

#include <sched.h>

#include "framework/base/cgroups.h"
#include "framework/base/error.h"
#include "framework/base/log.h"
#include "framework/comm/gloo_transport.h"
#include "framework/comm/heartbeat.h"
#include "framework/comm/launcher.h"
#include "framework/comm/mailbox.h"
#include "framework/comm/mpi_transport.h"
#include "framework/comm/watchdog.h"

namespace trainer::comm {
namespace {

template <class Error>
struct UnanimousError : Error, Unanimous {
  using Error::Error;
};

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

std::span<std::byte> bytes_of(std::string& text) { return std::as_writable_bytes(std::span(text)); }

/// `machine` is the ranks on this machine, if there is more than this one.
int share_cores(Group* machine) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  std::vector<int64_t> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &allowed) ? 1 : 0;
  if (machine) machine->sum(users);
  double share = 1e-6;  // so that thirds add up
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) share += 1.0 / static_cast<double>(users[core]);
  }
  return std::max(1, static_cast<int>(share));
}

/// Collective. Each cgroup's CPU quota is divided between the ranks that are in it.
int within_quotas(int cores, const World& world) {
  const std::vector<Cgroup> groups = cgroups("cpu");
  std::string own = " ";
  for (const Cgroup& group : groups) own += group.id + " ";
  const std::vector<std::string> all = world.all_gather_on_machine(own);
  for (const Cgroup& group : groups) {
    const std::optional<double> quota = cpu_quota(group);
    if (!quota) continue;
    const auto ranks = std::ranges::count_if(all, [&](const std::string& ids) {
      return ids.find(" " + group.id + " ") != std::string::npos;
    });
    cores = std::clamp(static_cast<int>(*quota / static_cast<double>(ranks)), 1, cores);
  }
  return cores;
}

/// There is no heartbeat while a transport starts and ends, and both take a while of their own.
std::unique_ptr<Transport> start_transport(double timeout_seconds) {
  if (find_launcher() == Launcher::Mpi) return start_mpi(timeout_seconds + 30);
  return start_gloo(read_invitation(), std::max(timeout_seconds, 10.0));
}

}  // namespace

World::World() = default;
World::World(World&&) noexcept = default;
World& World::operator=(World&&) noexcept = default;
World::~World() = default;

bool World::under_launcher() { return find_launcher() != Launcher::None; }

World World::join(double timeout_seconds) {
  check_launcher();
  World world;
  world.timeout_seconds_ = timeout_seconds;
  if (!under_launcher()) {
    world.core_share_ = within_quotas(share_cores(nullptr), world);
    return world;
  }
  world.group_ = std::make_unique<Group>(start_transport(timeout_seconds));
  if (world.size() > 1) {
    world.heartbeat_ = std::make_unique<Heartbeat>(world.group_->split(0), timeout_seconds);
  }
  const auto machine = world.group_->split_by_machine();
  world.local_rank_ = machine->rank();
  world.local_size_ = machine->size();
  world.core_share_ = within_quotas(share_cores(machine.get()), world);
  return world;
}

World World::duplicate() const {
  World twin;
  if (group_) twin.group_ = group_->split(0);
  twin.local_rank_ = local_rank_;
  twin.local_size_ = local_size_;
  twin.core_share_ = core_share_;
  twin.timeout_seconds_ = timeout_seconds_;
  return twin;
}

int World::rank() const { return group_ ? group_->rank() : 0; }
int World::size() const { return group_ ? group_->size() : 1; }

void World::barrier() const {
  int64_t nothing = 0;
  sum({&nothing, 1});
}

void World::broadcast(std::span<std::byte> bytes, int from) const {
  if (group_) group_->broadcast(bytes, from);
}

void World::broadcast(std::string& text) const {
  size_t length = text.size();
  broadcast(bytes_of(length));
  text.resize(length);
  broadcast(bytes_of(text));
}

std::vector<std::string> World::gather(const std::string& text) const {
  std::vector<std::string> texts;
  gather(text, [&](int /*rank*/, std::string_view received) { texts.emplace_back(received); });
  return texts;
}

void World::gather(const std::string& text,
                   const std::function<void(int, std::string_view)>& take) const {
  size_t length = text.size();
  if (!is_root()) {
    send(0, bytes_of(length));
    send(0, std::as_bytes(std::span(text)));
    return;
  }
  take(0, text);
  for (int from = 1; from < size(); ++from) {
    receive(from, bytes_of(length));
    std::string received(length, '\0');
    receive(from, bytes_of(received));
    take(from, received);
  }
}

std::vector<std::string> World::all_gather_on_machine(const std::string& text) const {
  if (!group_) return {text};
  const auto machine = group_->split_by_machine();
  std::vector<int64_t> lengths(local_size_);
  lengths[local_rank_] = std::ssize(text);
  machine->sum(lengths);
  std::vector<std::string> texts;
  for (int from = 0; from < local_size_; ++from) {
    texts.push_back(from == local_rank_ ? text : std::string(lengths[from], '\0'));
    machine->broadcast(bytes_of(texts.back()), from);
  }
  return texts;
}

void World::sum(std::span<int64_t> values) const {
  if (group_) group_->sum(values);
}

void World::send(int to, std::span<const std::byte> bytes) const { group_->send(to, bytes); }
void World::receive(int from, std::span<std::byte> bytes) const { group_->receive(from, bytes); }

void World::agree(const std::function<void()>& work) const {
  constexpr char kInput = 'i';
  constexpr char kCorrupt = 'd';
  std::string failure;  // a letter for its kind, then the message
  try {
    work();
  } catch (const CorruptInput& error) {
    failure = kCorrupt + std::string(error.what());
  } catch (const InputError& error) {
    failure = kInput + std::string(error.what());
  } catch (const std::exception& error) {
    failure = 'r' + std::string(error.what());
  }
  int64_t failures = failure.empty() ? 0 : 1;
  sum({&failures, 1});
  if (failures == 0) return;

  const auto all = gather(failure);
  for (size_t from = 1; from < all.size(); ++from) {
    if (all[from].empty() || all[from] == all[0]) continue;
    // Only the first failure is thrown, and the others may be its cause.
    logging::record(logging::Level::Error, fmt::format("on rank {}: {}", from, &all[from][1]));
    if (failure.empty()) failure = fmt::format("{} (on rank {})", all[from], from);
  }
  broadcast(failure);
  if (failure[0] == kCorrupt) throw UnanimousError<CorruptInput>(failure.substr(1));
  if (failure[0] == kInput) throw UnanimousError<InputError>(failure.substr(1));
  throw UnanimousError<std::runtime_error>(failure.substr(1));
}

bool World::all_throw(const std::exception& error) const {
  return size() == 1 || dynamic_cast<const Unanimous*>(&error);
}

std::string World::ask_root(const std::function<std::string()>& work) const {
  std::string answer;
  agree([&] {
    if (is_root()) answer = work();
  });
  broadcast(answer);
  return answer;
}

bool World::root_confirms(const std::function<bool()>& question) const {
  return !ask_root([&] { return question() ? "yes" : ""; }).empty();
}

std::unique_ptr<kernels::Collective> World::split(int color) const {
  if (group_) return group_->split(color);
  return std::make_unique<kernels::SilentGroup>();
}

std::unique_ptr<Mailbox> World::open_mailbox() const {
  return std::make_unique<Mailbox>(group_->split(0));
}

void World::fail(const std::string& reason) const {
  announce_failure(reason);
  abort(EXIT_FAILURE);
}

void World::abort(int exit_code) const {
  if (heartbeat_) heartbeat_->take_leave();
  if (group_) group_->transport().abort(exit_code);
  std::_Exit(exit_code);
}

}  // namespace trainer::comm
