#include "framework/hub/settings.h"

#include <algorithm>
#include <fstream>

#include "framework/base/environment.h"
#include "framework/base/error.h"
#include "framework/config/scalar.h"
#include "framework/http/http.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

fs::path path_variable(const char* name, const fs::path& otherwise) {
  return fs::absolute(config::expand_home(environment(name, otherwise)));
}

bool is_set(const char* name) {
  const std::string value = config::lower_case(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string find_offline_variable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (is_set(name)) return name;
  }
  return {};
}

long seconds_variable(const char* name) {
  const config::Node value = config::argument_scalar(environment(name, "10"));
  if (!value.is_number() || !(value.number() > 0))
    reject("{} is '{}'; make it a number of seconds above 0", name, value.text());
  return static_cast<long>(std::clamp(value.number(), 1.0, 86400.0));  // libcurl has a limit
}

std::string find_token(const fs::path& file) {
  std::string token = environment("HF_TOKEN");
  const std::string source = token.empty() ? file.string() : "HF_TOKEN";
  if (std::ifstream stream(file); token.empty()) std::getline(stream, token);
  std::erase_if(token, [](unsigned char byte) { return std::isspace(byte); });
  if (!std::all_of(token.begin(), token.end(), [](unsigned char c) { return std::isgraph(c); }))
    reject("{} has characters that no token has; set it again, in plain ASCII", source);
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (http::origin_of(endpoint).empty())
    reject("HF_ENDPOINT is not a URL; write it as https://HOST");
  const fs::path home =
      path_variable("HF_HOME", path_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  const bool withholds_token = is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN");
  return {
      .endpoint = endpoint,
      .cache = path_variable("HF_HUB_CACHE", home / "hub"),
      .token = withholds_token ? "" : find_token(path_variable("HF_TOKEN_PATH", home / "token")),
      .withholds_token = withholds_token,
      .offline_variable = find_offline_variable(),
      .lookup_seconds = seconds_variable("HF_HUB_ETAG_TIMEOUT"),
      .download_seconds = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace trainer::hub
