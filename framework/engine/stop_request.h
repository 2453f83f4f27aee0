#pragma once

namespace trainer::engine {

/// From now on SIGUSR1, SIGTERM and SIGINT only ask the run to stop. A second SIGINT ends it.
void catch_stop_signals();
bool stop_requested();

double seconds_since_process_start();

}  // namespace trainer::engine
