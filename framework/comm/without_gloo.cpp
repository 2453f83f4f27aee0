// Takes the place of gloo_transport.cpp in a build that lacks Gloo.

#include "framework/base/error.h"
#include "framework/comm/gloo_transport.h"

namespace trainer::comm {

void require_gloo() {
  reject(
      "ranks that are started without MPI need Gloo, which this build lacks; install it (Debian: "
      "libgloo-dev) and build again, or use launcher.nproc, mpirun or srun --mpi=pmix");
}

std::unique_ptr<Transport> start_gloo(const Invitation& /*invitation*/,
                                      double /*timeout_seconds*/) {
  require_gloo();
  return nullptr;
}

}  // namespace trainer::comm
