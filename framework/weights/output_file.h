#pragma once

#include <filesystem>
#include <string_view>

namespace trainer::weights {

/// An open file whose every failure is thrown with its path.
class OutputFile {
 public:
  /// Creates it if need be. Writes go to its end.
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view text);
  void truncate(int64_t bytes);
  void sync();
  /// False only if another process holds the lock. Where locks do not work, nobody can.
  bool try_lock();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_;
};

/// A reader sees the old text or the new, whenever the writer dies.
void replace_file(const std::filesystem::path& path, std::string_view text);

}  // namespace trainer::weights
