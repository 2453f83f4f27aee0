#pragma once

// Models and datasets of the Hugging Face hub, in the cache that its own clients use.

#include <optional>

#include "framework/http/http.h"
#include "framework/hub/id.h"
#include "framework/hub/settings.h"
#include "framework/hub/snapshot.h"
#include "framework/io/output_file.h"

namespace trainer::hub {

inline bool is_hub_id(std::string_view text) { return HubId::parse(text).has_value(); }

struct HubObserver {
  std::function<void(const std::string& line)> note;
  /// `total` is 0 if the hub does not tell it.
  std::function<void(const std::string& file, int64_t bytes, int64_t total)> progress;
  /// Called at least once a second. It ends a download by throwing; what came is kept.
  std::function<void()> tick;
};

/// One commit of a repository: the newest of its revision or, without the hub, the cached one.
class HubRepository {
 public:
  /// A tokenizer lies in a model's repository, which then needs no config.json.
  enum class Kind : uint8_t { Model, Tokenizer, Dataset };

  /// Fetches config.json, tokenizer.json or the list of files, by its kind. If there is no such
  /// repository to be had, an InputError says why.
  HubRepository(HubId id, HubObserver observer, Kind kind = Kind::Model);

  /// Where the fetched files are, under their own names.
  std::filesystem::path folder() const { return snapshot().folder(); }
  const std::string& commit() const { return commit_; }
  /// The names of all files of a dataset.
  std::vector<std::string> files() const { return snapshot().listed_files().value(); }
  /// False if the repository has no such file or, when told to stay offline, the cache has not.
  /// Throws if that cannot be found out.
  bool fetch(const std::string& name);
  /// The same for every file in a folder of the model.
  void fetch_folder(const std::string& name);
  /// Its safetensors: one file, or an index and those that it lists.
  void fetch_weights();

 private:
  struct Listing {
    std::string commit, hash;
    int64_t bytes;
  };

  struct Page {
    std::string body, next;  // the URL of the next page, if there is one
  };

  std::string_view noun() const { return kind_ == Kind::Dataset ? "dataset" : "model"; }
  /// The repository's part of a URL.
  std::string url_path() const { return kind_ == Kind::Dataset ? "datasets/" + id_ : id_; }
  /// The file without which a revision is none of a model, or of a tokenizer.
  std::string first_file() const;
  void fetch_first_file();
  std::string api_url(std::string_view endpoint) const;
  Page ask_api(const std::string& url, const std::string& what) const;
  std::vector<std::string> ask_for_files() const;
  void fetch_file_list();

  HubSnapshot snapshot() const { return {repository_, commit_}; }
  void find_newest();
  /// Whether a file that is not in the cache has to be asked for.
  bool must_ask(const std::string& name) const;
  /// Whether the answer says that there is no such file, which the cache then notes.
  bool says_absent(const http::Response& response, const std::string& name) const;
  /// Runs a look-up, and adds the file and the remedy to its failure.
  void asking_for(const std::string& name, const std::function<void()>& work) const;
  /// Empty if the cache has none.
  std::string cached_commit() const;
  void find_cached(const std::string& why);
  std::optional<Listing> look_up(const std::string& name) const;
  void store(const std::string& name, const Listing& listing) const;
  void download(const std::string& name, const Listing& listing,
                const std::filesystem::path& partial) const;
  std::unique_ptr<OutputFile> lock(const std::string& name) const;
  std::string url_of(const std::string& name) const;
  /// Sends `request`, and follows redirects. A HEAD stops at one that describes the file.
  http::Response ask(http::Request request) const;
  [[noreturn]] void fail_on(const http::Response& response, const std::string& name) const;

  Kind kind_;
  std::string id_, revision_;
  HubObserver observer_;
  HubSettings settings_;
  std::string origin_;
  std::filesystem::path repository_;
  std::string commit_;       // until it is known, the revision
  std::string why_offline_;  // empty if the hub gave the commit
  bool retries_ = true;
};

}  // namespace trainer::hub
