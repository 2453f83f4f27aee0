#include "framework/base/terminal.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace trainer {
namespace {

constexpr const char* kColumnsVariable = "TRAINER_TERMINAL";
constexpr const char* kDeviceVariable = "TRAINER_TERMINAL_DEVICE";
constexpr const char* kStdoutVariable = "TRAINER_STDOUT_IS_TERMINAL";

/// In UTF-8, the controls U+0080 to U+009F begin with this byte.
constexpr unsigned char kLeadOfControls = 0xC2;

/// `previous` is the byte before the text, and is left at its last.
std::string escape_controls(std::string_view text, unsigned char& previous) {
  std::string out;
  for (size_t at = 0; at < text.size(); previous = text[at++]) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const bool is_layout = byte == '\n' || byte == '\t' || text.substr(at, 2) == "\r\n";
    const bool is_wide = previous == kLeadOfControls && byte >= 0x80 && byte < 0xA0;
    if (is_wide && !out.empty()) out.pop_back();
    if (is_wide || byte == 0x7F || (byte < 0x20 && !is_layout)) {
      out += fmt::format("\\x{:02x}", byte);
    } else {
      out += text[at];
    }
  }
  return out;
}

bool stdout_is_terminal() {
  if (const char* told = std::getenv(kStdoutVariable)) return told[0] == '1';
  return isatty(STDOUT_FILENO) == 1;
}

int columns_of(int descriptor) {
  constexpr int kUsualColumns = 80;
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) throw std::bad_alloc();
}

}  // namespace

std::string printable(std::string_view text) {
  unsigned char previous = 0;
  return escape_controls(text, previous);
}

void print_to_stderr(std::string_view text) { std::fputs(printable(text).c_str(), stderr); }

void print_to_stdout(std::string_view text) {
  static unsigned char previous = 0;  // generated text comes in pieces that can split a character
  const std::string out =
      stdout_is_terminal() ? escape_controls(text, previous) : std::string(text);
  if (std::fwrite(out.data(), 1, out.size(), stdout) != out.size() || std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

int terminal_columns() {
  const char* at_start = std::getenv(kColumnsVariable);
  if (!at_start) return columns_of(STDERR_FILENO);
  // Only the launcher's terminal itself can tell of a resize.
  const char* device = std::getenv(kDeviceVariable);
  static const int terminal =
      device ? open(device, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC) : -1;
  const int columns = columns_of(terminal);
  return columns > 0 ? columns : std::atoi(at_start);
}

void describe_terminal_to_ranks() {
  if (const int columns = terminal_columns(); columns > 0)
    set_variable(kColumnsVariable, std::to_string(columns));
  if (const char* device = ttyname(STDERR_FILENO)) set_variable(kDeviceVariable, device);
  set_variable(kStdoutVariable, stdout_is_terminal() ? "1" : "0");
}

}  // namespace trainer
