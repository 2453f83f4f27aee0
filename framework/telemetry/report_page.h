#pragma once

#include <string>
#include <utility>
#include <vector>

#include "framework/telemetry/history.h"

namespace trainer::telemetry {

/// What report.html shows. Any of its text may be a user's.
struct ReportPage {
  struct Memory {
    std::string name;
    int64_t device_bytes, host_bytes;
  };

  std::string title, status;
  const History& history;
  std::vector<Memory> memory_by_phase, memory_by_use;
  std::vector<std::pair<std::string, std::string>> facts;
  std::string command, config;
};

/// One file, which runs no script and fetches nothing.
std::string to_html(const ReportPage& page);

}  // namespace trainer::telemetry
