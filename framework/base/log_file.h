#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>

#include "framework/base/log.h"

namespace spdlog {
class logger;
}

namespace trainer::logging {

struct Line {
  std::chrono::system_clock::time_point time;
  Level level;
  std::string text;
};

/// As in "2025-03-01T14:07:09.250Z rank 3 warning: TEXT\n".
std::string stamped(const Line& line, int rank);

/// One rank's file. A thread opens it and appends to it, and the oldest lines are dropped if that
/// thread falls far behind. A failure is reported once, on stderr.
class LogFile {
 public:
  /// Whether to create the folders above `folder`, which would bring a removed run's folder back.
  enum class Parents : uint8_t { Require, Create };

  LogFile(const std::filesystem::path& folder, int rank, Parents parents = Parents::Require);

  void append(const Line& line);

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace trainer::logging
