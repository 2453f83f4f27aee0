#include "framework/data/text/cache.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include <sys/stat.h>
#include <xxhash.h>

#include "framework/base/environment.h"
#include "framework/base/format.h"
#include "framework/data/formats/format.h"
#include "framework/data/text/cache_limit.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Files = std::span<const fs::path>;

std::string hash_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// What tells, without reading them, that files are as they were. No program can set a ctime.
struct Stamp {
  std::string hash;
  int64_t bytes = 0;
  /// The longest that the file system's clock may stand still.
  std::chrono::milliseconds grain = 20ms;

  explicit Stamp(Files files) {
    for (const fs::path& file : files) {
      struct stat now {};
      if (stat(file.c_str(), &now) != 0)
        reject("{}: has gone while it was being read. Start again.", file.string());
      hash = hash_of(fmt::format("{} {} {} {}.{} {}.{} {}", hash, now.st_ino, now.st_size,
                                 now.st_mtim.tv_sec, now.st_mtim.tv_nsec, now.st_ctim.tv_sec,
                                 now.st_ctim.tv_nsec, file.string()));
      bytes += now.st_size;
      if (now.st_ctim.tv_nsec == 0) grain = 2s;
    }
  }
};

std::string hash_of_contents(Files files, const Work& work) {
  std::string hash;
  std::string block(1 << 20, 0);
  for (const fs::path& path : files) {
    std::ifstream file(path, std::ios::binary);
    while (!file.eof()) {
      work.tick();
      if (!file.read(block.data(), std::ssize(block)) && !file.eof())
        reject("{}: cannot be read. Check the file and its disk.", path.string());
      hash = hash_of(hash.append(hash_of({block.data(), static_cast<size_t>(file.gcount())})));
    }
  }
  return hash;
}

/// What decides the records of files, besides their contents.
std::string reading_of(Files files, const FieldOptions& fields) {
  std::string reading;
  for (const auto& [field, column] : fields.choices())
    reading += fmt::format(" {}={}:{}", field, column.size(), column);
  for (size_t at = 0; at < files.size(); ++at) {
    if (data_extension_of(files[at]) == ".tsv") reading += fmt::format(" tsv:{}", at);
  }
  return reading;
}

Bytes make_in_memory(const Make& make) {
  std::string all;
  make([&](std::string_view bytes) { all += bytes; });
  return Bytes::holding(std::move(all));
}

fs::path folder_of(const Options& options) {
  if (options.cache_dir && !options.cache_dir->empty()) return *options.cache_dir;
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "trainer"}, {"HOME", ".cache/trainer"}}) {
    if (const fs::path base = environment(variable); base.is_absolute()) return base / below;
  }
  throw std::system_error(ENOENT, std::generic_category(), "HOME names no folder");
}

}  // namespace

Bytes cached(const Product& product, Files files, const std::string& name, const Options& options) {
  const Work& work = options.work;
  const Stamp stamp(files);
  if (stamp.bytes < work.min_cached_bytes) return make_in_memory(product.make);

  const auto check_unchanged = [&] {
    if (Stamp(files).hash != stamp.hash)
      reject("{} changed while it was being read. Start again once it is written.", name);
  };
  const Make sum = [&](const Append& append) {
    std::this_thread::sleep_for(stamp.grain);  // Any later write gets another stamp.
    append(hash_of_contents(files, work));
    check_unchanged();
  };
  try {
    const fs::path folder = folder_of(options);
    const Readers readers = readers_of(files);
    const Bytes contents = find_or_make(folder / (stamp.hash + ".sum"), readers, sum, work);
    const std::string key =
        fmt::format("{}{}{}", contents.view(), product.recipe, reading_of(files, options.fields));
    const fs::path entry = folder / (hash_of(key) + "." + product.kind);
    bool is_new = false;
    const Make make = [&](const Append& append) {
      work.note(fmt::format("{}: reading {} of text, once, to keep its {} in {}", name,
                            format_bytes(stamp.bytes), product.kind, entry.string()));
      product.make(append);
      is_new = true;
      check_unchanged();
    };
    Bytes bytes = find_or_make(entry, readers, make, work);
    if (const std::optional<int64_t> limit = options.cache_limit_bytes(); limit && is_new)
      evict_entries(folder, *limit, work);
    return bytes;
  } catch (const std::system_error& error) {
    const std::string fault = fmt::format(
        "data.cache_dir: {}. Set data.cache_dir to a folder that has space for the {} of {}",
        error.what(), product.kind, name);
    if (stamp.bytes <= work.max_uncached_bytes) {
      work.note(fault + "; until then, every start makes them again, in memory");
      return make_in_memory(product.make);
    }
    const int cause = error.code().value();
    if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG) throw std::runtime_error(fault + ".");
    reject("{}.", fault);
  }
}

}  // namespace trainer::data
