#pragma once

#include <functional>

#include "framework/config/library.h"
#include "framework/config/override.h"
#include "framework/config/resolve.h"
#include "framework/config/schema.h"

namespace trainer::config {

/// One value that a file or an argument gave, or took away.
struct Assignment {
  std::string key;
  Node value;
  bool deleted = false;
};

struct Composition {
  Node config = Node::map();  ///< Unresolved.
  std::vector<Assignment> history;
  std::vector<KeyInfo> declared;
  Context context;
  std::vector<std::string> skipped;  ///< The keys and groups of the overrides that failed.

  Node resolved() const { return resolve(config, context); }
  /// Resolved, and without the user's own variables: `vars`, and any key outside the declared
  /// sections that an interpolation names.
  Node settings(Problems& problems) const;
  /// The declared keys for which `settings` lack what the user meant: an override or interpolation
  /// failed, or the key was misspelled.
  std::vector<std::string> doubtful_keys(const Node& settings) const;
};

/// Makes configs from a command line's overrides, of which `conf=` names the primary config.
class Composer {
 public:
  /// The keys that the program declares, which may depend on the config.
  using Declarations = std::function<std::vector<KeyInfo>(const Node& config)>;

  struct Options {
    std::vector<std::filesystem::path> config_dirs;
    std::filesystem::path shipped_dir;
    std::time_t now = 0;
    Declarations declarations;
    std::filesystem::path own_dir;  ///< An outside program's configs, before the shipped ones.
  };

  explicit Composer(Options options);

  /// An override that fails is noted in `problems` and skipped. Any other fault is thrown.
  Composition compose(const std::vector<Override>& overrides, Problems& problems);
  /// Where these overrides' groups are looked up.
  SearchPath search_path(const std::vector<Override>& overrides) const;

 private:
  std::optional<std::filesystem::path> find_primary(const std::vector<Override>& overrides) const;
  SearchPath search_path_from(const std::optional<std::filesystem::path>& primary) const;

  Options options_;
  FileCache cache_;
};

}  // namespace trainer::config
