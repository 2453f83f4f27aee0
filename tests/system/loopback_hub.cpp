#include "tests/system/loopback_hub.h"

#include <algorithm>
#include <array>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

namespace trainer::testing {
namespace {

/// The last part of the request's path.
std::string file_of(const std::string& request) {
  const std::string line = request.substr(0, request.find(" HTTP/"));
  return line.substr(line.rfind('/') + 1);
}

std::string head(const std::string& status_and_headers, size_t length = 0) {
  return fmt::format("HTTP/1.1 {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                     status_and_headers, length);
}

bool is_complete(const std::string& request) {
  const std::string field = "\r\nContent-Length: ";
  const size_t end = request.find("\r\n\r\n");
  if (end == std::string::npos) return false;
  const size_t at = request.find(field);
  return request.size() >= end + 4 + (at < end ? std::stoul(request.substr(at + field.size())) : 0);
}

std::string hash_of(const std::string& bytes, bool large) {
  const TempDir scratch;
  scratch.write("file", large ? bytes : fmt::format("blob {}{}{}", bytes.size(), '\0', bytes));
  const std::string line =
      Child({large ? "sha256sum" : "sha1sum", "file"}, scratch.path()).wait().out;
  return line.substr(0, line.find(' '));
}

}  // namespace

LoopbackServer::LoopbackServer(std::function<std::string(const std::string&)> answer)
    : answer_(std::move(answer)), socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  REQUIRE(bind(socket_, reinterpret_cast<sockaddr*>(&address), size) == 0);
  REQUIRE(getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  REQUIRE(listen(socket_, 8) == 0);
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    for (int client = 0; (client = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      serve(client);
      shutdown(client, SHUT_RDWR);
      close(client);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  shutdown(socket_, SHUT_RDWR);
  thread_.join();
  close(socket_);
}

void LoopbackServer::serve(int client) {
  std::string request;
  for (std::array<char, 4096> part{}; !is_complete(request);) {
    const ssize_t got = read(client, part.data(), part.size());
    if (got <= 0) return;
    request.append(part.data(), got);
  }
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const std::string response = answer_(request);
  send(client, response.data(), response.size(), MSG_NOSIGNAL);
}

int LoopbackServer::count(std::initializer_list<std::string> parts) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(requests_, [&](const std::string& request) {
    return std::ranges::all_of(
        parts, [&](const std::string& part) { return request.find(part) != std::string::npos; });
  });
}

LoopbackHub::LoopbackHub(Workspace& space, const std::filesystem::path& folder)
    : storage_([this](const std::string& request) { return answer_storage(request); }),
      front_([this](const std::string& request) { return answer_front(request); }) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_directory()) continue;
    paths_.insert(entry.path().lexically_relative(folder));
    const std::string bytes = read_file(entry);
    files_[entry.path().filename()] = {bytes,
                                       hash_of(bytes, entry.path().extension() == ".safetensors")};
  }
  space.environment = {"HF_HUB_OFFLINE=0",
                       "HF_ENDPOINT=" + front_.url(),
                       "no_proxy=127.0.0.1",
                       "HF_HOME=" + (space / "hf").string(),
                       "HF_HUB_ETAG_TIMEOUT=1500000000",
                       "HF_HUB_DOWNLOAD_TIMEOUT=600"};
}

void LoopbackHub::set(const Faults& faults) {
  const std::lock_guard lock(mutex_);
  faults_ = faults;
}

bool LoopbackHub::refuses(const std::string& request) {
  return !faults_.refusal.empty() && request.find(faults_.refused) != std::string::npos &&
         faults_.refusals-- > 0;
}

std::string LoopbackHub::list_templates() const {
  std::string list;
  for (const auto& [name, file] : files_) {
    if (name.ends_with(".jinja") && name != "chat_template.jinja")
      list += fmt::format(R"(,{{"type": "file", "path": "additional_chat_templates/{}"}})", name);
  }
  if (list.empty()) return head("404 Not Found\r\nX-Error-Code: EntryNotFound");
  return head("200 OK", list.size() + 1) + "[" + list.substr(1) + "]";
}

std::string LoopbackHub::describe_dataset(const std::string& request) const {
  const auto has = [&](const std::string& part) { return request.find(part) != std::string::npos; };
  if (has("/revision/gone")) return head("404 Not Found\r\nX-Error-Code: RevisionNotFound");
  std::string status = "200 OK";
  std::string body = fmt::format(R"({{"sha": "{}"}})", kCommit);
  const std::string tree = fmt::format("/api/datasets/owner/tiny/tree/{}?recursive=true", kCommit);
  if (has(tree)) {
    const size_t first =
        has("cursor=") ? std::stoul(request.substr(request.find("cursor=") + 7)) : 0;
    const size_t end = std::min(first + 2, paths_.size());
    body = R"([{"type": "directory", "path": "train.jsonl"})";
    for (size_t at = first; at < end; ++at)
      body += fmt::format(R"(,{{"type": "file", "path": "{}"}})", *std::next(paths_.begin(), at));
    body += "]";
    if (end < paths_.size())
      status += fmt::format("\r\nLink: <{}{}&cursor={}>; rel=\"next\"", front_.url(), tree, end);
  }
  return head(status, body.size()) + body;
}

std::string LoopbackHub::answer_front(const std::string& request) {
  const std::lock_guard lock(mutex_);
  if (refuses(request)) return head(faults_.refusal);
  if (request.starts_with("GET /api/models/owner/tiny/tree/")) return list_templates();
  if (request.starts_with("GET /api/datasets/owner/tiny/")) return describe_dataset(request);
  const std::string name = file_of(request);
  if (const size_t old_name = request.find(" /tiny/"); old_name != std::string::npos) {
    return head("307 Moved\r\nLocation: /owner" +
                request.substr(old_name + 1, request.find(" HTTP/") - old_name - 1));
  }
  if (request.find(" /owner/tiny/") == std::string::npos &&
      request.find(" /datasets/owner/tiny/") == std::string::npos)
    return head("401 Unauthorized\r\nX-Error-Code: RepoNotFound");
  if (request.find("/resolve/gone/") != std::string::npos)
    return head("404 Not Found\r\nX-Error-Code: RevisionNotFound");
  if (!files_.contains(name)) return head("404 Not Found\r\nX-Error-Code: EntryNotFound");
  const auto& [bytes, hash] = files_.at(name);
  if (name.ends_with(".safetensors")) {
    return head(fmt::format(
        "302 Found\r\nX-Repo-Commit: {}\r\nX-Linked-Etag: \"{}\"\r\nX-Linked-Size: {}\r\n"
        "Location: {}/{}",
        kCommit, hash, bytes.size(), storage_.url(), name));
  }
  if (request.find("/resolve/") != std::string::npos) {
    return head(fmt::format("307 Moved\r\nX-Repo-Commit: {}\r\nLocation: /owner/tiny/cache/{}",
                            kCommit, name));
  }
  return head(fmt::format("200 OK\r\nETag: W/\"{}\"", hash), bytes.size()) +
         (request.starts_with("GET") ? bytes : "");
}

std::string LoopbackHub::answer_storage(const std::string& request) {
  const std::lock_guard lock(mutex_);
  if (refuses(request)) return head(faults_.refusal);
  std::string bytes = files_.at(file_of(request)).bytes;
  if (faults_.corrupts) bytes.back() ^= 1;
  bytes.append(faults_.extra_bytes, 'x');
  const std::string range = "Range: bytes=";
  const size_t asked = faults_.ignores_ranges ? std::string::npos : request.find(range);
  const size_t first =
      asked == std::string::npos ? 0 : std::stoul(request.substr(asked + range.size()));
  if (first >= bytes.size()) return head("416 Range Not Satisfiable");
  return head(first > 0 ? "206 Partial Content" : "200 OK", bytes.size() - first) +
         bytes.substr(first, std::min(faults_.cut_after, faults_.fail_from - first));
}

}  // namespace trainer::testing
