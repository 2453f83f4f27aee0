#include "framework/telemetry/mlflow_client.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "framework/base/json.h"
#include "framework/base/stopwatch.h"

namespace trainer::telemetry {
namespace {

using nlohmann::json;

constexpr long kSilentSeconds = 60;
constexpr double kCallSeconds = 120;  // as in MLflow's own client
constexpr size_t kMaxAnswerBytes = 4 << 20;

std::string_view remedy_for(long status) {
  if (status == 401 || status == 403)
    return "; check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
           "MLFLOW_TRACKING_PASSWORD";
  if (status / 100 == 3) return "; name the address that it redirects to";
  return status == 404 ? "; check the address" : "";
}

MlflowError::Kind kind_of(const json& answer) {
  const json code = answer.is_object() ? answer.value("error_code", json()) : json();
  if (code == "RESOURCE_DOES_NOT_EXIST") return MlflowError::Kind::Absent;
  return code == "INVALID_PARAMETER_VALUE" ? MlflowError::Kind::Invalid : MlflowError::Kind::Other;
}

}  // namespace

json MlflowClient::get(std::string_view endpoint, std::string_view name,
                       std::string_view value) const {
  return call(endpoint, fmt::format("?{}={}", name, http::escape_path(value)), {});
}

json MlflowClient::post(std::string_view endpoint, const json& body) const {
  return call(endpoint, {}, body.dump(-1, ' ', false, json::error_handler_t::replace));
}

json MlflowClient::call(std::string_view endpoint, const std::string& query,
                        std::string body) const {
  std::string text;
  const Stopwatch watch;
  http::Request request{
      .url = fmt::format("{}/api/2.0/mlflow/{}{}", settings_.server.url, endpoint, query),
      .token = settings_.token,
      .patience_seconds = kSilentSeconds,
      .receive =
          [&](long /*status*/, std::string_view bytes) {
            text += bytes;
            if (text.size() > kMaxAnswerBytes) throw MlflowError("its answer has no end");
          },
      .tick =
          [&] {
            if (control_.is_cancelled || watch.seconds() > kCallSeconds)
              throw MlflowError("it answers too slowly");
          },
      .receives_errors = true,
      .body = std::move(body),
      .headers = {"Content-Type: application/json", "Expect:"},
      .user = settings_.server.user,
      .password = settings_.server.password,
      .tls = settings_.tls};
  if (!settings_.workspace.empty())
    request.headers.push_back("X-MLFLOW-WORKSPACE: " + settings_.workspace);
  const long status = http::send(request).status;
  ++control_.answers;
  json answer = is_nested_too_deep(text) ? json() : json::parse(text, nullptr, false);
  if (status != 200) {
    throw MlflowError(
        fmt::format("it answers {} with HTTP status {}{}", endpoint, status, remedy_for(status)),
        kind_of(answer));
  }
  if (!answer.is_object())
    throw MlflowError(fmt::format("its answer to {} is not MLflow's", endpoint));
  return answer;
}

}  // namespace trainer::telemetry
