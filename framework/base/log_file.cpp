#include "framework/base/log_file.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <thread>
#include <utility>

#include <spdlog/async_logger.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>

#include "framework/base/stopwatch.h"
#include "framework/base/terminal.h"

namespace trainer::logging {
namespace {

namespace fs = std::filesystem;

constexpr size_t kQueuedLines = 2048;
constexpr double kFlushSeconds = 2;

std::atomic<size_t> posted_lines = 0, handled_lines = 0;

/// Never destroyed: that would wait for its thread, which a file server may have left hanging.
const std::shared_ptr<spdlog::details::thread_pool>& writer() {
  static const auto* const pool =
      new std::shared_ptr(std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1));
  return *pool;
}

spdlog::level::level_enum level_of(const Line& line) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<size_t>(line.level));
}

std::unique_ptr<spdlog::formatter> formatter_for(int rank) {
  return std::make_unique<spdlog::pattern_formatter>(
      fmt::format("%Y-%m-%dT%H:%M:%S.%eZ rank {} %l: %v", rank), spdlog::pattern_time_type::utc);
}

/// spdlog's file sinks open their file on the caller's thread, and retry with sleeps.
class FileSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  FileSink(const fs::path& folder, int rank, LogFile::Parents parents)
      : base_sink(formatter_for(rank)),
        path_(folder / fmt::format("rank-{}.log", rank)),
        parents_(parents) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t text;
    formatter_->format(message, text);
    if (!file_.is_open()) open();
    if (!file_.write(text.data(), std::ssize(text)).flush()) fail();
    ++handled_lines;
  }
  void flush_() override {}

  void open() {
    std::error_code ignored;  // opening fails too
    if (parents_ == LogFile::Parents::Create) fs::create_directories(path_.parent_path(), ignored);
    fs::create_directory(path_.parent_path(), ignored);
    file_.open(path_, std::ios::app);
  }

  /// The next line tries again.
  void fail() {
    const std::string cause = std::generic_category().message(errno);
    file_.close();
    if (std::exchange(has_failed_, true)) return;
    print_to_stderr(
        fmt::format("warning: cannot write {}: {}; the job goes on\n", path_.string(), cause));
  }

  fs::path path_;
  LogFile::Parents parents_;
  std::ofstream file_;
  bool has_failed_ = false;
};

}  // namespace

std::string stamped(const Line& line, int rank) {
  spdlog::memory_buf_t text;
  formatter_for(rank)->format({line.time, {}, "", level_of(line), line.text}, text);
  return {text.data(), text.size()};
}

LogFile::LogFile(const fs::path& folder, int rank, Parents parents)
    : logger_(std::make_shared<spdlog::async_logger>(
          "", std::make_shared<FileSink>(folder, rank, parents), writer(),
          spdlog::async_overflow_policy::overrun_oldest)) {
  logger_->set_level(spdlog::level::debug);
}

void LogFile::append(const Line& line) {
  ++posted_lines;
  logger_->log(line.time, {}, level_of(line), line.text);
}

void flush() {
  static std::atomic<bool> has_given_up = false;
  const Stopwatch waited;
  while (!has_given_up && posted_lines > 0 &&
         handled_lines + writer()->overrun_counter() < posted_lines) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (waited.seconds() > kFlushSeconds) has_given_up = true;
  }
}

}  // namespace trainer::logging
