#include "framework/comm/world.h"

#include <algorithm>
#include <array>
#include <list>
#include <thread>

#include "framework/base/error.h"
#include "framework/comm/mailbox.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using kernels::Buffer;

Buffer buffer_of(std::vector<float>& values) {
  return {values.data(), DType::F32, std::ssize(values)};
}

void check_reductions(kernels::Collective& group, int64_t count) {
  const int ranks = group.size();
  const int sum_of_ranks = ranks * (ranks + 1) / 2;
  const auto times = [&](int factor) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + 1) % 1001 * factor);
    return values;
  };
  const auto after = [&](const std::function<void(std::span<const Buffer>)>& collective) {
    std::vector<float> values = times(group.rank() + 1);
    collective(std::array{buffer_of(values)});
    return values;
  };
  const std::vector<float> sums = times(sum_of_ranks);
  CHECK(after([&](auto buffers) { group.all_reduce(buffers, kernels::Reduction::Sum); }) == sums);
  CHECK(after([&](auto buffers) { group.all_reduce(buffers, kernels::Reduction::Max); }) ==
        times(ranks));
  if (count % ranks != 0) return;
  CHECK(after([&](auto buffers) {
          group.reduce_scatter(buffers);
          group.all_gather(buffers);
        }) == sums);
}

/// Each rank sends two messages to each, itself included. Their sizes differ, and some are empty.
void check_all_to_all(kernels::Collective& group) {
  const auto message = [](int from, int to, int nth) {
    return std::vector<float>((from + 2 * to + nth) % 4,
                              static_cast<float>(100 * from + 2 * to + nth));
  };
  std::list<std::vector<float>> sent, received, expected;
  std::vector<kernels::Message> outgoing, incoming;
  for (const int nth : {0, 1}) {
    for (int peer = 0; peer < group.size(); ++peer) {
      expected.push_back(message(peer, group.rank(), nth));
      outgoing.push_back({peer, buffer_of(sent.emplace_back(message(group.rank(), peer, nth)))});
      incoming.push_back({peer, buffer_of(received.emplace_back(expected.back().size(), -1.0F))});
    }
  }
  group.all_to_all(outgoing, incoming);
  CHECK(received == expected);
}

void check_mailbox(const comm::World& world) {
  const auto mailbox = world.open_mailbox();
  for (int nth = 0; nth < 3; ++nth) mailbox->post(0, std::as_bytes(std::span(&nth, 1)));
  // The third of each is left to be drained.
  std::vector<int> taken(world.size());
  while (world.is_root() && std::ranges::min(taken) < 2) {
    int nth = -1;
    if (const auto from = mailbox->take(std::as_writable_bytes(std::span(&nth, 1))))
      CHECK(nth == taken[*from]++);
    std::this_thread::yield();
  }
  mailbox->drain(sizeof(int));
}

// One case, since a process joins once. tests/launchers runs it over Gloo too.
TEST_CASE("three ranks or more") {
  const comm::World world = comm::World::join();
  REQUIRE(world.size() >= 3);
  const int rank = world.rank();

  // A slice is longer than one part of a reduction, and not a multiple of it.
  if (const auto three = world.split(rank / 3); rank < 3) check_reductions(*three, 3L * 1'100'003);
  for (const int parts : {1, 2}) {
    const auto group = world.split(rank % parts);
    CHECK(group->rank() == rank / parts);
    for (const int64_t count : {1, 60, 20'011}) check_reductions(*group, count);
    check_all_to_all(*group);
  }
  for (int from = 0; from < world.size(); ++from) {
    int value = rank;
    world.broadcast(std::as_writable_bytes(std::span(&value, 1)), from);
    CHECK(value == from);
  }
  check_mailbox(world);

  CHECK(world.ask_root([] { return "answer"; }) == "answer");
  const std::string message = message_of<InputError>([&] {
    world.agree([&] {
      if (rank > 0) reject("fault {}", rank);
    });
  });
  CHECK(message == "fault 1 (on rank 1)");
}

}  // namespace
}  // namespace trainer::testing
