#include "framework/data/text/cache_limit.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "framework/base/format.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

struct Entry {
  std::pair<int64_t, int64_t> used;  // seconds and nanoseconds
  int64_t bytes;
  fs::path path;
};

/// data.cache_dir may be a folder in which the user keeps other things.
bool is_named_as_entry(const fs::path& name) {
  constexpr size_t kHashDigits = 32;
  const fs::path kind = name.extension();
  return name.native().find_first_not_of("0123456789abcdef") == kHashDigits &&
         name.native()[kHashDigits] == '.' &&
         (kind == ".tokens" || kind == ".characters" || kind == ".sum");
}

std::vector<Entry> entries_in(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code unreadable;
  for (const fs::path& path : fs::directory_iterator(folder, unreadable)) {
    struct stat status {};
    if (is_named_as_entry(path.filename()) && lstat(path.c_str(), &status) == 0 &&
        S_ISREG(status.st_mode))
      entries.push_back({{status.st_atim.tv_sec, status.st_atim.tv_nsec}, status.st_size, path});
  }
  return entries;
}

/// Jobs hold a shared lock on what they map. Where locks do not work, any entry may be in use.
bool remove_if_unused(const fs::path& entry) {
  // On NFS, an exclusive lock needs a file that is open for writing.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(entry.c_str(), "r+e"), std::fclose);
  std::error_code error;
  return file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0 && fs::remove(entry, error);
}

}  // namespace

void evict_entries(const fs::path& folder, int64_t limit_bytes, const Work& work) {
  std::vector<Entry> entries = entries_in(folder);
  std::ranges::sort(entries, {}, &Entry::used);
  int64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  int64_t freed = 0;
  for (const Entry& entry : entries) {
    if (total - freed > limit_bytes && remove_if_unused(entry.path)) freed += entry.bytes;
  }
  if (total <= limit_bytes) return;
  work.note(
      fmt::format("data.cache_limit is {}: removed {} of unused entries from {}, and {} remain",
                  format_bytes(limit_bytes), format_bytes(freed), folder.string(),
                  format_bytes(total - freed)));
}

}  // namespace trainer::data
