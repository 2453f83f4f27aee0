#include "tests/cuda/emulator/emulator.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include <fmt/ranges.h>
#include <unistd.h>

namespace trainer::emulator {
namespace {

Settings read_settings() {
  Settings result;
  if (const char* text = std::getenv("TRAINER_EMULATOR_ORDER")) {
    const std::string order = text;
    if (order != "forward" && order != "reverse") {
      fault("TRAINER_EMULATOR_ORDER must be forward or reverse, not " + order);
    }
    result.order = order == "forward" ? Order::Forward : Order::Reverse;
  }
  if (const char* text = std::getenv("TRAINER_EMULATOR_DEVICES")) result.devices = std::stoi(text);
  if (const char* text = std::getenv("TRAINER_EMULATOR_CAPABILITY")) {
    result.capability = std::stoi(text);
  }
  return result;
}

struct ReportedUsage : Usage {
  ~ReportedUsage() {
    const char* folder = std::getenv("TRAINER_EMULATOR_REPORT");
    if (!folder) return;
    std::ofstream file(fmt::format("{}/{}.json", folder, getpid()));
    file << fmt::format(R"({{"synchronisations": {}, "heuristic_queries": {}, "devices": [{}]}})",
                        synchronisations, heuristic_queries, fmt::join(devices, ", "));
    if (!file.flush()) fault(fmt::format("cannot write a report in {}", folder));
  }
};

}  // namespace

void fault(const std::string& message) {
  std::fprintf(stderr, "CUDA emulator: %s\n", message.c_str());
  std::_Exit(kFaultStatus);
}

Settings& settings() {
  static Settings instance = read_settings();
  return instance;
}

Usage& usage() {
  static ReportedUsage instance;
  return instance;
}

}  // namespace trainer::emulator
