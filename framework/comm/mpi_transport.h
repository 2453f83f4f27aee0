#pragma once

#include "framework/comm/transport.h"

namespace trainer::comm {

/// Starts MPI, which ends when this channel and all that are split from it are gone. Its start and
/// its end each wait `timeout_seconds` for the other ranks.
std::unique_ptr<Transport> start_mpi(double timeout_seconds);

/// Else it is taken for MPICH or one of its kin.
bool is_open_mpi();

}  // namespace trainer::comm
