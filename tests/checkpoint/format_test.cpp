#include <algorithm>
#include <cmath>
#include <cstring>

#include <hdf5.h>

#include "framework/checkpoint/shares.h"
#include "framework/checkpoint/view.h"
#include "kernels/api/small_float.h"
#include "tests/checkpoint/fixtures.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using kernels::Space;
using namespace testing;

/// A whole tensor, as any program that uses HDF5 sees it.
std::vector<float> through_view(const fs::path& folder, const std::string& name, int64_t count) {
  std::vector<float> values(count);
  const hid_t file = H5Fopen((folder / kViewName).c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  const hid_t data = H5Dopen2(file, ("/" + name).c_str(), H5P_DEFAULT);
  const hid_t space = H5Dget_space(data);
  REQUIRE(H5Sget_simple_extent_npoints(space) == count);
  CHECK(H5Dread(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0);
  CHECK((H5Sclose(space) >= 0 && H5Dclose(data) >= 0 && H5Fclose(file) >= 0));
  return values;
}

TEST_CASE("the view shows whole tensors after a move, and NaN for a lost file") {
  const std::string name = "model/100%b größe";
  const Shape shape{5, 3};
  const std::vector<float> whole = pattern(name + "1", shape, Box::full(shape));
  for (const int64_t patience : {kPiecesWorthWaitingFor, int64_t{0}}) {
    const TempDir dir;
    Device device = strict_device();
    const auto quarter = [&](int rank) {
      const Box box = shard(shape, 0, rank / 2, 2).intersect(shard(shape, 1, rank % 2, 2));
      return std::vector{filled_piece(device, 1, name, shape, box, Space::Host)};
    };
    const fs::path folder = dir / "moved";
    const fs::path saved = save_as_ranks(dir / "run", 1, 4, quarter, patience);
    CHECK(fs::exists(saved / kViewName) == (patience > 0));
    ViewBuilder views;
    for (const int64_t step : {1, 2}) views.add(step);
    views.start(dir / "run", "");
    views.pause();
    views.start(dir / "run", "");
    CHECK(views.finish() == "");
    CHECK(names_in(saved).size() == 6);
    fs::rename(saved, folder);
    CHECK(names_in(dir / "run").empty());
    CHECK_NOTHROW(Reader(folder, {}).verify({}));
    CHECK(through_view(folder, name, 15) == whole);

    fs::remove(rank_file(folder, 3));
    const std::vector<float> rest = through_view(folder, name, 15);
    for (int i = 0; i < 15; ++i)
      CHECK((i == 11 || i == 14 ? std::isnan(rest[i]) : rest[i] == whole[i]));
  }
}

TEST_CASE("every type comes back bit for bit, and has its value in the view") {
  const TempDir dir;
  Device device = strict_device();
  struct Case {
    DType dtype;
    uint64_t bits;
    float shown;
  };
  const std::vector<Case> cases{{DType::F32, 0x3FC00000, 1.5F},    {DType::BF16, 0x3FC0, 1.5F},
                                {DType::F16, 0x3E00, 1.5F},        {DType::E5M2, 0x3E, 1.5F},
                                {DType::E4M3, 0x7E, 0x7E},         {DType::I32, 0xFFFFFFFD, -3},
                                {DType::F64, 0x3FF8UL << 48, 1.5F}};
  State state;
  for (const Case& item : cases) {
    const Tensor tensor = device.empty(item.dtype, {1});
    device.write(tensor, &item.bits);
    state.pieces.push_back(
        {std::string(name_of(item.dtype)), {1}, item.dtype, Box::full({1}), [tensor] {
           return Tensor(tensor);
         }});
  }
  Writer({dir.path(), false}, device, {}).save(1, state);

  const fs::path folder = step_folder(dir.path(), 1);
  Reader reader(folder, {});
  for (const Case& item : cases) {
    const std::string name(name_of(item.dtype));
    uint64_t bits = 0;
    reader.read(name, Box::full({1}), item.dtype,
                std::as_writable_bytes(std::span(&bits, 1)).first(size_of(item.dtype)));
    CHECK(bits == item.bits);
    CHECK(through_view(folder, name, 1).front() == item.shown);
  }
  CHECK(read_box(reader, "bfloat16", Box::full({1})).front() == 1.5F);
  check_mentions(message_of<InputError>([&] { read_box(reader, "int32", Box::full({1})); }),
                 {"cannot be read as float32"});
}

TEST_CASE("a large text comes back, and stays out of the manifest") {
  const TempDir dir;
  Device device = strict_device();
  State state;
  std::string& text = state.scalars.texts["tokenizer"];
  for (int i = 0; i < 20'000'001; ++i) text += static_cast<char>(i % 251);
  Writer({dir.path(), false}, device, {}).save(1, state);
  const fs::path folder = step_folder(dir.path(), 1);
  CHECK((Reader(folder, {}).scalars().texts == state.scalars.texts));
  CHECK(fs::file_size(folder / kManifestName) < 1000);
}

TEST_CASE("more rank files than may be open at once are read") {
  const int ranks = long_run() ? 1024 : 128;
  const Shape shape{ranks + ranks / 2, 3};  // the last ranks hold nothing
  const TempDir dir;
  Device device = strict_device();
  const fs::path folder = save_as_ranks(dir.path(), 1, ranks, [&](int rank) {
    const Box box = shard(shape, 0, rank, ranks);
    return std::vector{filled_piece(device, 1, "v", shape, box, Space::Host),
                       filled_piece(device, 1, "w", shape, box, Space::Host)};
  });
  const Limit limit(RLIMIT_NOFILE, 64);
  CHECK(holds_patterns(folder));
}

TEST_CASE("the manifest grows with ranks plus tensors, not with their product") {
  constexpr int kRanks = 1024;
  const int tensors = long_run() ? 3000 : 200;
  Manifest manifest{"0123456789abcdef", 1, std::vector<FileRecord>(kRanks)};
  Catalogue catalogue;
  std::vector<Share> shares;
  shares.reserve(tensors);
  for (int i = 0; i < tensors; ++i) {
    shares.push_back({fmt::format("model/layers.{}.weight", i), {8192, 1024 << i % 5}, DType::F32});
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    for (Share& share : shares) share.box = shard(share.shape, 0, rank, kRanks);
    catalogue.add(rank, describe(shares));
  }
  catalogue.fill(manifest);
  const std::string text = manifest.encode();
  CHECK(text.size() < 600'000);
  const Manifest decoded = Manifest::decode(text, "");
  CHECK(decoded.layouts.size() == 5);
  CHECK(decoded.encode() == text);
}

TEST_CASE("a thousand replicas keep their small pieces in eight files") {
  std::vector<int> written(1000);
  for (int i = 0; i < 100; ++i) {
    Piece piece{fmt::format("fp8/{}/scale", i), {3}, DType::F32, Box::full({3}), {}, 1000};
    int64_t elements = 0;
    for (; piece.replica < piece.replicas; ++piece.replica) {
      elements += share_of(piece).count();
      written[piece.replica] |= share_of(piece).count() > 0;
    }
    CHECK(elements == 3);
  }
  CHECK(std::count(written.begin(), written.end(), 1) == 8);
}

}  // namespace
}  // namespace trainer::checkpoint
