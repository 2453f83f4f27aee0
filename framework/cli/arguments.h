#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "framework/config/override.h"

namespace trainer::cli {

using Words = std::vector<std::string>;

struct Arguments {
  Words command;  ///< As typed, with the program's name.
  std::vector<config::Override> overrides;
  Words malformed;  ///< What is wrong with each override whose value does not parse.
  std::vector<std::filesystem::path> config_dirs;

  bool help = false;
  Words help_topics;
  bool version = false;
  bool key_reference = false;
  bool shell_completion = false;

  bool print_config = false;
  bool resolve = false;
  std::string package;  ///< The part of the config to print.
  std::optional<std::string> explain;

  bool multirun = false;
  std::optional<int64_t> job_index;

  static Arguments parse(const Words& command);

  /// The command that runs just these overrides.
  Words command_for(const std::vector<config::Override>& job) const;
};

/// Such as "--multirun".
Words flag_names();

}  // namespace trainer::cli
