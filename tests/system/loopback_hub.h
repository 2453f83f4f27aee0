#pragma once

#include <climits>
#include <mutex>
#include <set>
#include <thread>

#include "tests/system/harness.h"

namespace trainer::testing {

/// An HTTP server on a free port of 127.0.0.1, which answers one request at a time.
class LoopbackServer {
 public:
  /// `answer` turns a request into all the bytes of its response.
  explicit LoopbackServer(std::function<std::string(const std::string&)> answer);
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer();

  std::string url() const { return fmt::format("http://127.0.0.1:{}", port_); }
  /// How many requests so far had each of `parts`.
  int count(std::initializer_list<std::string> parts) const;

 private:
  void serve(int client);

  std::function<std::string(const std::string&)> answer_;
  int socket_, port_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

/// Serves a folder as the model "owner/tiny", once called "tiny", at any revision but "gone". As on
/// the real hub, safetensors come from a second server, and small files by way of a redirect. The
/// folder is also the dataset "owner/tiny", which is listed two files to a page.
class LoopbackHub {
 public:
  struct Faults {
    size_t cut_after = std::string::npos;  ///< Bytes of each answer with weights.
    size_t fail_from = std::string::npos;  ///< No byte of the weights from here on is sent.
    bool ignores_ranges = false;
    bool corrupts = false;
    size_t extra_bytes = 0;
    std::string refusal;     ///< A status and headers with which to answer everything,
    std::string refused;     ///< or only the requests that have this text,
    int refusals = INT_MAX;  ///< and only this many.
  };

  static constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

  /// Points the workspace at this hub, with a cache of its own in `hf`.
  LoopbackHub(Workspace& space, const std::filesystem::path& folder);

  void set(const Faults& faults);
  const LoopbackServer& front() const { return front_; }
  const LoopbackServer& storage() const { return storage_; }

 private:
  struct File {
    std::string bytes, hash;
  };

  bool refuses(const std::string& request);
  std::string list_templates() const;
  std::string describe_dataset(const std::string& request) const;
  std::string answer_front(const std::string& request);
  std::string answer_storage(const std::string& request);

  std::mutex mutex_;
  Faults faults_;
  std::map<std::string, File> files_;
  std::set<std::string> paths_;
  LoopbackServer storage_, front_;
};

}  // namespace trainer::testing
