#include <algorithm>
#include <random>

#include "framework/tensor/autograd.h"
#include "tests/support/spy_backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

TEST_CASE(
    "blocks never overlap, the ledger is exact, and a repeated pattern takes no more memory") {
  SpyBackend backend;
  Pool pool(backend, kernels::Space::Device);
  int64_t first_round = 0;
  for (int round = 0; round < 3; ++round) {
    std::mt19937 random(5);
    std::vector<std::pair<Tensor, int32_t>> live;
    int64_t bytes = 0;
    int64_t peak = 0;
    for (int32_t turn = 0; turn < 2000; ++turn) {
      if (!live.empty() && random() % 100 < 48) {
        std::swap(live[random() % live.size()], live.back());
        const auto& [tensor, mark] = live.back();
        REQUIRE(std::count(tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.count(), mark) ==
                tensor.count());
        bytes -= tensor.bytes();
        live.pop_back();
        continue;
      }
      const Tensor tensor(pool, DType::I32,
                          {static_cast<int64_t>(random() % (turn % 9 == 0 ? 30000 : 900))});
      REQUIRE(reinterpret_cast<uintptr_t>(tensor.data()) % kernels::kAlignment == 0);
      std::fill_n(tensor.data<int32_t>(), tensor.count(), turn);
      live.emplace_back(tensor, turn);
      peak = std::max(peak, bytes += tensor.bytes());
      REQUIRE(pool.live_bytes() == bytes);
    }
    CHECK(pool.peak_bytes() == peak);
    if (round == 0) first_round = backend.allocations;
    CHECK(backend.allocations == first_round);
  }
  pool.trim();
  CHECK(backend.held_bytes == 0);
}

TEST_CASE("near the limit a pool takes only what it needs, and then says how much was missing") {
  SpyBackend backend;
  backend.limit_bytes = 4096;
  Pool pool(backend, kernels::Space::Device);
  const Tensor fits(pool, DType::F32, {768});
  check_mentions(message_of<OutOfMemory>([&] { pool.allocate(2048); }),
                 {"device", "2.00 KiB", "3.00 KiB"});
  CHECK(pool.live_bytes() == 3072);
}

TEST_CASE("a pool waits for queued kernels before it returns their memory to the backend") {
  SpyBackend backend;
  backend.limit_bytes = 100'000;
  Pool pool(backend, kernels::Space::Device);
  pool.free(pool.allocate(1024), 1024);
  int64_t held_at_wait = 0;
  backend.on_synchronize = [&] { held_at_wait = backend.held_bytes; };
  const Tensor larger(pool, DType::F32, {20'000});
  CHECK(held_at_wait == backend.info().segment_bytes);
}

TEST_CASE("the ledger keeps each use's bytes as they stood at the peak") {
  Device device(kernels::cpu::make_backend(1));
  const Tensor weights = device.empty(DType::F32, {10}, Use::Weights);
  {
    const Device::Charge charge(device, Use::Activations);
    device.empty(DType::F32, {100});
  }
  const Tensor later = device.empty(DType::F32, {50});
  CHECK(to_string(device.device_pool().peak_usage()) == "weights 40 B, activations 400 B");
  device.device_pool().reset_peak();
  CHECK(to_string(device.device_pool().peak_usage()) == "weights 40 B, other 200 B");
}

TEST_CASE("a pool reserves what it expects at once, but not before it is first used") {
  SpyBackend backend;
  Pool pool(backend, kernels::Space::Device);
  pool.expect({1 << 20});
  CHECK(backend.held_bytes == 0);
  const Tensor first(pool, DType::F32, {1});
  const Tensor second(pool, DType::F32, {200000});
  CHECK(backend.allocations == 1);
  CHECK(pool.peak_reserved_bytes() == 256 + 800000);
  pool.set_limit(pool.peak_reserved_bytes());
  CHECK_THROWS_AS(pool.allocate(1), OutOfMemory);
}

TEST_CASE("a placement keeps passing blocks from lasting ones, and a pool needs what it says") {
  const auto footprint_of_job = [](Pool& pool) {
    std::vector<Tensor> lasting;
    for (int64_t turn = 1; turn <= 8; ++turn) {
      const Tensor passing(pool, DType::F32, {turn * 25600});
      lasting.emplace_back(pool, DType::F32, Shape{turn * 25600 + 64});
    }
    return pool.peak_reserved_bytes();
  };
  SpyBackend backend;
  std::vector<PoolEvent> events;
  Pool unplanned(backend, kernels::Space::Device);
  unplanned.record(events);
  unplanned.expect({16 << 20});
  CHECK(footprint_of_job(unplanned) > 1.2 * unplanned.peak_bytes());

  const Placement placement = find_placement(events);
  CHECK(placement.reserved_bytes < 1.05 * unplanned.peak_bytes());
  Pool planned(backend, kernels::Space::Device);
  planned.expect(placement);
  CHECK(footprint_of_job(planned) == placement.reserved_bytes);
  CHECK(planned.backend_allocations() == 1);
}

TEST_CASE("blocks never overlap, and lie alike in a vast range and in one that just holds them") {
  // Gives each block's distance from its end, then the most that was piled.
  const auto churn = [](int64_t bytes, unsigned seed) {
    std::mt19937 random(seed);
    FreeList gaps(bytes);
    std::vector<std::pair<int64_t, int64_t>> live;
    std::vector<int64_t> results;
    int64_t most = 0;
    for (int turn = 0; turn < 300; ++turn) {
      if (random() % 12 < live.size()) {
        const auto block = live.begin() + static_cast<int64_t>(random() % live.size());
        gaps.free(block->first, block->second);
        live.erase(block);
        continue;
      }
      const auto length = static_cast<int64_t>(1 + random() % 9);
      const Preference preference{static_cast<End>(random() % 2), random() % 2 == 0,
                                  random() % 2 == 0};
      const FreeList::Spot spot = gaps.find(length, preference).value();
      gaps.allocate(spot, length);
      for (const auto& [offset, other] : live)
        REQUIRE((spot.offset + length <= offset || offset + other <= spot.offset));
      live.emplace_back(spot.offset, length);
      results.push_back(spot.end == End::Low ? spot.offset : bytes - spot.offset - length);
      most = std::max(most, gaps.piled_bytes());
    }
    for (const auto& [offset, length] : live) gaps.free(offset, length);
    CHECK(gaps.piled_bytes() == 0);
    results.push_back(most);
    return results;
  };
  for (unsigned seed = 0; seed < 50; ++seed) {
    const std::vector<int64_t> vast = churn(1 << 20, seed);
    CHECK(churn(vast.back(), seed) == vast);
  }
}

TEST_CASE("a block takes the gap that it prefers, and any gap in a full range") {
  FreeList gaps(20);
  for (const int64_t length : {4, 1, 2, 1}) gaps.allocate(gaps.find(length, {}).value(), length);
  gaps.free(0, 4);
  gaps.free(5, 2);
  CHECK(gaps.find(2, {})->offset == 0);
  CHECK(gaps.find(2, {.tightest = true})->offset == 5);
  CHECK(gaps.find(2, {.end = End::High})->offset == 18);
  CHECK(gaps.find(2, {.end = End::High, .borrows = true})->offset == 0);
  gaps.allocate(gaps.find(12, {}).value(), 12);
  CHECK(gaps.find(2, {.end = End::High})->offset == 0);
  CHECK(!gaps.find(5, {}));
}

TEST_CASE("a pool gives up unused memory before it fails") {
  for (const auto space : {kernels::Space::Device, kernels::Space::Host}) {
    SpyBackend backend;
    backend.limit_bytes = 3 << 20;
    Pool pool(backend, space);
    for (const int64_t bytes : {2 << 20, 2 << 20, 3 << 20}) pool.free(pool.allocate(bytes), bytes);
    CHECK(backend.allocations == 2);
  }
}

}  // namespace
}  // namespace trainer::testing
