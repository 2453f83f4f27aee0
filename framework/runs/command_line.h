#pragma once

// A command, less its program and the credentials in any URL, as one line that could be pasted into
// a shell.

#include <string>
#include <vector>

namespace trainer::runs {

std::string typed_arguments(const std::vector<std::string>& command);

/// For files, which get shared: the values under `vars` may be secrets, and are left out.
std::string recorded_arguments(const std::vector<std::string>& command);

/// Whether a file's line, in either form, is that of this command.
bool is_same_command(const std::string& line, const std::vector<std::string>& command);

}  // namespace trainer::runs
