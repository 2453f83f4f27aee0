// What HubRepository asks of the hub's API for a dataset: its commit, and the list of its files.

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/hub/checksum.h"
#include "framework/hub/hub.h"

namespace trainer::hub {
namespace {

using Json = nlohmann::json;

/// The URL that a Link header gives as rel="next", or an empty one.
std::string next_page_in(const std::string& link) {
  const size_t relation = link.find(R"(rel="next")");
  const size_t start = link.rfind('<', relation);
  if (relation == std::string::npos || start == std::string::npos) return "";
  return link.substr(start + 1, link.find('>', start) - start - 1);
}

/// Empty unless `object` has such a string.
std::string string_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

/// The file will be stored under this name.
bool stays_inside(const std::filesystem::path& name) {
  return !name.empty() && name.is_relative() &&
         name.native().find_first_of(std::string_view("\n\0", 2)) == std::string::npos &&
         std::ranges::count(name, "..") == 0;
}

}  // namespace

HubRepository::Page HubRepository::ask_api(const std::string& url, const std::string& what) const {
  constexpr size_t kMaxPageBytes = 64 << 20;
  Page page;
  const auto receive = [&](long /*status*/, std::string_view bytes) {
    page.body += bytes;
    if (page.body.size() > kMaxPageBytes) throw http::NetworkError("its answer does not end");
  };
  const http::Response response =
      ask({.url = url, .patience_seconds = settings_.lookup_seconds, .receive = receive});
  if (response.status / 100 != 2) fail_on(response, what);
  page.next = next_page_in(response.header("link"));
  return page;
}

void HubRepository::fetch_file_list() {
  const Page page = ask_api(api_url("revision") + "?expand=sha", "the revision " + revision_);
  const std::string commit = string_in(Json::parse(page.body, nullptr, false), "sha");
  if (!is_hash(commit))
    throw http::NetworkError("its answer lacks a hub's commit; look at HF_ENDPOINT");
  commit_ = commit;
  retries_ = true;
  if (snapshot().listed_files()) return;
  const std::vector<std::string> names = ask_for_files();
  const auto held = lock("refs");
  snapshot().keep_list(names);
}

std::vector<std::string> HubRepository::ask_for_files() const {
  std::vector<std::string> files;
  std::set<std::string> asked;
  for (std::string url = api_url("tree") + "?recursive=true"; !url.empty();) {
    if (!asked.insert(url).second) throw http::NetworkError("its list of files does not end");
    const Page page = ask_api(url, "the list of files");
    const Json entries = Json::parse(page.body, nullptr, false);
    if (!entries.is_array()) throw http::NetworkError("its answer is no list of files");
    for (const Json& entry : entries) {
      if (string_in(entry, "type") != "file") continue;
      files.push_back(string_in(entry, "path"));
      if (!stays_inside(files.back()))
        throw http::NetworkError("it lists a file outside the dataset");
    }
    url = page.next;
  }
  return files;
}

}  // namespace trainer::hub
