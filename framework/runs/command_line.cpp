#include "framework/runs/command_line.h"

#include <algorithm>

#include "framework/base/credentials.h"
#include "framework/config/yaml.h"

namespace trainer::runs {
namespace {

bool sets_variable(std::string_view word) {
  word.remove_prefix(std::min(word.size(), word.find_first_not_of("+~ ")));
  return word.substr(0, word.find_first_of(".[= ")) == "vars";
}

}  // namespace

std::string typed_arguments(const std::vector<std::string>& command) {
  std::string line;
  for (size_t i = 1; i < command.size(); ++i)
    line += (i > 1 ? " " : "") + config::quote_for_shell(hide_credentials(command[i]));
  return line;
}

std::string recorded_arguments(const std::vector<std::string>& command) {
  std::vector<std::string> words = command;
  for (std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals != std::string::npos && sets_variable(word))
      word.replace(equals + 1, std::string::npos, "???");
  }
  return typed_arguments(words);
}

bool is_same_command(const std::string& line, const std::vector<std::string>& command) {
  return line == recorded_arguments(command) || line == typed_arguments(command);
}

}  // namespace trainer::runs
