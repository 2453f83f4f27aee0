#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::http {

/// No answer came, or only part of one.
struct NetworkError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Tls {
  std::string authorities;  ///< A file or a folder; by default SSL_CERT_FILE or the system's.
  std::string client_certificate;  ///< A PEM file with its key. May be empty.
  bool verifies = true;
};

struct Request {
  std::string url;
  std::string token;  ///< May be empty.
  long patience_seconds;
  int64_t first_byte = 0;
  /// Takes the body of a successful answer, piece by piece. Without it, the request is a HEAD.
  std::function<void(long status, std::string_view bytes)> receive;
  /// Called at least once a second. It may throw.
  std::function<void()> tick;
  bool receives_errors = false;      ///< Whether `receive` also takes the body of any other answer.
  std::string body;                  ///< Makes the request a POST.
  std::vector<std::string> headers;  ///< As in "Name: value".
  std::string user, password;        ///< For basic authentication, in place of a token.
  Tls tls;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By their names in lower case.
  std::string redirect;                        ///< A whole URL, or empty.

  /// Empty if there is none.
  std::string header(const std::string& name) const;
  /// Whether the same request may succeed later.
  bool is_transient() const;
};

/// One exchange. It follows no redirect, so the caller decides where a token goes.
Response send(const Request& request);

/// As `send`, but asks again up to five times after the status 408, 429 or 5xx, as huggingface_hub
/// does. It waits as long as the answer says, or else 1, 2, 4, 8 and 8 seconds, and tells `note`.
Response send_with_retries(const Request& request,
                           const std::function<void(const std::string&)>& note);

/// The scheme, host and port, without any password. Empty unless it is an HTTP or HTTPS URL.
std::string origin_of(const std::string& url);

/// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);
/// Undoes percent-encoding.
std::string unescape(std::string_view text);

}  // namespace trainer::http
