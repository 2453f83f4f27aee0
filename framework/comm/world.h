#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/collective.h"

namespace trainer::comm {

class Group;
class Heartbeat;
class Mailbox;

constexpr double kDefaultTimeoutSeconds = 300;

/// Marks an exception that every rank is throwing at once, so the job can end in good order.
struct Unanimous {
  virtual ~Unanimous() = default;
};

/// The job's ranks, and messages between their hosts. Every call blocks, and all but send and
/// receive are collective. A default World is a single process, and starts no transport.
class World {
 public:
  World();
  World(World&&) noexcept;
  World& operator=(World&&) noexcept;
  ~World();

  /// Whether a launcher such as mpirun, srun or torchrun started this process. See launcher.h.
  static bool under_launcher();
  /// The ranks that the launcher started, or a single process if there is none. Once per process.
  /// A rank that dies, or gives no sign of life for `timeout_seconds`, ends them all with code 1.
  /// Without MPI, a stop signal ends the wait for the other ranks with StoppedAtStart.
  static World join(double timeout_seconds = kDefaultTimeoutSeconds);
  /// The same ranks on a channel of their own, for another thread to use.
  World duplicate() const;

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  /// The cores that this rank may run on, each divided between the ranks that may use it, and
  /// at most its share of a CPU quota.
  int core_share() const { return core_share_; }
  double timeout_seconds() const { return timeout_seconds_; }

  void barrier() const;
  /// One rank's bytes replace everyone's.
  void broadcast(std::span<std::byte> bytes, int from = 0) const;
  void broadcast(std::string& text) const;
  /// Every rank's text, in order, on rank 0; empty elsewhere.
  std::vector<std::string> gather(const std::string& text) const;
  /// The same, for rank 0 to `take` them one at a time.
  void gather(const std::string& text,
              const std::function<void(int, std::string_view)>& take) const;
  /// The texts of the ranks on this machine, by local rank, on each of them.
  std::vector<std::string> all_gather_on_machine(const std::string& text) const;
  void sum(std::span<int64_t> values) const;
  void send(int to, std::span<const std::byte> bytes) const;
  void receive(int from, std::span<std::byte> bytes) const;

  /// Runs `work`, which must not communicate. If it throws on any rank, all ranks throw the lowest
  /// one's message: a CorruptInput or InputError if it was one, else a runtime_error; all
  /// Unanimous.
  void agree(const std::function<void()>& work) const;
  /// Whether every rank is throwing this, so that they can still act together.
  bool all_throw(const std::exception& error) const;
  /// Runs `work` on rank 0 alone, as `agree` does, and gives every rank its result.
  std::string ask_root(const std::function<std::string()>& work) const;
  bool root_confirms(const std::function<bool()>& question) const;

  /// The ranks that pass the same `color`, as a group that works on host memory.
  std::unique_ptr<kernels::Collective> split(int color) const;
  /// All ranks, of which there must be several, for messages that no one waits for.
  std::unique_ptr<Mailbox> open_mailbox() const;

  /// Ends every rank now. For a failure that the other ranks know nothing of.
  [[noreturn]] void abort(int exit_code) const;
  /// From any thread: says why, and aborts with code 1.
  [[noreturn]] void fail(const std::string& reason) const;

 private:
  std::unique_ptr<Group> group_;
  std::unique_ptr<Heartbeat> heartbeat_;
  int local_rank_ = 0;
  int local_size_ = 1;
  int core_share_ = 1;
  double timeout_seconds_ = kDefaultTimeoutSeconds;
};

}  // namespace trainer::comm
