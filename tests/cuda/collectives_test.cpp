// NCCL groups between ranks, each with a GPU of its own. One plain process has a communicator of
// one rank.

#include <array>
#include <future>

#include "framework/comm/world.h"
#include "tests/cuda/module.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using kernels::Reduction;

const comm::World& world() {
  static const comm::World joined = comm::World::join();
  return joined;
}

struct Rank {
  Tensor filled(int64_t count, DType dtype = DType::F32) {
    return upload(device, seeded_values(count, world().rank()), dtype, {count});
  }

  Values result(const Tensor& tensor) {
    device.order(Stream::Compute, Stream::Communication);
    return download(device, tensor);
  }

  /// Every rank's values, combined.
  static Values combined(int64_t count, Reduction reduction) {
    Values all = seeded_values(count, 0);
    for (int rank = 1; rank < world().size(); ++rank) {
      const Values more = seeded_values(count, rank);
      for (int64_t i = 0; i < count; ++i) {
        all[i] = reduction == Reduction::Sum ? all[i] + more[i] : std::max(all[i], more[i]);
      }
    }
    return all;
  }
  static Values slice(const Values& values, int rank) {
    const int64_t length = std::ssize(values) / world().size();
    return {values.begin() + rank * length, values.begin() + (rank + 1) * length};
  }

  Device device{open_cuda(world().local_rank())};
  std::unique_ptr<kernels::Collective> group =
      device.backend().connect(world().split(0), Stream::Communication);
};

TEST_CASE_FIXTURE(Rank, "all_gather fills every slice of every buffer") {
  const std::vector tensors{filled(3 * world().size(), DType::BF16), filled(0),
                            filled(20001 * world().size())};
  group->all_gather(
      std::vector{buffer_of(tensors[0]), buffer_of(tensors[1]), buffer_of(tensors[2])});
  for (const Tensor& tensor : tensors) {
    const Values gathered = result(tensor);
    for (int rank = 0; rank < world().size(); ++rank) {
      CHECK(slice(gathered, rank) == slice(seeded_values(tensor.count(), rank), rank));
    }
  }
}

TEST_CASE_FIXTURE(Rank, "reduce_scatter sums into the rank's slice") {
  const std::vector tensors{filled(world().size()), filled(20001 * world().size())};
  group->reduce_scatter(std::vector{buffer_of(tensors[0]), buffer_of(tensors[1])});
  for (const Tensor& tensor : tensors) {
    CHECK(slice(result(tensor), group->rank()) ==
          slice(combined(tensor.count(), Reduction::Sum), world().rank()));
  }
}

TEST_CASE_FIXTURE(Rank, "all_reduce sums or takes the maximum, of floats and doubles") {
  for (const Reduction reduction : {Reduction::Sum, Reduction::Max}) {
    const Tensor floats = filled(20001);
    const Tensor number = device.empty(DType::F64, {1});
    const double own = seeded_values(1, world().rank())[0];
    device.write(number, &own);
    group->all_reduce(std::vector{buffer_of(floats), buffer_of(number)}, reduction);
    CHECK(result(floats) == combined(20001, reduction));
    CHECK(result(number) == combined(1, reduction));
  }
}

TEST_CASE_FIXTURE(Rank, "all_to_all delivers each pair's messages in order, a rank's own too") {
  constexpr int kTurns = 5;
  // Some are equally long, some empty and some long. Rank 2 sends rank 0 nothing.
  const auto message = [](int from, int to, int turn) {
    constexpr std::array<int64_t, kTurns> kCounts{3, 3, 0, 20001, 1};
    return seeded_values(from == 2 && to == 0 ? 0 : kCounts.at((turn + from + 2 * to) % kTurns),
                         (turn * 100 + from) * 100 + to);
  };
  std::vector<Tensor> sent, received;
  std::vector<Values> expected;
  std::vector<kernels::Message> outgoing, incoming;
  for (int index = 0; index < kTurns * world().size(); ++index) {
    // The sends go turn by turn, and the receives peer by peer.
    const int to = index % world().size();
    const int from = index / kTurns;
    const Values values = message(world().rank(), to, index / world().size());
    sent.push_back(upload(device, values, DType::F32, {std::ssize(values)}));
    expected.push_back(message(from, world().rank(), index % kTurns));
    received.push_back(filled(std::ssize(expected.back())));
    outgoing.push_back({to, buffer_of(sent.back())});
    incoming.push_back({from, buffer_of(received.back())});
  }
  group->all_to_all({}, {});
  group->all_to_all(outgoing, incoming);
  for (size_t i = 0; i < expected.size(); ++i) CHECK((result(received[i]) == expected[i]));
}

TEST_SUITE("two GPUs") {
  TEST_CASE_FIXTURE(Rank, "two ranks swap messages while the others stand by") {
    const int rank = world().rank();
    if (rank > 1 || world().size() == 1) return;
    const int64_t length = 20001;
    const Tensor outgoing = filled(length + rank);
    const Tensor incoming = filled(length + 1 - rank);
    group->exchange(1 - rank, buffer_of(outgoing), buffer_of(incoming));
    CHECK(result(incoming) == seeded_values(length + 1 - rank, 1 - rank));
  }
}

TEST_CASE_FIXTURE(Rank, "another thread sees the marks that the stream has passed") {
  kernels::CommunicationProbe& probe = *device.backend().probe();
  CHECK(probe.last_mark(Stream::Communication) == 0);
  const Tensor tensor = filled(5);
  probe.mark(Stream::Communication, 1);
  group->all_reduce(std::vector{buffer_of(tensor)}, Reduction::Sum);
  probe.mark(Stream::Communication, 0xFFFFFFFE);
  device.synchronize(Stream::Communication);
  const auto look = [&] {
    return std::pair(probe.last_mark(Stream::Communication), probe.failure().value_or(""));
  };
  const auto [mark, failure] = std::async(std::launch::async, look).get();
  CHECK(mark == 0xFFFFFFFE);
  CHECK(failure == "");
}

// NCCL moves the slice, so a group that skipped it would leave the buffer as it was.
TEST_CASE_FIXTURE(Rank, "all_gather takes a slice that is not in place") {
  const Tensor own = filled(7);
  const Tensor whole = device.zeros(DType::F32, {7 * world().size()});
  kernels::Buffer buffer = buffer_of(whole);
  buffer.own_slice = own.data();
  device.order(Stream::Communication, Stream::Compute);
  group->all_gather({&buffer, 1});
  for (int rank = 0; rank < world().size(); ++rank)
    CHECK(slice(result(whole), rank) == seeded_values(7, rank));
}

TEST_CASE_FIXTURE(Rank, "a group that is closed finishes its work first") {
  const Tensor tensor = filled(5);
  group->all_reduce(std::vector{buffer_of(tensor)}, Reduction::Sum);
  group.reset();
  CHECK(result(tensor) == combined(5, Reduction::Sum));
}

TEST_CASE_FIXTURE(Rank, "a group of one rank leaves its buffers as they are") {
  const auto alone = device.backend().connect(world().split(world().rank()), Stream::Communication);
  const Tensor tensor = filled(5);
  alone->all_reduce(std::vector{buffer_of(tensor)}, Reduction::Sum);
  CHECK(alone->size() == 1);
  CHECK(result(tensor) == seeded_values(5, world().rank()));
}

// The real NCCL can hang on these, with no error to notice.
TEST_SUITE("emulated") {
  TEST_CASE_FIXTURE(Rank, "a host wait reports collectives that do not match") {
    if (world().size() == 1) return;
    const Tensor tensor = filled(4 + world().rank());
    group->all_reduce(std::vector{buffer_of(tensor)}, Reduction::Sum);
    check_mentions(
        message_of<std::runtime_error>([&] { device.synchronize(Stream::Communication); }),
        {"NCCL failed to finish a collective", "different collective"});
  }

  TEST_CASE_FIXTURE(Rank, "a host wait reports a rank that has gone") {
    // The emulator refuses to abort one of two communicators alone.
    const auto second = device.backend().connect(world().split(0), Stream::Communication);
    if (world().rank() == 1 || world().size() == 1) return;
    const Tensor tensor = filled(4);
    group->all_reduce(std::vector{buffer_of(tensor)}, Reduction::Sum);
    check_mentions(
        message_of<std::runtime_error>([&] { device.synchronize(Stream::Communication); }),
        {"NCCL failed to finish a collective", "has gone"});
  }

  TEST_CASE("two ranks cannot share a GPU") {
    if (world().size() == 1) return;
    const auto backend = open_cuda(0);
    check_mentions(message_of<std::runtime_error>(
                       [&] { backend->connect(world().split(0), Stream::Communication); }),
                   {"connect the GPUs", "Duplicate GPU"});
  }
}

}  // namespace
}  // namespace trainer::testing
