#pragma once

// Text from users' files and models may hold escape codes, which a terminal would obey.

#include <string>
#include <string_view>

namespace trainer {

/// With each control character but the tab and the line's end spelled out, as in \x1b.
std::string printable(std::string_view text);

/// Writes `printable(text)`. A closed stderr is no reason to lose a run, so it cannot fail.
void print_to_stderr(std::string_view text);

/// Writes `printable(text)` to a terminal, and the exact text to anything else.
void print_to_stdout(std::string_view text);

/// The terminal's present width, or 0 if stderr is no terminal.
int terminal_columns();

/// Ranks write to their launcher, so the process that starts them tells them what it sees.
void describe_terminal_to_ranks();

}  // namespace trainer
