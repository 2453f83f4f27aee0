#include "framework/hub/hub.h"

#include <chrono>
#include <fstream>
#include <thread>

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/hub/checksum.h"
#include "framework/io/output_file.h"
#include "framework/weights/model_files.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 10;
constexpr long kWhole = 200;
constexpr long kRest = 206;
constexpr long kNotFound = 404;
constexpr long kNothingLeft = 416;

/// More bytes came than the hub said the file has. They might never end.
struct TooLong {};

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

std::string without_slashes(std::string text, std::string_view instead) {
  for (size_t at = 0; (at = text.find('/', at)) != std::string::npos;) text.replace(at, 1, instead);
  return text;
}

const fs::path& with_folder(const fs::path& file) {
  fs::create_directories(file.parent_path());
  return file;
}

}  // namespace

HubRepository::HubRepository(HubId id, HubObserver observer, Kind kind)
    : kind_(kind),
      id_(std::move(id.repository)),
      revision_(std::move(id.revision)),
      observer_(std::move(observer)),
      settings_(HubSettings::from_environment()),
      origin_(http::origin_of(settings_.endpoint)),
      repository_(settings_.cache / fmt::format("{}s--{}", noun(), without_slashes(id_, "--"))),
      commit_(revision_) {
  if (!settings_.offline_variable.empty()) {
    find_cached(settings_.offline_variable + " is set");
    return;
  }
  try {
    find_newest();
    return;
  } catch (const http::NetworkError& error) {
    find_cached(fmt::format("{} is out of reach ({})", origin_, error.what()));
  } catch (const InputError& error) {
    // As on a node without the token, or with a cache that it may only read.
    if (cached_commit().empty()) throw;
    find_cached(error.what());
  }
  observer_.note(fmt::format("{}, so the cached {} is used", why_offline_, id_));
}

std::string HubRepository::first_file() const {
  if (kind_ == Kind::Dataset) return "";
  return std::string(kind_ == Kind::Model ? weights::kConfigFile : "tokenizer.json");
}

void HubRepository::fetch_first_file() {
  const std::string name = first_file();
  const std::optional<Listing> listing = look_up(name);
  retries_ = true;
  if (!listing) reject("{} has no {} for it at {}; check the name", origin_, name, revision_);
  commit_ = listing->commit;
  if (!snapshot().has(name)) store(name, *listing);
}

void HubRepository::find_newest() {
  retries_ = cached_commit().empty();  // The cache serves at once.
  kind_ == Kind::Dataset ? fetch_file_list() : fetch_first_file();
  if (cached_commit() == commit_) return;
  const auto held = lock("refs");
  replace_file(with_folder(repository_ / "refs" / revision_), commit_);
}

std::string HubRepository::cached_commit() const {
  const std::string commit =
      is_hash(revision_) ? revision_ : first_word(repository_ / "refs" / revision_);
  if (!is_hash(commit)) return "";
  const HubSnapshot cached{repository_, commit};
  const bool is_there =
      kind_ == Kind::Dataset ? cached.listed_files().has_value() : cached.has(first_file());
  return is_there ? commit : "";
}

void HubRepository::find_cached(const std::string& why) {
  why_offline_ = why;
  commit_ = cached_commit();
  if (commit_.empty()) {
    reject("{} does not hold it, and {}; check the name, or fetch it where the hub can be reached",
           settings_.cache.string(), why);
  }
}

bool HubRepository::must_ask(const std::string& name) const {
  using Absence = HubSnapshot::Absence;
  if (!settings_.offline_variable.empty()) return false;
  if (kind_ == Kind::Dataset) return true;  // Only listed files are asked for.
  return !snapshot().is_absent(name, why_offline_.empty() ? Absence::Certain : Absence::Likely);
}

bool HubRepository::says_absent(const http::Response& response, const std::string& name) const {
  using Absence = HubSnapshot::Absence;
  const std::string code = response.header("x-error-code");
  // A mirror's 404 has no code. One that follows a redirect to the file's bytes is the storage's.
  const bool is_bare = code.empty() && !response.headers.contains("x-linked-etag");
  if (response.status != kNotFound || (code != "EntryNotFound" && !is_bare)) return false;
  if (is_hash(commit_)) snapshot().mark_absent(name, is_bare ? Absence::Likely : Absence::Certain);
  return true;
}

void HubRepository::asking_for(const std::string& name, const std::function<void()>& work) const {
  constexpr auto kStayOffline = "or set HF_HUB_OFFLINE=1 if the cache has all that the job reads";
  try {
    work();
  } catch (const http::NetworkError& error) {
    throw std::runtime_error(
        fmt::format("cannot ask {} for {} of {}: {}; run the command again, {}", origin_, name, id_,
                    error.what(), kStayOffline));
  } catch (const InputError& error) {
    reject("cannot tell whether {} has {}: {}, {}", id_, name, error.what(), kStayOffline);
  }
}

bool HubRepository::fetch(const std::string& name) {
  if (snapshot().has(name)) return true;
  if (!must_ask(name)) return false;
  std::optional<Listing> listing;
  asking_for(name, [&] { listing = look_up(name); });
  if (listing) store(name, *listing);
  return listing.has_value();
}

void HubRepository::fetch_folder(const std::string& name) {
  if ((!why_offline_.empty() && snapshot().has(name)) || !must_ask(name)) return;
  constexpr size_t kMaxListingBytes = 1 << 20;
  std::string body;
  const auto receive = [&](long /*status*/, std::string_view bytes) {
    body += bytes;
    if (body.size() > kMaxListingBytes) throw http::NetworkError("its list of files does not end");
  };
  nlohmann::json listing;
  asking_for(name, [&] {
    const http::Response response = ask({.url = api_url("tree") + "/" + http::escape_path(name),
                                         .patience_seconds = settings_.lookup_seconds,
                                         .receive = receive});
    if (says_absent(response, name)) return;
    if (response.status / 100 == 4 && !response.is_transient()) {
      // Some mirrors serve files, but not the API.
      observer_.note(
          fmt::format("warning: {} does not list {} of {} (HTTP status {}), so only what is cached "
                      "of it is used",
                      origin_, name, id_, response.status));
      return;
    }
    if (response.status != kWhole) fail_on(response, name);
    listing = nlohmann::json::parse(body, nullptr, false);
    if (!listing.is_array()) throw http::NetworkError("its answer is no list of files");
  });
  for (const nlohmann::json& entry : listing) {
    if (!entry.contains("path") || !entry["path"].is_string() ||
        entry.value("type", nlohmann::json()) != "file")
      continue;
    fetch(name + "/" + fs::path(entry["path"].get<std::string>()).filename().string());
  }
}

void HubRepository::fetch_weights() {
  const auto reject_uncached = [&](std::string_view what) {
    if (settings_.offline_variable.empty()) return;
    reject("{} lacks {}, and {}; run with mode=prepare where the hub can be reached",
           folder().string(), what, why_offline_);
  };
  if (!snapshot().has(std::string(weights::kIndexFile)) && fetch(std::string(weights::kSingleFile)))
    return;
  if (snapshot().has(std::string(weights::kSingleFile))) return;
  if (!fetch(std::string(weights::kIndexFile))) {
    reject_uncached("the weights");
    reject("{} has neither {} nor {}. Pickled weights can run code and are never read; {}", id_,
           weights::kSingleFile, weights::kIndexFile, weights::kConvertPickles);
  }
  for (const auto& [tensor, file] : weights::read_weight_map(folder() / weights::kIndexFile)) {
    if (fetch(file)) continue;
    reject_uncached(file);
    reject("{} has no {}, though its {} lists it; choose another model", id_, file,
           weights::kIndexFile);
  }
}

std::string HubRepository::api_url(std::string_view endpoint) const {
  return fmt::format("{}/api/{}s/{}/{}/{}", settings_.endpoint, noun(), id_, endpoint,
                     without_slashes(commit_, "%2F"));
}

std::string HubRepository::url_of(const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, url_path(),
                     without_slashes(commit_, "%2F"), http::escape_path(name));
}

http::Response HubRepository::ask(http::Request request) const {
  request.token = settings_.token;
  request.tick = observer_.tick;
  std::map<std::string, std::string> told;  // the hub describes a file as it redirects
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    if (http::origin_of(request.url) != origin_) request.token.clear();
    http::Response response =
        retries_ ? http::send_with_retries(request, observer_.note) : http::send(request);
    for (const auto& [key, value] : told) response.headers[key] = value;
    const bool is_described =
        response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
    if (response.redirect.empty() || (!request.receive && is_described)) return response;
    for (const auto& [key, value] : response.headers) {
      if (key.starts_with("x-linked-") || key == "x-repo-commit") told[key] = value;
    }
    request.url = response.redirect;
  }
  throw http::NetworkError("it redirects without end");
}

void HubRepository::fail_on(const http::Response& response, const std::string& name) const {
  if (response.status / 100 != 4 || response.is_transient())
    throw http::NetworkError(fmt::format("HTTP status {}", response.status));
  const char* unsent = settings_.withholds_token
                           ? ", which is not sent while HF_HUB_DISABLE_IMPLICIT_TOKEN is set"
                           : "";
  if (response.header("x-error-code") == "GatedRepo") {
    reject("{} is gated; accept its terms at {}/{}, and set HF_TOKEN to that account's token{}",
           id_, origin_, url_path(), unsent);
  }
  reject(
      "{} does not give {} of {} (HTTP status {}); check the name and, for a private {}, "
      "HF_TOKEN{}",
      origin_, name, id_, response.status, noun(), unsent);
}

std::optional<HubRepository::Listing> HubRepository::look_up(const std::string& name) const {
  const http::Response response =
      ask({.url = url_of(name), .patience_seconds = settings_.lookup_seconds});
  if (says_absent(response, name) || (name == first_file() && response.status == kNotFound))
    return std::nullopt;
  if (response.status != kWhole && response.redirect.empty()) fail_on(response, name);

  const auto linked_or = [&](const std::string& linked, const std::string& plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  Listing listing{response.header("x-repo-commit"), linked_or("x-linked-etag", "etag"),
                  std::atoll(linked_or("x-linked-size", "content-length").c_str())};
  if (listing.hash.starts_with("W/")) listing.hash.erase(0, 2);
  std::erase(listing.hash, '"');
  if (!is_hash(listing.commit) || !is_hash(listing.hash))
    throw http::NetworkError("its answer lacks a hub's commit and checksum; look at HF_ENDPOINT");
  return listing;
}

std::unique_ptr<OutputFile> HubRepository::lock(const std::string& name) const {
  std::unique_ptr<OutputFile> file;
  try {
    file = std::make_unique<OutputFile>(
        with_folder(settings_.cache / ".locks" / repository_.filename() / (name + ".lock")));
  } catch (const std::system_error& error) {
    reject("cannot write in {}: {}; set HF_HOME to another folder", settings_.cache.string(),
           error.code().message());
  }
  for (bool told = false; !file->try_lock(); told = true) {
    if (!told) observer_.note(fmt::format("waiting for another process that is fetching {}", id_));
    observer_.tick();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return file;
}

void HubRepository::store(const std::string& name, const Listing& listing) const {
  const auto held = lock(listing.hash);
  if (snapshot().has(name)) return;  // Another process has fetched it meanwhile.
  const fs::path blob = repository_ / "blobs" / listing.hash;
  const bool is_new = !fs::exists(blob);
  const fs::path partial = blob.string() + ".incomplete";
  while (!fs::exists(blob)) {
    const bool resumed = fs::exists(partial);
    download(name, listing, with_folder(partial));
    if (has_hash(partial, listing.hash, observer_.tick)) {
      rename_durably(partial, blob);
      break;
    }
    fs::remove(partial);
    if (resumed) continue;  // the fault may lie in what an earlier job left
    throw std::runtime_error(fmt::format(
        "{} of {} does not match its checksum, and was discarded; run the command again", name,
        id_));
  }
  snapshot().add(name, blob, is_new);
}

void HubRepository::download(const std::string& name, const Listing& listing,
                             const fs::path& partial) const {
  OutputFile file(partial);
  auto size = static_cast<int64_t>(fs::file_size(partial));
  // A broken connection is made again for as long as each one gets further.
  for (int64_t furthest = size;; furthest = size) {
    bool started = false;
    const auto receive = [&](long status, std::string_view bytes) {
      if (!std::exchange(started, true) && status != kRest) file.truncate(size = 0);
      if (listing.bytes > 0 && size + std::ssize(bytes) > listing.bytes) throw TooLong{};
      file.append(bytes);
      size += std::ssize(bytes);
      observer_.progress(name, size, listing.bytes);
    };
    try {
      const http::Response response = ask({.url = url_of(name),
                                           .patience_seconds = settings_.download_seconds,
                                           .first_byte = size,
                                           .receive = receive});
      if (response.status / 100 != 2 && response.status != kNothingLeft) fail_on(response, name);
      return file.sync();
    } catch (const TooLong&) {
      return file.truncate(0);  // which the checksum then refuses
    } catch (const http::NetworkError& error) {
      if (size > furthest) continue;
      throw std::runtime_error(
          fmt::format("the download of {} of {} broke off: {}; the same command continues it", name,
                      id_, error.what()));
    }
  }
}

}  // namespace trainer::hub
