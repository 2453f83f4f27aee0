#include "framework/telemetry/mlflow_settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "framework/base/credentials.h"
#include "framework/base/environment.h"
#include "framework/base/error.h"
#include "framework/config/scalar.h"

namespace trainer::telemetry {
namespace {

/// Of a variable that goes into a header, where a line end would begin another.
std::string header_variable(const char* name) {
  std::string value = environment(name);
  while (value.ends_with('\n') || value.ends_with('\r')) value.pop_back();
  if (!std::ranges::all_of(value, [](unsigned char byte) { return std::isprint(byte) != 0; }))
    reject("{} has characters that HTTP cannot carry; set it again, in plain ASCII", name);
  return value;
}

http::Tls find_tls() {
  const std::string insecure = config::lower_case(environment("MLFLOW_TRACKING_INSECURE_TLS"));
  http::Tls tls{.client_certificate = environment("MLFLOW_TRACKING_CLIENT_CERT_PATH")};
  // The last two are those of Requests, through which MLflow's own client talks.
  for (const char* name :
       {"MLFLOW_TRACKING_SERVER_CERT_PATH", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (tls.authorities.empty()) tls.authorities = environment(name);
  }
  tls.verifies = insecure != "true" && insecure != "1";
  if (!tls.verifies && !environment("MLFLOW_TRACKING_SERVER_CERT_PATH").empty()) {
    reject(
        "MLFLOW_TRACKING_INSECURE_TLS and MLFLOW_TRACKING_SERVER_CERT_PATH exclude each other; "
        "unset one");
  }
  return tls;
}

}  // namespace

MlflowUri parse_mlflow_uri(std::string_view text, std::string_view source) {
  text = config::trim(text);
  const std::string scheme = config::lower_case(text.substr(0, text.find("://")));
  if ((scheme != "http" && scheme != "https") || scheme.size() == text.size()) {
    reject(
        "{} is not an http:// or https:// address; for a folder or a database, start `mlflow "
        "server --backend-store-uri STORE` and name that server",
        source);
  }
  std::string_view rest = text.substr(scheme.size() + 3);
  const size_t at = rest.rfind('@');
  const std::string_view credentials = rest.substr(0, at == rest.npos ? 0 : at + 1);
  rest.remove_prefix(credentials.size());
  while (rest.ends_with('/')) rest.remove_suffix(1);
  MlflowUri uri{.url = fmt::format("{}://{}", scheme, rest)};
  // Otherwise a part of the password could be taken for the host, or a query's token be stored.
  if (credentials.find_first_of("/?# \n") != rest.npos || rest.find_first_of("?# ") != rest.npos ||
      rest.starts_with('/') || http::origin_of(uri.url).empty()) {
    reject(
        "{} is not a server's address; write HOST[:PORT][/PATH] after the scheme, with no query, "
        "and percent-encode any /, ?, # or space in a password",
        source);
  }
  if (credentials.empty() || credentials == kHiddenCredentials) return uri;
  const size_t colon = std::min(credentials.find(':'), at);
  uri.user = http::unescape(credentials.substr(0, colon));
  if (colon < at) uri.password = http::unescape(credentials.substr(colon + 1, at - colon - 1));
  return uri;
}

std::optional<MlflowSettings> MlflowSettings::find(
    const std::optional<std::string>& configured_uri) {
  const std::string uri = configured_uri.value_or(environment("MLFLOW_TRACKING_URI"));
  if (uri.empty()) return std::nullopt;
  MlflowSettings settings{
      .server = parse_mlflow_uri(uri, configured_uri ? "run.mlflow_uri" : "MLFLOW_TRACKING_URI"),
      .token = header_variable("MLFLOW_TRACKING_TOKEN"),
      .workspace = header_variable("MLFLOW_WORKSPACE"),
      .experiment_name = environment("MLFLOW_EXPERIMENT_NAME"),
      .experiment_id = environment("MLFLOW_EXPERIMENT_ID"),
      .tls = find_tls()};
  const std::string user = environment("MLFLOW_TRACKING_USERNAME");
  const std::string password = environment("MLFLOW_TRACKING_PASSWORD");
  if (MlflowUri& server = settings.server;
      server.user.empty() && server.password.empty() && !user.empty() && !password.empty()) {
    server.user = user;
    server.password = password;
  }
  return settings;
}

}  // namespace trainer::telemetry
