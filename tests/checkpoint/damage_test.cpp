#include <fstream>

#include "framework/checkpoint/rank_file.h"
#include "tests/checkpoint/fixtures.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using namespace testing;

void flip(const fs::path& path, int64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(byte ^ (1 << offset % 8)));
}

bool is_blamed(const fs::path& file, const std::function<void()>& work) {
  try {
    work();
  } catch (const CorruptInput& error) {
    return std::string_view(error.what()).starts_with(file.string());
  }
  return false;
}

/// By resuming and by verifying.
bool is_found_damaged(const fs::path& file) {
  const fs::path folder = file.parent_path();
  return is_blamed(file, [&] { holds_patterns(folder); }) &&
         is_blamed(file, [&] { Reader(folder, {}).verify({}); });
}

fs::path save_halves(const fs::path& checkpoints, int64_t step, const Shape& shape) {
  Device device = strict_device();
  return save_as_ranks(checkpoints, step, 2, [&](int rank) {
    return std::vector{
        filled_piece(device, step, "w", shape, shard(shape, 0, rank, 2), kernels::Space::Host)};
  });
}

TEST_CASE("a flipped bit in any byte of a rank file or the manifest is found") {
  const TempDir dir;
  const fs::path folder = save_alone({dir.path()}, 1);
  for (const fs::path& file : {rank_file(folder, 0), folder / kManifestName}) {
    int64_t missed = 0;
    for (auto offset = static_cast<int64_t>(fs::file_size(file)); offset-- > 0;) {
      flip(file, offset);
      missed += !is_found_damaged(file);
      flip(file, offset);
    }
    CHECK_MESSAGE(missed == 0, file);
  }
  CHECK(holds_patterns(folder));
}

TEST_CASE("missing, cut, grown and swapped files are named") {
  const TempDir dir;
  const fs::path folder = save_halves(dir.path(), 1, {4, 3});
  const fs::path other_step = save_halves(dir.path(), 2, {4, 3});
  const fs::path second = rank_file(folder, 1);
  for (const fs::path& file : {second, folder / kManifestName}) {
    CAPTURE(file);
    const std::string whole = read_file(file);
    for (const std::string& bytes :
         {std::string(), whole.substr(0, 20), whole.substr(0, whole.size() - 1), whole + '\n',
          std::string(whole.size(), '\0'), read_file(rank_file(folder, 0)),
          read_file(rank_file(other_step, 1))}) {
      dir.write(file, bytes);
      CHECK(is_found_damaged(file));
    }
    fs::remove(file);
    CHECK(is_found_damaged(file));
    fs::create_directory(file);
    CHECK(is_found_damaged(file));
    fs::remove(file);
    dir.write(file, whole);
  }
  CHECK(holds_patterns(folder));
  dir.write(folder / kManifestName, read_file(other_step / kManifestName));
  check_mentions(message_of<CorruptInput>([&] { holds_patterns(folder); }), {folder, "missing"});
}

TEST_CASE("a slice is verified alone") {
  const Shape shape{6, kBlockBytes / 4};  // a block for each row
  const TempDir dir;
  const fs::path folder = save_halves(dir.path(), 1, shape);
  const fs::path file = rank_file(folder, 1);
  flip(file, static_cast<int64_t>(fs::file_size(file)) - kBlockBytes / 2);
  Reader reader(folder, {});
  const Box whole = Box::full(shape);
  for (const Box& box : {whole.rows(4, 1), Box{{2, 5}, {2, 9}}}) {
    const int64_t before = reader.bytes_read();
    CHECK(read_box(reader, "w", box) == pattern("w1", shape, box));
    CHECK(reader.bytes_read() - before == box.extent[0] * kBlockBytes);
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(is_blamed(file, [&] { read_box(reader, "w", {{5, 0}, {1, 1}}); }));
  }
}

TEST_CASE("a corrupt view fails verification, but not a resume") {
  const TempDir dir;
  const fs::path folder = save_alone({dir.path()}, 1);
  const fs::path view = folder / kViewName;
  flip(view, 500);
  CHECK(is_blamed(view, [&] { Reader(folder, {}).verify({}); }));
  fs::remove(view);
  CHECK(is_blamed(view, [&] { Reader(folder, {}).verify({}); }));
  CHECK(holds_patterns(folder));
}

TEST_CASE("a later format, or a folder that is no checkpoint, is not damage") {
  const TempDir dir;
  const fs::path folder = save_alone({dir.path()}, 1);
  const std::string rest = "\"version\":3}\n";
  dir.write(folder / kManifestName,
            fmt::format("{{\"checksum\":\"{:016x}\",\n{}", checksum(rest), rest));
  for (const auto& refusal :
       {std::pair{folder, "version 3"}, {dir / "absent", "not a checkpoint"}}) {
    const auto open = [&] { const Reader reader(refusal.first, {}); };
    check_mentions(message_of<InputError>(open), {refusal.first, refusal.second});
    CHECK_THROWS_AS(is_blamed(refusal.first, open), InputError);  // not caught as damage
  }
}

}  // namespace
}  // namespace trainer::checkpoint
