#pragma once

#include <functional>

#include "framework/comm/world.h"

namespace trainer::comm {

/// SIGUSR1, SIGTERM, SIGINT and, unless nohup has turned it off, SIGHUP.
const std::vector<int>& stop_signals();
/// From now on they only ask the run to stop. A second SIGINT ends it.
void catch_stop_signals();
/// Gives them back their effect, for work with nothing to save. One that was caught takes it now.
void release_stop_signals();
/// Makes them wait while `work` starts a library, which may install handlers of its own.
void shielded_from_stop_signals(const std::function<void()>& work);

bool stop_requested();
/// The same, or a signal is waiting behind the shield.
bool stop_pending();
/// Whether any rank has been asked to stop. Collective.
bool stop_agreed(const World& world);

/// Every rank was asked to stop before the run had anything to save.
struct StoppedAtStart {};

double seconds_since_process_start();

/// As World::agree, for work that may throw StoppedAtStart on only some ranks.
void agree_or_stop(const World& world, const std::function<void()>& work);

}  // namespace trainer::comm
