#include "framework/comm/mpi_group.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <thread>

#include <fmt/core.h>

#include "framework/base/log.h"
#include "framework/comm/watchdog.h"
#include "kernels/api/small_float.h"

namespace trainer::comm {
namespace {

using kernels::Buffer;

constexpr int64_t kLargestMessage = 1L << 30;  // MPI counts are ints
constexpr int64_t kReduceBytes = 4L << 20;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (MPI_Error_string(status, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw std::runtime_error(
      fmt::format("{} failed: {}", call, std::string_view(text.data(), length)));
}

template <class Visit>
void in_parts(int64_t total, int64_t largest, Visit visit) {
  for (int64_t first = 0; first < total; first += largest) {
    visit(first, static_cast<int>(std::min(largest, total - first)));
  }
}

std::span<std::byte> slice_of(const Buffer& buffer, int index, int slices) {
  const size_t bytes = buffer.count / slices * size_of(buffer.dtype);
  return {static_cast<std::byte*>(buffer.data) + index * bytes, bytes};
}

template <class T>
void add(std::span<std::byte> sum, const std::byte* term) {
  auto* __restrict to = reinterpret_cast<T*>(sum.data());
  const auto* __restrict from = reinterpret_cast<const T*>(term);
  const size_t count = sum.size() / sizeof(T);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<T, Bf16>) {
      to[i] = narrow<Bf16>(widen(to[i]) + widen(from[i]));
    } else {
      to[i] += from[i];
    }
  }
}

}  // namespace

struct MpiGroup::Library {
  explicit Library(double timeout) : timeout_seconds(timeout) {
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
    if (provided < MPI_THREAD_MULTIPLE) {
      throw std::runtime_error("this MPI lacks MPI_THREAD_MULTIPLE; build against one that has it");
    }
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    const auto deadline = set_deadline(
        timeout_seconds,
        fmt::format("the work is done, but a rank has not ended within {} s", timeout_seconds));
    if (MPI_Finalize() != MPI_SUCCESS) logging::warn("MPI_Finalize failed");
  }

  double timeout_seconds;
};

MpiGroup::MpiGroup(std::shared_ptr<Library> library, MPI_Comm comm)
    : library_(std::move(library)), comm_(comm) {
  check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
}

MpiGroup::~MpiGroup() {
  if (comm_ != MPI_COMM_WORLD && MPI_Comm_free(&comm_) != MPI_SUCCESS)
    logging::warn("MPI_Comm_free failed");
}

std::unique_ptr<MpiGroup> MpiGroup::start(double timeout_seconds) {
  return std::unique_ptr<MpiGroup>(
      new MpiGroup(std::make_shared<Library>(timeout_seconds), MPI_COMM_WORLD));
}

std::unique_ptr<MpiGroup> MpiGroup::split(int color) const {
  MPI_Comm part = MPI_COMM_NULL;
  check(MPI_Comm_split(comm_, color, rank_, &part), "MPI_Comm_split");
  return std::unique_ptr<MpiGroup>(new MpiGroup(library_, part));
}

std::unique_ptr<MpiGroup> MpiGroup::split_by_machine() const {
  MPI_Comm part = MPI_COMM_NULL;
  check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part),
        "MPI_Comm_split_type");
  return std::unique_ptr<MpiGroup>(new MpiGroup(library_, part));
}

void MpiGroup::post_send(int to, std::span<const std::byte> bytes) {
  in_parts(std::ssize(bytes), kLargestMessage, [&](int64_t first, int count) {
    check(MPI_Isend(&bytes[first], count, MPI_BYTE, to, 0, comm_, &requests_.emplace_back()),
          "MPI_Isend");
  });
}

void MpiGroup::post_receive(int from, std::span<std::byte> bytes) {
  in_parts(std::ssize(bytes), kLargestMessage, [&](int64_t first, int count) {
    check(MPI_Irecv(&bytes[first], count, MPI_BYTE, from, 0, comm_, &requests_.emplace_back()),
          "MPI_Irecv");
  });
}

void MpiGroup::finish() {
  constexpr int kPollsPerNap = 64;
  for (int polls = 1, done = 0; done == 0; ++polls) {
    check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                      MPI_STATUSES_IGNORE),
          "MPI_Testall");
    if (done == 0 && polls == kPollsPerNap) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      polls = 0;
    }
  }
  requests_.clear();
}

void MpiGroup::all_gather(std::span<const Buffer> buffers) {
  for (const Buffer& buffer : buffers) {
    const auto own = slice_of(buffer, rank_, size_);
    if (buffer.own_slice)
      std::copy_n(static_cast<const std::byte*>(buffer.own_slice), own.size(), own.data());
  }
  for (int distance = 1; distance < size_; ++distance) {
    const int from = (rank_ + size_ - distance) % size_;
    for (const Buffer& buffer : buffers) {
      post_receive(from, slice_of(buffer, from, size_));
      post_send((rank_ + distance) % size_, slice_of(buffer, rank_, size_));
    }
    finish();
  }
}

// Pairwise exchanges and a local sum: the order is fixed, and it is several times faster than
// Open MPI's own reduce-scatter.
void MpiGroup::reduce_scatter(std::span<const Buffer> buffers) {
  incoming_.resize(kReduceBytes);
  for (int distance = 1; distance < size_; ++distance) {
    const int to = (rank_ + distance) % size_;
    const int from = (rank_ + size_ - distance) % size_;
    for (const Buffer& buffer : buffers) {
      const auto own = slice_of(buffer, rank_, size_);
      in_parts(std::ssize(own), kReduceBytes, [&](int64_t first, int count) {
        post_receive(from, std::span(incoming_).first(count));
        post_send(to, slice_of(buffer, to, size_).subspan(first, count));
        finish();
        const auto accumulate = buffer.dtype == DType::F64    ? add<double>
                                : buffer.dtype == DType::BF16 ? add<Bf16>
                                                              : add<float>;
        accumulate(own.subspan(first, count), incoming_.data());
      });
    }
  }
}

void MpiGroup::all_reduce(std::span<const Buffer> buffers, kernels::Reduction reduction) {
  for (const Buffer& buffer : buffers) {
    if (buffer.dtype == DType::BF16) {
      sum_narrow(buffer);
      continue;
    }
    const int64_t size = size_of(buffer.dtype);
    // In parts, because MPI takes scratch memory in proportion to the message.
    in_parts(buffer.count, kReduceBytes / size, [&](int64_t first, int count) {
      check(MPI_Iallreduce(MPI_IN_PLACE, static_cast<std::byte*>(buffer.data) + first * size, count,
                           buffer.dtype == DType::F64 ? MPI_DOUBLE : MPI_FLOAT,
                           reduction == kernels::Reduction::Sum ? MPI_SUM : MPI_MAX, comm_,
                           &requests_.emplace_back()),
            "MPI_Iallreduce");
      finish();
    });
  }
}

// MPI has no bf16.
void MpiGroup::sum_narrow(const Buffer& buffer) {
  in_parts(buffer.count, kReduceBytes / size_of(DType::F32), [&](int64_t first, int count) {
    const std::span values(static_cast<Bf16*>(buffer.data) + first, count);
    widened_.resize(count);
    std::transform(values.begin(), values.end(), widened_.begin(), [](Bf16 x) { return widen(x); });
    const Buffer wide{widened_.data(), DType::F32, count};
    all_reduce({&wide, 1}, kernels::Reduction::Sum);
    std::transform(widened_.begin(), widened_.end(), values.begin(), narrow<Bf16>);
  });
}

void MpiGroup::exchange(int peer, const Buffer& outgoing, const Buffer& incoming) {
  exchange(peer, slice_of(outgoing, 0, 1), peer, slice_of(incoming, 0, 1));
}

void MpiGroup::all_to_all(std::span<const kernels::Message> outgoing,
                          std::span<const kernels::Message> incoming) {
  for (const auto& [peer, buffer] : incoming) post_receive(peer, slice_of(buffer, 0, 1));
  for (const auto& [peer, buffer] : outgoing) post_send(peer, slice_of(buffer, 0, 1));
  finish();
}

void MpiGroup::sum(std::span<int64_t> values) {
  check(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                       MPI_SUM, comm_, &requests_.emplace_back()),
        "MPI_Iallreduce");
  finish();
}

void MpiGroup::broadcast(std::span<std::byte> bytes, int root) {
  in_parts(std::ssize(bytes), kLargestMessage, [&](int64_t first, int count) {
    check(MPI_Ibcast(&bytes[first], count, MPI_BYTE, root, comm_, &requests_.emplace_back()),
          "MPI_Ibcast");
  });
  finish();
}

void MpiGroup::send(int to, std::span<const std::byte> bytes) {
  post_send(to, bytes);
  finish();
}

void MpiGroup::receive(int from, std::span<std::byte> bytes) {
  post_receive(from, bytes);
  finish();
}

void MpiGroup::exchange(int to, std::span<const std::byte> outgoing, int from,
                        std::span<std::byte> incoming) {
  post_receive(from, incoming);
  post_send(to, outgoing);
  finish();
}

// A notice is the tag of an empty message.
void MpiGroup::notify(int to, int notice) {
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Isend(nullptr, 0, MPI_BYTE, to, notice, comm_, &request), "MPI_Isend");
  check(MPI_Request_free(&request), "MPI_Request_free");
}

std::optional<int> MpiGroup::take_notice(int from) {
  if (awaited_notice_ == MPI_REQUEST_NULL) {
    check(MPI_Irecv(nullptr, 0, MPI_BYTE, from, MPI_ANY_TAG, comm_, &awaited_notice_), "MPI_Irecv");
  }
  int done = 0;
  MPI_Status status{};
  check(MPI_Test(&awaited_notice_, &done, &status), "MPI_Test");
  return done != 0 ? std::optional(status.MPI_TAG) : std::nullopt;
}

void MpiGroup::send_detached(int to, std::span<const std::byte> bytes) {
  DetachedSend& send = detached_.emplace_back(DetachedSend{{bytes.begin(), bytes.end()}});
  check(MPI_Isend(send.bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, 0, comm_,
                  &send.request),
        "MPI_Isend");
}

std::optional<int> MpiGroup::try_receive(std::span<std::byte> bytes) {
  int found = 0;
  MPI_Status status{};
  check(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_, &found, &status), "MPI_Iprobe");
  if (found == 0) return std::nullopt;
  receive(status.MPI_SOURCE, bytes);
  return status.MPI_SOURCE;
}

bool MpiGroup::reap_sends() {
  detached_.remove_if([](DetachedSend& send) {
    int done = 0;
    check(MPI_Test(&send.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  });
  return detached_.empty();
}

void MpiGroup::abort(int exit_code) {
  MPI_Abort(comm_, exit_code);
  std::_Exit(exit_code);  // MPI_Abort returns only if it failed
}

}  // namespace trainer::comm
