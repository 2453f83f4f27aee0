#pragma once

// This process's log, which goes to stderr and to a file for each rank that has something of its
// own to say. Any thread may write to it, and a file that fails or hangs never holds a job up.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace trainer::logging {

enum class Level : uint8_t { Debug, Info, Warning, Error };

/// `level` is the lowest that stderr shows. Until this call, the process is rank 0 at Info.
void configure(Level level, int rank);
int rank();
bool is_debugging();

// This rank's own lines. A Console has those of the whole job.
void debug(std::string_view text);
void warn(std::string_view text);
/// stderr names the rank only if asked, as many errors name the ranks that they are about.
void error(std::string_view text, bool names_rank = false);

/// A line that every rank has, and that rank 0 therefore writes for all.
void write_for_job(Level level, std::string_view text);
/// Rank 0's warnings for the job since the last call, to pass to every rank's `settle_warnings`.
std::string recent_warnings();
/// A warning for the job that rank 0 did not give becomes this rank's own.
void settle_warnings(std::string_view of_rank_0);

/// For stderr alone, as a line that holds a secret must be.
void show(Level level, std::string_view text);
/// For the file alone.
void record(Level level, std::string_view text);

/// Keeps `bar` below the lines on a terminal. An empty one leaves the last bar where it is.
void show_bar(std::string bar);

/// The files go in `folder` from now on. A file begins with the lines that its rank has kept.
void write_in(const std::filesystem::path& folder);
/// Where an error goes if there is no such folder yet. Only an error makes this one.
void fall_back_on(const std::filesystem::path& folder);
/// Waits for the file to catch up, but gives up for good after two seconds.
void flush();

}  // namespace trainer::logging
