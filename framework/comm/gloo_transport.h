#pragma once

#include "framework/comm/launcher.h"
#include "framework/comm/transport.h"

namespace trainer::comm {

/// Rejects a build that lacks Gloo.
void require_gloo();

/// Meets the other ranks and connects to each of them over TCP. The connections close when this
/// channel and all that are split from it are gone. Its start and its end each wait
/// `timeout_seconds` for the other ranks.
std::unique_ptr<Transport> start_gloo(const Invitation& invitation, double timeout_seconds);

}  // namespace trainer::comm
