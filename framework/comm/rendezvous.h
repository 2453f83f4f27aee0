#pragma once

#include <string>
#include <vector>

#include "framework/base/host_name.h"
#include "framework/comm/launcher.h"
#include "framework/comm/socket.h"

namespace trainer::comm {

struct Machine {
  HostName name{};
  uint64_t boot = 0;  ///< Tells apart machines that have one name.

  bool operator==(const Machine&) const = default;
};

/// The meeting at which the ranks of a job without MPI learn each other's addresses. Each connects
/// to rank 0, which turns away other jobs' ranks, and tells all of a fault in its own job's.
class Rendezvous {
 public:
  /// Returns when all ranks have come. Throws an InputError if their variables disagree or the port
  /// is busy, a runtime_error if some do not come in time, and StoppedAtStart after a stop signal.
  Rendezvous(const Invitation& invitation, double timeout_seconds);

  /// By rank.
  const std::vector<Machine>& machines() const { return machines_; }
  /// An address of this machine that the other ranks can reach.
  const std::string& own_address() const { return own_address_; }

  /// Collective. Sends a short text to each rank, and returns the one that each sent to this rank.
  std::vector<std::string> all_to_all(const std::vector<std::string>& texts) const;

 private:
  void host(const Invitation& invitation);
  void attend(const Invitation& invitation);

  int rank_;
  double timeout_seconds_;
  std::vector<Socket> links_;  // by rank; every rank but 0 has only the first
  std::vector<Machine> machines_;
  std::string own_address_;
};

}  // namespace trainer::comm
