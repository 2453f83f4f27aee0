#pragma once

#include "framework/engine/job.h"
#include "framework/weights/hub.h"

namespace trainer::engine {

/// Makes model.pretrained an absolute path, unless it is a hub id. A name that could be either is
/// what it was for the checkpoint being resumed, and otherwise a path if rank 0 finds it there.
void settle_pretrained(Job& job);

/// A Transformers model in a folder or on the hub. Rank 0 alone fetches and reads its texts, and
/// every call but `folder` and `open_weights` is collective.
class Pretrained {
 public:
  /// `name` is settled.
  Pretrained(const Process& process, const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }
  std::string read_config() const;
  std::optional<std::string> read(const std::string& name);
  void fetch_weights();
  /// Under the recipe's names.
  std::unique_ptr<weights::Source> open_weights(const Recipe& recipe) const;

 private:
  std::string find(const std::string& name);
  /// As World::ask_root, for work that a stop request cuts short.
  std::string ask_root(const std::function<std::string()>& work) const;

  const parallel::World& world_;
  Console& console_;
  std::unique_ptr<weights::HubModel> hub_;  // on rank 0
  std::filesystem::path folder_;
};

}  // namespace trainer::engine
