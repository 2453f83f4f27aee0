#pragma once

#include <filesystem>
#include <string>

namespace trainer::weights {

/// What Hugging Face's environment variables say.
struct HubSettings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;  ///< May be empty. It must reach no message.
  bool offline;
  long lookup_seconds, download_seconds;

  static HubSettings from_environment();
};

}  // namespace trainer::weights
