#include "framework/http/http.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <memory>
#include <thread>

#include <curl/curl.h>
#include <fmt/core.h>

#include "framework/config/scalar.h"

namespace trainer::http {
namespace {

template <auto Free>
struct Freeing {
  void operator()(auto* handle) const { Free(handle); }
};
using CurlText = std::unique_ptr<char, Freeing<curl_free>>;

class Exchange {
 public:
  explicit Exchange(const Request& request) : request_(request) {
    if (!curl_) throw std::runtime_error("libcurl does not start");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "trainer");
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_CONNECTTIMEOUT, request.patience_seconds);
    set(CURLOPT_LOW_SPEED_TIME, request.patience_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_ERRORBUFFER, message_.data());
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    if (!request.body.empty()) set(CURLOPT_POSTFIELDS, request.body.c_str());
    for (const std::string& header : request.headers) add_header(header);
    set(CURLOPT_HTTPHEADER, headers_.get());
    set_credentials();
    set_tls(request.tls);
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      set(data, this);
  }

  Response perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK)
      throw NetworkError(message_[0] ? message_.data() : curl_easy_strerror(code));
    response_.status = get<long>(CURLINFO_RESPONSE_CODE);
    if (const char* next = get<char*>(CURLINFO_REDIRECT_URL)) response_.redirect = next;
    return response_;
  }

 private:
  static void check(CURLcode code) {
    if (code != CURLE_OK)
      throw std::runtime_error(fmt::format("libcurl: {}", curl_easy_strerror(code)));
  }

  void set(CURLoption option, auto value) { check(curl_easy_setopt(curl_.get(), option, value)); }

  void add_header(const std::string& header) {
    curl_slist* list = curl_slist_append(headers_.get(), header.c_str());
    if (!list) throw std::bad_alloc();
    if (!headers_) headers_.reset(list);
  }

  void set_credentials() {
    if (!request_.user.empty() || !request_.password.empty()) {
      set(CURLOPT_USERNAME, request_.user.c_str());
      set(CURLOPT_PASSWORD, request_.password.c_str());
    } else if (!request_.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_.token.c_str());
    }
  }

  void set_tls(const Tls& tls) {
    if (std::error_code absent; !tls.authorities.empty()) {
      set(std::filesystem::is_directory(tls.authorities, absent) ? CURLOPT_CAPATH : CURLOPT_CAINFO,
          tls.authorities.c_str());
    } else if (const char* bundle = std::getenv("SSL_CERT_FILE"); bundle && *bundle) {
      set(CURLOPT_CAINFO, bundle);
    }
    if (!tls.client_certificate.empty()) set(CURLOPT_SSLCERT, tls.client_certificate.c_str());
    if (tls.verifies) return;
    set(CURLOPT_SSL_VERIFYPEER, 0L);
    set(CURLOPT_SSL_VERIFYHOST, 0L);
  }

  template <class T>
  T get(CURLINFO info) const {
    T value{};
    check(curl_easy_getinfo(curl_.get(), info, &value));
    return value;
  }

  /// An exception must not pass through libcurl.
  static bool succeeds(void* exchange, const std::function<void(Exchange&)>& work) {
    auto& self = *static_cast<Exchange*>(exchange);
    try {
      if (!self.failure_) work(self);
    } catch (...) {
      self.failure_ = std::current_exception();
    }
    return !self.failure_;
  }

  static size_t on_header(char* bytes, size_t /*one*/, size_t count, void* exchange) {
    const auto keep = [&](Exchange& self) {
      const std::string_view line(bytes, count);
      const size_t colon = line.find(':');
      if (colon == std::string_view::npos) return;
      self.response_.headers[config::lower_case(line.substr(0, colon))] =
          config::trim(line.substr(colon + 1, line.find_first_of("\r\n") - colon - 1));
    };
    return succeeds(exchange, keep) ? count : 0;
  }

  static size_t on_body(char* bytes, size_t /*one*/, size_t count, void* exchange) {
    const auto pass_on = [&](Exchange& self) {
      const long status = self.get<long>(CURLINFO_RESPONSE_CODE);
      if (status / 100 == 2 || self.request_.receives_errors)
        self.request_.receive(status, {bytes, count});
    };
    return succeeds(exchange, pass_on) ? count : 0;
  }

  static int on_tick(void* exchange, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return succeeds(exchange, [](Exchange& self) { self.request_.tick(); }) ? 0 : 1;
  }

  const Request& request_;
  Response response_;
  std::exception_ptr failure_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<curl_slist, Freeing<curl_slist_free_all>> headers_;
  std::unique_ptr<CURL, Freeing<curl_easy_cleanup>> curl_{curl_easy_init()};
};

std::optional<int64_t> number_at(std::string_view text) {
  int64_t number = 0;
  const bool parsed =
      std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return parsed && number >= 0 ? std::optional(number) : std::nullopt;
}

/// The hub says when a rate limit ends as `RateLimit: "resolvers";r=0;t=55`.
std::optional<int64_t> seconds_asked_for(const Response& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view kSpent = ";r=0;t=";
  if (const size_t at = limit.find(kSpent); at != std::string::npos)
    return number_at(limit.substr(at + kSpent.size()));
  return number_at(response.header("retry-after"));
}

}  // namespace

bool Response::is_transient() const { return status == 408 || status == 429 || status / 100 == 5; }

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Response send(const Request& request) {
  if (origin_of(request.url).empty()) throw NetworkError("the address is not HTTP or HTTPS");
  return Exchange(request).perform();
}

Response send_with_retries(const Request& request,
                           const std::function<void(const std::string&)>& note) {
  constexpr int64_t kMaxSeconds = 600;  // twice the window of the hub's rate limits
  for (const int64_t backoff : {1, 2, 4, 8, 8}) {
    Response response = send(request);
    if (!response.is_transient()) return response;
    const int64_t seconds = std::min(seconds_asked_for(response).value_or(backoff), kMaxSeconds);
    note(fmt::format("{} answers with HTTP status {}; trying again in {} s", origin_of(request.url),
                     response.status, seconds));
    for (int64_t tenths = 0; tenths < 10 * seconds; ++tenths) {
      request.tick();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
  return send(request);
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, Freeing<curl_url_cleanup>> parsed(curl_url());
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which) -> std::string {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return {};
    return CurlText(text).get();
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return {};
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char byte : path) {
    const bool plain = std::isalnum(byte) || std::string_view("/-._~").find(byte) != path.npos;
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string unescape(std::string_view text) {
  if (text.empty()) return {};  // libcurl would look for the text's end itself
  int size = 0;
  const CurlText plain(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size));
  if (!plain) throw std::bad_alloc();
  return {plain.get(), static_cast<size_t>(size)};
}

}  // namespace trainer::http
