#include "framework/data/text/cache_entry.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "framework/base/error.h"
#include "framework/io/atomic_file.h"
#include "framework/io/mapped_file.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

class Checksum {
 public:
  static constexpr int64_t kBytes = 32;

  explicit Checksum(const fs::path& entry) {
    if (!state_ || XXH3_128bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
    add(entry.filename().native());
  }

  void add(std::string_view bytes) {
    if (XXH3_128bits_update(state_.get(), bytes.data(), bytes.size()) != XXH_OK)
      throw std::logic_error("xxHash refuses its input");
  }
  std::string digits() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

/// Reads the file, as going through its mapping would leave all of it resident.
bool is_valid(const fs::path& entry, int64_t size, const Work& work) {
  constexpr int64_t kBlockBytes = 256 << 10;
  std::ifstream file(entry, std::ios::binary);
  Checksum checksum(entry);
  std::string block;
  for (int64_t left = size; left > 0; left -= kBlockBytes) {
    work.tick();
    block.resize(std::min(left, kBlockBytes));
    if (!file.read(block.data(), std::ssize(block))) return false;
    checksum.add(block);
  }
  block.resize(Checksum::kBytes);
  return file.read(block.data(), Checksum::kBytes) && block == checksum.digits();
}

/// Eviction goes by the access time, which many file systems do not keep by themselves.
void mark_used(const fs::path& entry) {
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  utimensat(AT_FDCWD, entry.c_str(), times.data(), 0);  // Another user's entry keeps its time.
}

std::optional<Bytes> map_entry(const fs::path& entry, const Work& work) {
  try {
    const MappedFile file(entry, MappedFile::Lock::Shared);
    const int64_t size = std::ssize(file.bytes()) - Checksum::kBytes;
    if (size < 0 || !is_valid(entry, size, work)) return std::nullopt;
    file.expect_random_reads();
    mark_used(entry);
    return file.part(0, size);
  } catch (const InputError&) {
    return std::nullopt;  // It is absent.
  }
}

bool allows(const fs::path& path, fs::perms wanted) {
  std::error_code error;
  const fs::perms given = fs::status(path, error).permissions();
  return !error && (given & wanted) == wanted;
}

}  // namespace

Readers readers_of(std::span<const fs::path> files) {
  std::set<fs::path> open_folders;
  for (const fs::path& file : files) {
    std::error_code error;
    fs::path path = fs::canonical(file, error);
    if (error || !allows(path, fs::perms::group_read | fs::perms::others_read))
      return Readers::Owner;
    for (path = path.parent_path(); open_folders.insert(path).second; path = path.parent_path()) {
      if (!allows(path, fs::perms::group_exec | fs::perms::others_exec)) return Readers::Owner;
    }
  }
  return Readers::Everyone;
}

Bytes find_or_make(fs::path entry, Readers readers, const Make& make, const Work& work) {
  // Users who share the folder must not replace each other's private entries.
  if (access(entry.c_str(), R_OK) != 0 && errno == EACCES)
    entry.replace_extension(fmt::format("{}{}", geteuid(), entry.extension().string()));
  std::error_code ignored;  // The entry may be absent, or another user's.
  if (readers == Readers::Owner)
    fs::permissions(entry, fs::perms::owner_read | fs::perms::owner_write, ignored);
  if (const auto found = map_entry(entry, work)) return *found;

  AtomicFile temporary(entry, work, readers == Readers::Owner ? 0600 : 0644);
  if (const auto found = map_entry(entry, work)) return *found;
  if (fs::exists(entry, ignored)) work.note(entry.string() + " is corrupt, and is made again");
  Checksum checksum(entry);
  int64_t size = 0;
  temporary.write(0, "");  // A folder that takes no file fails before the work.
  make([&](std::string_view bytes) {
    temporary.write(size, bytes);
    checksum.add(bytes);
    size += std::ssize(bytes);
  });
  temporary.write(size, checksum.digits());
  const MappedFile file(temporary.path(), MappedFile::Lock::Shared);
  file.expect_random_reads();
  temporary.commit();
  mark_used(entry);
  return file.part(0, size);
}

}  // namespace trainer::data
