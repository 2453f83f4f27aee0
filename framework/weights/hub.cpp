#include "framework/weights/hub.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <thread>

#include "framework/config/error.h"
#include "framework/weights/hub_checksum.h"
#include "framework/weights/model_files.h"
#include "framework/weights/output_file.h"

namespace trainer::weights {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRedirects = 10;
constexpr long kWhole = 200;
constexpr long kRest = 206;
constexpr long kNotFound = 404;
constexpr long kNothingLeft = 416;
constexpr long kTooManyRequests = 429;

bool is_name(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::all_of(part.begin(), part.end(),
                     [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

const fs::path& with_folder(const fs::path& file) {
  fs::create_directories(file.parent_path());
  return file;
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name(text.substr(0, slash)) &&
         is_name(text.substr(slash + 1));
}

HubModel::HubModel(std::string id, HubObserver observer)
    : id_(std::move(id)),
      observer_(std::move(observer)),
      settings_(HubSettings::from_environment()),
      origin_(origin_of(settings_.endpoint)),
      repository_(settings_.cache /
                  ("models--" + std::string(id_).replace(id_.find('/'), 1, "--"))) {
  if (settings_.offline) {
    find_cached("HF_HUB_OFFLINE is set");
    return;
  }
  try {
    find_newest();
  } catch (const NetworkError& error) {
    find_cached(fmt::format("{} is out of reach ({})", origin_, error.what()));
    observer_.note(fmt::format("{}, so the cached {} is used", why_offline_, id_));
  }
}

void HubModel::find_newest() {
  const std::string name(kConfigFile);
  const std::optional<Listing> listing = look_up(name);
  if (!listing) reject("{} has no {} for it; check the name", origin_, name);
  commit_ = listing->commit;
  if (!fs::exists(folder() / name)) store(name, *listing);
  const fs::path reference = repository_ / "refs/main";
  if (first_word(reference) == commit_) return;
  const auto held = lock("refs");
  replace_file(with_folder(reference), commit_);
}

void HubModel::find_cached(const std::string& why) {
  why_offline_ = why;
  commit_ = first_word(repository_ / "refs/main");
  if (!is_hash(commit_) || !fs::exists(folder() / kConfigFile)) {
    reject("{} does not hold it, and {}; check the name, or fetch it where the hub can be reached",
           settings_.cache.string(), why);
  }
}

bool HubModel::fetch(const std::string& name) {
  if (fs::exists(folder() / name)) return true;
  if (!why_offline_.empty() || fs::exists(repository_ / ".no_exist" / commit_ / name)) return false;
  std::optional<Listing> listing;
  try {
    listing = look_up(name);
  } catch (const NetworkError& error) {
    throw std::runtime_error(fmt::format("cannot ask {} for {} of {}: {}; run the command again",
                                         origin_, name, id_, error.what()));
  }
  if (listing) store(name, *listing);
  return listing.has_value();
}

void HubModel::fetch_weights() {
  const auto reject_uncached = [&](std::string_view what) {
    if (why_offline_.empty()) return;
    reject("{} lacks {}, and {}; run with train.steps=0 where the hub can be reached",
           folder().string(), what, why_offline_);
  };
  if (fetch(std::string(kSingleFile))) return;
  if (!fetch(std::string(kIndexFile))) {
    reject_uncached("the weights");
    reject("{} has neither {} nor {}. Pickled weights can run code and are never read; {}", id_,
           kSingleFile, kIndexFile, kConvertPickles);
  }
  for (const auto& [tensor, file] : read_weight_map(folder() / kIndexFile)) {
    if (fetch(file)) continue;
    reject_uncached(file);
    reject("{} has no {}, though its {} lists it; choose another model", id_, file, kIndexFile);
  }
}

HttpResponse HubModel::ask(const std::string& name, HttpRequest request,
                           const std::function<bool(const HttpResponse&)>& is_enough) const {
  request.url =
      fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, commit_, escape_path(name));
  request.token = settings_.token;
  request.tick = observer_.tick;
  std::map<std::string, std::string> told;  // the hub describes a file as it redirects
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    if (origin_of(request.url) != origin_) request.token.clear();
    HttpResponse response = send(request);
    for (const auto& [key, value] : told) response.headers[key] = value;
    if (response.redirect.empty() || is_enough(response)) return response;
    for (const auto& [key, value] : response.headers) {
      if (key.starts_with("x-linked-") || key == "x-repo-commit") told[key] = value;
    }
    request.url = response.redirect;
  }
  throw NetworkError("it redirects without end");
}

void HubModel::fail_on(const HttpResponse& response, const std::string& name) const {
  if (response.status / 100 != 4 || response.status == kTooManyRequests)
    throw NetworkError(fmt::format("HTTP status {}", response.status));
  if (response.header("x-error-code") == "GatedRepo") {
    reject("{} is gated; accept its terms at {}/{}, and set HF_TOKEN to that account's token", id_,
           origin_, id_);
  }
  reject(
      "{} does not give {} of {} (HTTP status {}); check the name and, for a private model, "
      "HF_TOKEN",
      origin_, name, id_, response.status);
}

std::optional<HubModel::Listing> HubModel::look_up(const std::string& name) const {
  const auto is_described = [](const HttpResponse& response) {
    return response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
  };
  const HttpResponse response =
      ask(name, {.patience_seconds = settings_.lookup_seconds}, is_described);
  if (response.status == kNotFound) {
    if (is_hash(commit_) && response.header("x-error-code") == "EntryNotFound") {
      const OutputFile known_absent(with_folder(repository_ / ".no_exist" / commit_ / name));
    }
    return std::nullopt;
  }
  if (response.status != kWhole && response.redirect.empty()) fail_on(response, name);

  const auto linked_or = [&](const std::string& linked, const std::string& plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  Listing listing{response.header("x-repo-commit"), linked_or("x-linked-etag", "etag"),
                  std::atoll(linked_or("x-linked-size", "content-length").c_str())};
  if (listing.hash.starts_with("W/")) listing.hash.erase(0, 2);
  std::erase(listing.hash, '"');
  if (!is_hash(listing.commit) || !is_hash(listing.hash))
    throw NetworkError("its answer lacks a hub's commit and checksum; look at HF_ENDPOINT");
  return listing;
}

std::unique_ptr<OutputFile> HubModel::lock(const std::string& name) const {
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

void HubModel::store(const std::string& name, const Listing& listing) const {
  const auto held = lock(listing.hash);
  const fs::path blob = repository_ / "blobs" / listing.hash;
  const fs::path partial = blob.string() + ".incomplete";
  while (!fs::exists(blob)) {
    const bool resumed = fs::exists(partial);
    download(name, listing, with_folder(partial));
    if (has_hash(partial, listing.hash, observer_.tick)) {
      fs::rename(partial, blob);
      break;
    }
    fs::remove(partial);
    if (resumed) continue;  // the fault may lie in what an earlier job left
    throw std::runtime_error(fmt::format(
        "{} of {} does not match its checksum, and was discarded; run the command again", name,
        id_));
  }
  const fs::path link = (folder() / name).lexically_normal();
  if (fs::exists(link)) return;
  fs::remove(link);  // it may dangle
  fs::create_symlink(blob.lexically_normal().lexically_relative(link.parent_path()),
                     with_folder(link));
}

void HubModel::download(const std::string& name, const Listing& listing,
                        const fs::path& partial) const {
  OutputFile file(partial);
  auto size = static_cast<int64_t>(fs::file_size(partial));
  // A broken connection is made again for as long as each one gets further.
  for (int64_t furthest = size;; furthest = size) {
    bool started = false;
    const auto receive = [&](long status, std::string_view bytes) {
      if (!std::exchange(started, true) && status != kRest) file.truncate(size = 0);
      file.append(bytes);
      size += std::ssize(bytes);
      observer_.progress(name, size, listing.bytes);
    };
    try {
      const HttpResponse response = ask(
          name,
          {.patience_seconds = settings_.download_seconds, .first_byte = size, .receive = receive},
          [](const HttpResponse&) { return false; });
      if (response.status / 100 != 2 && response.status != kNothingLeft) fail_on(response, name);
      return file.sync();
    } catch (const NetworkError& error) {
      if (size > furthest) continue;
      throw std::runtime_error(
          fmt::format("the download of {} of {} broke off: {}; the same command continues it", name,
                      id_, error.what()));
    }
  }
}

}  // namespace trainer::weights
