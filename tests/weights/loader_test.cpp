#include "framework/weights/loader.h"

#include <algorithm>
#include <cstring>

#include "framework/weights/boxes.h"
#include "framework/weights/listed_source.h"
#include "kernels/meta/backend.h"
#include "tests/support/support.h"
#include "tests/weights/fixtures.h"

namespace trainer::weights {
namespace {

using kernels::Space;
using namespace testing;

constexpr std::array kRoutes{Route::OwnSlices, Route::FromRoot, Route::WholeOnHost,
                             Route::WholeOnHostSynced, Route::SlicesOnHost};

struct Shaped {
  Shape shape;
};

class PatternSource final : public ListedSource<Shaped> {
 public:
  PatternSource() {
    entries_ = {
        {"rows", {{13, 50}}}, {"columns", {{5, 7}}}, {"cube", {{3, 4, 5, 6}}},  {"two", {{2}}},
        {"scale", {{9}}},     {"none", {{0, 4}}},    {"last stage", {{40, 30}}}};
  }

  std::string description() const override { return "the pattern"; }
  int64_t bytes_read() const override { return bytes_read_; }
  void read(const std::string& name, const Box& box, DType dtype,
            std::span<std::byte> out) override {
    check_read(name, entry_of(name).shape, box, dtype, out);
    if (name == corrupt) throw CorruptInput(name + " is corrupt");
    const std::vector<float> values = pattern(name + salt, entry_of(name).shape, box);
    std::copy_n(std::as_bytes(std::span(values)).begin(), out.size(), out.begin());
    bytes_read_ += std::ssize(out);
  }

  std::string corrupt;
  std::string salt;

 private:
  int64_t bytes_read_ = 0;
};

bool is_last_rank() { return all_ranks().rank() == all_ranks().size() - 1; }

std::vector<Piece> model_on(Device& device) {
  const PatternSource source;
  std::vector<Piece> pieces;
  const auto add = [&](const std::string& name, std::optional<size_t> axis, Space space) {
    const Shape shape = source.shape_of(name).value();
    const Box box =
        axis ? shard(shape, *axis, all_ranks().rank(), all_ranks().size()) : Box::full(shape);
    pieces.push_back(lazy_piece(device, name, shape, box, space));
  };
  add("rows", 0, Space::Device);
  if (is_last_rank()) add("last stage", {}, Space::Device);
  add("columns", 1, Space::Device);
  add("two", 0, Space::Device);
  add("scale", {}, Space::Host);
  add("none", 0, Space::Device);
  add("cube", 2, Space::Device);
  return pieces;
}

void check_loaded(Device& device, const std::vector<Piece>& pieces) {
  for (const Piece& piece : pieces) {
    CHECK_MESSAGE(values_of(device, piece.storage()) == pattern(piece.name, piece.shape, piece.box),
                  piece.name);
  }
}

/// The names of the pieces, in the order in which their storage is asked for.
std::shared_ptr<std::vector<std::string>> watch(std::vector<Piece>& pieces) {
  auto calls = std::make_shared<std::vector<std::string>>();
  for (Piece& piece : pieces) {
    piece.storage = [calls, name = piece.name, storage = piece.storage] {
      calls->push_back(name);
      return storage();
    };
  }
  return calls;
}

TEST_CASE("every route and buffer size gives the same values, and takes storage once, in order") {
  for (const Route route : kRoutes) {
    for (const int64_t staging_bytes : {int64_t{16}, int64_t{100}, int64_t{1000}, kStagingBytes}) {
      CAPTURE(static_cast<int>(route));
      CAPTURE(staging_bytes);
      Device device = strict_device();
      std::vector<Piece> pieces = model_on(device);
      const auto calls = watch(pieces);
      PatternSource source;
      const bool reads = route != Route::FromRoot || all_ranks().is_root();
      if (route == Route::WholeOnHostSynced && !all_ranks().is_root()) source.salt = "stale";
      load(reads ? &source : nullptr, pieces, route, device, all_ranks(), staging_bytes);

      std::vector<std::string> names;
      names.reserve(pieces.size());
      for (const Piece& piece : pieces) names.push_back(piece.name);
      CHECK(*calls == names);
      CHECK(device.host_pool().live_bytes() == 9 * 4);
      check_loaded(device, pieces);
    }
  }
}

TEST_CASE("the streaming routes hold one staging area, and return it to the backend") {
  for (const Route route : {Route::OwnSlices, Route::FromRoot}) {
    for (const int64_t staging_bytes : {int64_t{160}, kStagingBytes}) {
      Device device = strict_device();
      const std::vector pieces{lazy_piece(device, "rows", {13, 50}, Box::full({13, 50}))};
      PatternSource source;
      load(&source, pieces, route, device, all_ranks(), staging_bytes);
      constexpr int64_t kBytes = 13 * 50 * 4;
      CHECK(device.host_pool().peak_bytes() == std::min(staging_bytes, 2 * kBytes));
      CHECK(device.device_pool().peak_bytes() == kBytes);
      CHECK(source.bytes_read() ==
            (route == Route::OwnSlices || all_ranks().is_root() ? kBytes : 0));

      const int64_t allocations = device.host_pool().backend_allocations();
      device.host(DType::F32, {1});
      CHECK(device.host_pool().backend_allocations() == allocations + 1);
    }
  }
}

TEST_CASE("a meta device takes the same memory, and neither reads nor communicates") {
  for (const Route route : kRoutes) {
    Device device = strict_device();
    PatternSource source;
    load(&source, model_on(device), route, device, all_ranks(), 1000);
    if (!is_last_rank()) continue;  // so that a message would hang
    Device meta(kernels::meta::make_backend({}));
    load(nullptr, model_on(meta), route, meta, all_ranks(), 1000);
    CHECK(meta.host_pool().peak_bytes() == device.host_pool().peak_bytes());
    CHECK(meta.device_pool().peak_bytes() == device.device_pool().peak_bytes());
  }
}

TEST_CASE("one rank's failure is thrown on all, and a second try works") {
  for (const Route route : kRoutes) {
    CAPTURE(static_cast<int>(route));
    const auto failure_of = [&](PatternSource& source, std::vector<Piece>& pieces, Device& device) {
      return message_of<std::runtime_error>(
          [&] { load(&source, pieces, route, device, all_ranks(), 100); });
    };
    PatternSource source;
    Device device = strict_device();
    std::vector<Piece> pieces = model_on(device);
    const auto calls = watch(pieces);

    source.corrupt = "last stage";
    check_mentions(
        message_of<CorruptInput>([&] { load(&source, pieces, route, device, all_ranks(), 100); }),
        {"last stage is corrupt"});
    if (route == Route::SlicesOnHost) CHECK(calls->empty());
    source.corrupt.clear();
    load(&source, pieces, route, device, all_ranks(), 100);
    check_loaded(device, pieces);

    if (is_last_rank()) pieces[1].storage = []() -> Tensor { throw OutOfMemory("no room"); };
    check_mentions(failure_of(source, pieces, device), {"no room"});

    for (const bool breaks : {is_last_rank(), all_ranks().is_root()}) {
      Device broken = strict_device(breaks ? 3 : 0);
      std::vector<Piece> doomed = model_on(broken);
      check_mentions(failure_of(source, doomed, broken), {"the device failed"});
    }

    pieces = {lazy_piece(device, "rows", {12, 50}, Box::full({12, 50}))};
    check_mentions(failure_of(source, pieces, device), {"rows is [13, 50], not [12, 50]"});
  }
}

TEST_CASE("check_tensors lists what differs") {
  Device device = strict_device();
  const PatternSource source;
  std::vector<Piece> pieces = model_on(device);
  const auto is_staged = [](const std::string& name) { return name == "last stage"; };
  CHECK_NOTHROW(check_tensors(source, pieces, is_staged));
  pieces.front().shape = {14, 50};
  pieces.back().name = "sphere";
  check_mentions(message_of<InputError>([&] { check_tensors(source, pieces, is_staged); }),
                 {"the pattern", "missing: sphere", "rows is [13, 50], not [14, 50]",
                  "not in the model: cube"});
}

TEST_CASE("chunks follow each other through a box, within the limit") {
  const Shape shape{4, 5, 6};
  const Box box{{1, 1, 2}, {3, 4, 3}};
  for (int64_t limit = 1; limit <= box.count() + 1; ++limit) {
    std::vector<float> joined;
    for_each_chunk(box, limit, [&](const Box& chunk, int64_t first) {
      CHECK(chunk.count() <= limit);
      CHECK(first == std::ssize(joined));
      for (const float value : pattern("", shape, chunk)) joined.push_back(value);
    });
    CHECK(joined == pattern("", shape, box));
  }
}

}  // namespace
}  // namespace trainer::weights
