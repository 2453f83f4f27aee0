// A stand-in for NCCL between the processes of one machine, through shared memory. Where the real
// one would hang or mix up data, because ranks disagree or one has gone, it stalls the stream and
// reports an asynchronous error.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

#include <fcntl.h>
#include <fmt/core.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/streams.h"

using namespace trainer::emulator;

namespace {

constexpr int kMostRanks = 8;
constexpr size_t kPartBytes = 64 << 10;
constexpr std::chrono::seconds kPatience{120};

std::string last_error;
int open_groups = 0;

enum class Kind : uint8_t { AllGather, ReduceScatter, AllReduce };

/// What all ranks must agree on.
struct Call {
  bool operator==(const Call&) const = default;
  size_t slice_bytes() const {
    return count * (type == ncclFloat64 ? 8 : (type == ncclFloat32 ? 4 : 1));
  }

  Kind kind;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  size_t count;
};

/// What one rank shows the others. It starts as zeros.
struct Desk {
  std::atomic<int64_t> meetings;
  std::atomic<bool> gone;
  int device;
  Call call;
  alignas(8) std::byte part[kPartBytes];
};

template <class T>
void combine(ncclRedOp_t reduction, std::byte* into, const std::byte* term, size_t bytes) {
  auto* result = reinterpret_cast<T*>(into);
  const auto* other = reinterpret_cast<const T*>(term);
  for (size_t i = 0; i < bytes / sizeof(T); ++i) {
    result[i] = reduction == ncclSum ? result[i] + other[i] : std::max(result[i], other[i]);
  }
}

class Member {
 public:
  Member(const char* name, int rank, int size) : rank_(rank), size_(size) {
    const int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, bytes()) != 0) fault("cannot open shared memory");
    void* mapping = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED)
      fault("cannot map shared memory");  // NOLINT(performance-no-int-to-ptr)
    close(file);
    desks_ = static_cast<Desk*>(mapping);
    desks_[rank_].device = current_device();
    meet();
    shm_unlink(name);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_ && desks_[peer].device == desks_[rank_].device) {
        fail(ncclInvalidUsage, "Duplicate GPU detected");
      }
    }
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { munmap(desks_, bytes()); }

  int rank() const { return rank_; }
  int size() const { return size_; }
  ncclResult_t health() const { return health_; }
  void leave() { desks_[rank_].gone = true; }

  /// False if it never will finish. Leaving releases such a call, as aborting does.
  bool perform(const Call& call, const std::byte* send, std::byte* receive) {
    if (desks_[rank_].gone) return true;
    if (!agree(call)) return false;
    const size_t slice = call.slice_bytes();
    const int rounds = call.kind == Kind::ReduceScatter ? size_ : 1;
    for (int round = 0; round < rounds; ++round) {
      for (size_t first = 0; first < slice; first += kPartBytes) {
        const size_t length = std::min(kPartBytes, slice - first);
        std::memcpy(desks_[rank_].part, send + round * slice + first, length);
        if (!meet()) return false;
        if (rounds == 1 || round == rank_) collect(call, receive + first, length);
        if (!meet()) return false;
      }
    }
    return true;
  }

 private:
  size_t bytes() const { return size_ * sizeof(Desk); }

  void fail(ncclResult_t status, const std::string& message) {
    if (health_ != ncclSuccess) return;
    health_ = status;
    last_error = message;
  }

  bool meet() {
    const int64_t meeting = ++desks_[rank_].meetings;
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    for (int peer = 0; peer < size_ && health_ == ncclSuccess;) {
      const bool gone = desks_[peer].gone;  // read first: a rank may come, and then go
      if (desks_[peer].meetings >= meeting) {
        ++peer;
      } else if (gone || std::chrono::steady_clock::now() > deadline) {
        fail(ncclRemoteError, fmt::format("rank {} {}", peer, gone ? "has gone" : "never came"));
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
    return health_ == ncclSuccess;
  }

  bool agree(const Call& call) {
    if (health_ != ncclSuccess) return false;
    desks_[rank_].call = call;
    if (!meet()) return false;
    for (int peer = 0; peer < size_; ++peer) {
      if (desks_[peer].call != call) {
        fail(ncclInvalidUsage, fmt::format("rank {} is in a different collective", peer));
      }
    }
    return health_ == ncclSuccess;
  }

  void collect(const Call& call, std::byte* to, size_t length) const {
    const auto reduce = call.type == ncclFloat64 ? combine<double> : combine<float>;
    for (int peer = 0; peer < size_; ++peer) {
      if (call.kind == Kind::AllGather || peer == 0) {
        std::memcpy(to + peer * call.slice_bytes(), desks_[peer].part, length);
      } else {
        reduce(call.reduction, to, desks_[peer].part, length);
      }
    }
  }

  int rank_, size_;
  Desk* desks_;
  ncclResult_t health_ = ncclSuccess;
};

}  // namespace

struct ncclComm {
  std::shared_ptr<Member> member;  ///< Shared with its queued calls.
};

namespace {

ncclResult_t refuse(const char* reason) {
  last_error = reason;
  return ncclInvalidArgument;
}

ncclResult_t queue(const Call& call, const void* from, void* to, ncclComm_t comm,
                   cudaStream_t stream) {
  const bool reduces = call.kind != Kind::AllGather;
  const bool is_float = call.type == ncclFloat32 || call.type == ncclFloat64;
  if (call.count == 0 || (!is_float && (reduces || call.type != ncclUint8)) ||
      (call.reduction != ncclSum && call.reduction != ncclMax)) {
    fault("this collective's type, reduction or count is not emulated");
  }
  const Member& member = *comm->member;
  const auto* send = static_cast<const std::byte*>(from);
  auto* receive = static_cast<std::byte*>(to);
  const size_t slice = call.slice_bytes();
  const size_t sent = slice * (call.kind == Kind::ReduceScatter ? member.size() : 1);
  const size_t received = slice * (call.kind == Kind::AllGather ? member.size() : 1);
  if (!is_allocated(Memory::Device, send, sent) || !is_allocated(Memory::Device, to, received)) {
    return refuse("a buffer is not device memory");
  }
  const size_t own = call.kind == Kind::AllReduce ? 0 : member.rank() * slice;
  const bool in_place = reduces ? receive == send + own : send == receive + own;
  if (!in_place && send < receive + received && receive < send + sent) {
    return refuse("the buffers overlap, but not as an in-place collective's do");
  }
  enqueue_task(stream, [=, kept = comm->member] { return kept->perform(call, send, receive); });
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  return result == ncclInvalidUsage ? "invalid usage" : "invalid argument";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  *uniqueId = {};
  fmt::format_to(uniqueId->internal, "/trainer-nccl-{}-{}", getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  touch_device();
  if (rank < 0 || rank >= nranks || nranks > kMostRanks) return refuse("no such rank");
  auto member = std::make_shared<Member>(commId.internal, rank, nranks);
  if (member->health() != ncclSuccess) return member->health();
  *comm = new ncclComm{std::move(member)};
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->member->leave();
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->member.use_count() > 1) fault("a communicator was destroyed with work still queued");
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->member->health();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_groups == 0) return ncclInvalidUsage;
  --open_groups;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return queue({Kind::AllGather, datatype, ncclSum, sendcount}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return queue({Kind::ReduceScatter, datatype, op, recvcount}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return queue({Kind::AllReduce, datatype, op, count}, sendbuff, recvbuff, comm, stream);
}
