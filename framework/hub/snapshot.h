#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace trainer::hub {

/// The files of one commit in Hugging Face's cache, and what is known of those that it lacks.
struct HubSnapshot {
  std::filesystem::path repository;
  std::string commit;

  std::filesystem::path folder() const { return repository / "snapshots" / commit; }
  bool has(const std::string& name) const { return exists(folder() / name); }
  /// Links the file to its blob or, where there are no symlinks, moves or copies the blob there.
  /// Other snapshots may link to a blob that is not new.
  void add(const std::string& name, const std::filesystem::path& blob, bool blob_is_new) const;

  /// The names of all the commit's files, if this program or huggingface_hub has kept them.
  std::optional<std::vector<std::string>> listed_files() const;
  void keep_list(const std::vector<std::string>& names) const;

  /// The hub says for certain that there is no such file. A mirror's bare 404 may be a fault.
  enum class Absence : uint8_t { Certain, Likely };
  /// A cache that cannot be written is no fault.
  void mark_absent(const std::string& name, Absence absence) const;
  /// Whether a mark, or the commit's file list that huggingface_hub keeps, says so this surely.
  bool is_absent(const std::string& name, Absence absence) const;
};

}  // namespace trainer::hub
