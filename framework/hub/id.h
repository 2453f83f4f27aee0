#pragma once

#include <optional>
#include <string>

namespace trainer::hub {

/// A repository of the hub, as in [OWNER/]NAME[@REVISION]. Each part is safe within a file's path.
struct HubId {
  static constexpr const char* kMain = "main";

  std::string repository;
  std::string revision;  ///< A branch, a tag or a commit.

  /// Nothing if the text has another form.
  static std::optional<HubId> parse(std::string_view text);
};

}  // namespace trainer::hub
