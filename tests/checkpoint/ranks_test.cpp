#include <cstring>

#include "framework/checkpoint/disk_check.h"
#include "framework/weights/loader.h"
#include "kernels/meta/backend.h"
#include "tests/checkpoint/fixtures.h"

namespace trainer::checkpoint {
namespace {

namespace fs = std::filesystem;
using namespace testing;

/// A device for each rank, and a folder that they share.
struct Job {
  Job() : checkpoints(world.ask_root([&] { return (own / "run/checkpoints").string(); })) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { world.barrier(); }

  State state(int64_t step) { return small_state(device, step, rank, ranks); }

  fs::path save(int64_t step, const State& state, bool async) {
    Writer writer({checkpoints, async}, device, world);
    writer.save(step, state);
    writer.finish();
    return writer.folder_of(step);
  }

  void check_loads(const fs::path& folder, weights::Route route) {
    Reader reader(folder, world);
    const State other = state(0);
    weights::load(&reader, other.pieces, route, device, world, 64);
    const State saved = state(reader.step());
    for (size_t i = 0; i < saved.pieces.size(); ++i) {
      CHECK(values_of(device, other.pieces[i].storage()) ==
            values_of(device, saved.pieces[i].storage()));
    }
    CHECK(reader.scalars().counters == saved.scalars.counters);
    CHECK(reader.scalars().texts == saved.scalars.texts);
  }

  const comm::World& world = all_ranks();
  int rank = world.rank();
  int ranks = world.size();
  bool is_last = rank == ranks - 1;
  TempDir own;
  fs::path checkpoints;
  Device device = strict_device();
};

TEST_CASE_FIXTURE(Job, "what these ranks save is read in any layout") {
  for (const bool async : {false, true}) {
    const int64_t step = async ? 20 : 10;
    const fs::path folder = save(step, state(step), async);
    CHECK(std::ssize(names_in(folder)) == ranks + 2);
    check_loads(folder, weights::Route::OwnSlices);
    check_loads(folder, weights::Route::SlicesOnHost);

    Reader reader(folder, world);
    CHECK(reader.step() == step);
    CHECK(reader.names().size() == 7);
    CHECK_NOTHROW(reader.verify(world));
    for (const std::string& name : reader.names()) {
      const Shape shape = reader.shape_of(name).value_or(Shape());
      for (const int parts : {1, 2, 4}) {
        for (int i = 0; i < parts * std::ssize(shape); ++i) {
          const Box box = shard(shape, i / parts, i % parts, parts);
          CHECK(read_box(reader, name, box) == pattern(name + std::to_string(step), shape, box));
        }
      }
    }
  }
}

TEST_CASE_FIXTURE(Job, "what one process saves is loaded by these ranks") {
  check_loads(world.ask_root([&] { return save_alone({checkpoints}, 5).string(); }),
              weights::Route::OwnSlices);
}

TEST_CASE_FIXTURE(Job, "an asynchronous save holds a snapshot until it is finished") {
  const State live = state(1);
  const int64_t host_bytes = device.host_pool().live_bytes();
  Writer writer({checkpoints}, device, world);
  CHECK_FALSE(writer.ready());
  writer.save(1, live);
  for (const Piece& piece : live.pieces) {
    const Tensor storage = piece.storage();
    const std::vector<float> zeros(storage.count());
    if (storage.space() == kernels::Space::Device) {
      device.write(storage, zeros.data());
    } else {
      std::memset(storage.data(), 0, storage.bytes());
    }
  }
  while (!writer.ready()) sched_yield();
  CHECK(device.host_pool().live_bytes() > host_bytes);
  writer.finish();
  CHECK_FALSE(writer.ready());
  CHECK(device.host_pool().live_bytes() == host_bytes);
  CHECK(holds_patterns(writer.folder_of(1)));
}

TEST_CASE_FIXTURE(Job, "replicas share the writing, and a synchronous save needs only staging") {
  const Shape large{1001, 12'600};  // three parts of 16 MiB
  State state{{filled_piece(device, 1, "large", large, Box::full(large))}};
  for (int i = 0; i < 60; ++i) {
    state.pieces.push_back(filled_piece(device, 1, std::to_string(i), {900}, Box::full({900})));
  }
  for (Piece& piece : state.pieces) {
    piece.replicas = ranks;
    piece.replica = rank;
  }
  device.host_pool().reset_peak();
  const fs::path folder = save(1, state, false);
  CHECK(device.host_pool().peak_bytes() == weights::kStagingBytes);
  const auto fair_bytes = [&](int64_t count) { return doctest::Approx(4.0 * count / ranks); };
  CHECK(fs::file_size(rank_file(folder, rank)) == fair_bytes(count_of(large)).epsilon(0.02));
  if (world.is_root()) CHECK(holds_patterns(folder));

  state.pieces.erase(state.pieces.begin());
  CHECK(fs::file_size(rank_file(save(2, state, true), rank)) == fair_bytes(60 * 900).epsilon(0.5));
}

TEST_CASE_FIXTURE(Job, "a meta device takes the same memory, and neither writes nor communicates") {
  for (const bool async : {false, true}) {
    Device meta(kernels::meta::make_backend({}));
    const State real = state(1);
    device.host_pool().reset_peak();
    save(1, real, async);
    if (!is_last) continue;  // so that a message would hang
    Writer writer({own / "plan", async}, meta, world);
    writer.save(1, small_state(meta, 1, rank, ranks));
    writer.finish();
    CHECK(meta.host_pool().peak_bytes() == device.host_pool().peak_bytes());
    CHECK_FALSE(fs::exists(own / "plan"));
  }
}

TEST_CASE_FIXTURE(Job, "a state that does not cover each tensor once is refused on every rank") {
  const auto extra = [&](const std::string& name, const Shape& shape, const Box& box) {
    return lazy_piece(device, name, shape, box);
  };
  const std::vector<std::pair<std::vector<Piece>, std::string>> cases{
      {{extra("w", {4, 2}, {{0, 0}, {3, 2}})}, "6 of its 8 elements"},
      {{extra("w", {4, 2}, {{0, 0}, {0, 2}})}, "0 of its 8 elements"},
      {{extra("w", {4, 2}, {{0, 0}, {2, 2}}), extra("w", {4, 2}, {{0, 1}, {4, 1}})}, "overlaps"},
      {{extra("model/bias", {2}, Box::full({2}))}, "overlaps"},
      {{extra("model/bias", {3}, {{2}, {1}})}, "both float32 [2] and float32 [3]"},
      {{extra("w", {4}, {{2}, {4}})}, "is not a box of [4]"},
      {{extra("model", {1}, Box::full({1}))}, "also the group"},
      {{extra("model//w", {1}, Box::full({1}))}, "not a path"}};
  for (const auto& [pieces, cause] : cases) {
    State faulty = state(1);
    if (is_last) faulty.pieces.insert(faulty.pieces.end(), pieces.begin(), pieces.end());
    for (const bool async : {false, true}) {
      check_mentions(message_of<std::runtime_error>([&] { save(1, faulty, async); }),
                     {pieces.front().name, cause});
    }
  }
  CHECK_FALSE(fs::exists(checkpoints));
}

TEST_CASE_FIXTURE(Job, "one rank's full disk fails the save on all, and costs no checkpoint") {
  for (const bool async : {false, true}) {
    Writer writer({checkpoints, async}, device, world);
    const auto save_now = [&](int64_t step) {
      writer.save(step, state(step), {step - 1});
      writer.finish();
    };
    const int64_t good = async ? 3 : 1;
    save_now(good);
    const std::string message = message_of<std::runtime_error>([&] {
      const Limit limit(RLIMIT_FSIZE, is_last ? 1000 : RLIM_INFINITY);
      save_now(good + 1);
    });
    check_mentions(message, {"saving step", "rank-0000", "File too large", "checkpoint.keep"});
    CHECK(names_in(checkpoints) == std::vector{writer.folder_of(good).filename().string()});
    CHECK(holds_patterns(writer.folder_of(good)));
    save_now(good + 1);
    CHECK(steps_in(checkpoints) == std::vector{good + 1});
  }
}

TEST_CASE_FIXTURE(Job, "ranks that do not share the folder are told so") {
  if (ranks == 1) return;
  checkpoints = own / "local";
  check_mentions(message_of<InputError>([&] { check_disk(checkpoints, 1000, world); }),
                 {"all ranks share"});
  CHECK((!world.is_root() || names_in(checkpoints).empty()));
}

TEST_CASE_FIXTURE(Job, "a file that one rank finds missing is damage for all") {
  const fs::path folder = save(1, state(1), true);
  const fs::path lost = rank_file(folder, ranks - 1);
  world.barrier();
  if (world.is_root()) fs::remove(lost);
  check_mentions(message_of<CorruptInput>([&] { const Reader reader(folder, world); }),
                 {lost, "missing"});
}

}  // namespace
}  // namespace trainer::checkpoint
