// A stand-in for NCCL between the processes of one machine, through shared memory. Where the real
// one would hang or mix up data, because ranks disagree or one has gone, it stalls the stream and
// reports an asynchronous error.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/core.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/api/small_float.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/streams.h"

using namespace trainer::emulator;

namespace {

constexpr int kMaxRanks = 8;
constexpr size_t kPartBytes = 64 << 10;
constexpr std::chrono::seconds kPatience{120};

int open_groups = 0;

std::mutex error_mutex;  // any thread may ask for errors
std::string last_error;

void set_last_error(const std::string& message) {
  const std::lock_guard lock(error_mutex);
  last_error = message;
}

bool is_set_to(const char* variable, std::string_view value) {
  const char* text = std::getenv(variable);
  return text && text == value;
}

enum class Kind : uint8_t { AllGather, ReduceScatter, AllReduce, SendReceive };
constexpr std::array kKindNames{"all-gather", "reduce-scatter", "all-reduce", "send/receive"};

/// What all ranks must agree on.
struct Call {
  bool operator==(const Call&) const = default;
  size_t slice_bytes() const {
    if (type == ncclBfloat16) return 2 * count;
    return count * (type == ncclFloat64 ? 8 : (type == ncclFloat32 ? 4 : 1));
  }

  Kind kind;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  size_t count;
};

/// Half of a point-to-point transfer. A send ends only when its peer has taken all of it.
struct Transfer {
  int route() const { return 2 * peer + (sends ? 1 : 0); }

  bool sends;
  int peer;
  std::byte* data;
  size_t bytes;
  size_t done = 0;
};

/// A part of a message on its way to one peer.
struct Outbox {
  std::atomic<bool> full;
  size_t message_bytes;
  std::byte part[kPartBytes];
};

/// What one rank shows the others. It starts as zeros.
struct Desk {
  std::atomic<int64_t> meetings;
  std::atomic<bool> gone;
  std::atomic<unsigned> awaited_peers;  ///< A bit for each that a transfer is waiting for.
  size_t host;
  int device;
  Call call;
  alignas(8) std::byte part[kPartBytes];
  Outbox outboxes[kMaxRanks];
};

template <class T>
void combine(ncclRedOp_t reduction, std::byte* into, const std::byte* term, size_t bytes) {
  auto* result = reinterpret_cast<T*>(into);
  const auto* other = reinterpret_cast<const T*>(term);
  for (size_t i = 0; i < bytes / sizeof(T); ++i) {
    result[i] = reduction == ncclSum ? result[i] + other[i] : std::max(result[i], other[i]);
  }
}

void combine_narrow(ncclRedOp_t /*reduction*/, std::byte* into, const std::byte* term,
                    size_t bytes) {
  using namespace trainer;
  auto* result = reinterpret_cast<Bf16*>(into);
  const auto* other = reinterpret_cast<const Bf16*>(term);
  for (size_t i = 0; i < bytes / sizeof(Bf16); ++i)
    result[i] = narrow<Bf16>(widen(result[i]) + widen(other[i]));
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
    if (const char* id = std::getenv("NCCL_HOSTID"))
      desks_[rank_].host = std::hash<std::string>()(id);
    meet();
    shm_unlink(name);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_ || desks_[peer].host != desks_[rank_].host) continue;
      if (desks_[peer].device == desks_[rank_].device)
        fail(ncclInvalidUsage, "Duplicate GPU detected");
      if (!is_visible(desks_[peer].device) && !is_set_to("NCCL_P2P_DISABLE", "1"))
        fail(ncclUnhandledCudaError, "Cuda failure 101 'invalid device ordinal'");
    }
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { munmap(desks_, bytes()); }

  int rank() const { return rank_; }
  int size() const { return size_; }
  ncclResult_t health() const { return health_; }
  void leave() { desks_[rank_].gone = true; }
  void fail(ncclResult_t status, const std::string& message) {
    if (health_ != ncclSuccess) return;
    set_last_error(message);
    health_ = status;
  }

  /// Whether a peer is in a call that this rank has yet to begin.
  bool is_awaited() const {
    return std::any_of(desks_, desks_ + size_, [&](const Desk& desk) {
      return desk.meetings > desks_[rank_].meetings || (desk.awaited_peers >> rank_ & 1) != 0;
    });
  }

  /// The real one connects when a route is first used: each way to a peer, and each algorithm,
  /// which it picks by the kind and the size of a collective, unless told to connect those at once.
  void use_route(Kind kind, int variant) {
    if (kind != Kind::SendReceive && is_set_to("NCCL_RUNTIME_CONNECT", "0")) return;
    if (routes_.emplace(kind, variant).second) ++usage().late_connections;
  }

  /// A planted call stalls its stream until the rank leaves.
  bool stall(bool reports) {
    if (reports) fail(ncclRemoteError, "a planted fault");
    return desks_[rank_].gone;
  }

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

  /// The transfers of one group advance together, but those of one way to one peer take turns.
  bool perform(std::vector<Transfer> transfers) {
    if (desks_[rank_].gone) return true;
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!transfers.empty() && health_ == ncclSuccess) {
      unsigned awaited = 0;
      for (const Transfer& transfer : transfers) awaited |= 1U << transfer.peer;
      desks_[rank_].awaited_peers = awaited & ~(1U << rank_);
      std::set<int> busy;
      for (auto transfer = transfers.begin(); transfer != transfers.end();) {
        if (busy.contains(transfer->route())) {
          ++transfer;
          continue;
        }
        const bool gone = desks_[transfer->peer].gone;
        if (transfer->sends ? give(*transfer) : take(*transfer)) {
          transfer = transfers.erase(transfer);
          continue;
        }
        busy.insert(transfer->route());
        if (gone || std::chrono::steady_clock::now() > deadline)
          fail(ncclRemoteError,
               fmt::format("rank {} {}", transfer->peer, gone ? "has gone" : "never came"));
        ++transfer;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    desks_[rank_].awaited_peers = 0;
    return health_ == ncclSuccess;
  }

 private:
  size_t bytes() const { return size_ * sizeof(Desk); }

  // Each moves a part if it can, and says whether the transfer has ended.
  bool give(Transfer& transfer) {
    Outbox& outbox = desks_[rank_].outboxes[transfer.peer];
    if (outbox.full) return false;
    if (transfer.done == transfer.bytes) return true;
    const size_t length = std::min(kPartBytes, transfer.bytes - transfer.done);
    std::memcpy(outbox.part, transfer.data + transfer.done, length);
    transfer.done += length;
    outbox.message_bytes = transfer.bytes;
    outbox.full = true;
    return false;
  }
  bool take(Transfer& transfer) {
    Outbox& outbox = desks_[transfer.peer].outboxes[rank_];
    if (!outbox.full) return false;
    if (outbox.message_bytes != transfer.bytes) {
      fail(ncclInvalidUsage, fmt::format("rank {} sends another size", transfer.peer));
      return false;
    }
    const size_t length = std::min(kPartBytes, transfer.bytes - transfer.done);
    std::memcpy(transfer.data + transfer.done, outbox.part, length);
    transfer.done += length;
    outbox.full = false;
    return transfer.done == transfer.bytes;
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
    const auto reduce = call.type == ncclFloat64    ? combine<double>
                        : call.type == ncclBfloat16 ? combine_narrow
                                                    : combine<float>;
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
  std::atomic<ncclResult_t> health_ = ncclSuccess;
  std::set<std::pair<Kind, int>> routes_;
};

/// Those of open communicators, under the DeviceLock. Never destroyed, for the background thread.
std::set<const Member*>& members() {
  static auto* const all = new std::set<const Member*>;
  return *all;
}

}  // namespace

struct ncclComm {
  std::shared_ptr<Member> member;  ///< Shared with its queued calls.
};

namespace {

ncclResult_t refuse(const char* reason) {
  set_last_error(reason);
  return ncclInvalidArgument;
}

/// Queues `task`, or the fault that is planted in its place.
void queue_call(Kind kind, ncclComm_t comm, cudaStream_t stream, Task task) {
  static const cudaStream_t kFirstStream = stream;
  if (const char* order = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
      stream != kFirstStream && (!order || std::string_view(order) != "1"))
    fault("collectives on two streams may deadlock without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  static int64_t calls = 0;
  const NcclFault& planted = settings().nccl_fault;
  if (planted.call == kKindNames.at(static_cast<size_t>(kind)) && planted.gpu == current_device() &&
      ++calls == planted.nth) {
    if (planted.action == "slow") {
      delay_next_wait(stream, std::chrono::seconds(kSlowSeconds));
    } else {
      task = [kept = comm->member, reports = planted.action == "error"] {
        return kept->stall(reports);
      };
    }
  }
  enqueue_task(stream, std::move(task));
}

void end_communicator(ncclComm_t comm) {
  const DeviceLock lock;
  members().erase(comm->member.get());
  comm->member->leave();
  delete comm;
}

ncclResult_t queue(const Call& call, const void* from, void* to, ncclComm_t comm,
                   cudaStream_t stream) {
  const bool reduces = call.kind != Kind::AllGather;
  const bool is_float = call.type == ncclFloat32 || call.type == ncclFloat64 ||
                        (call.type == ncclBfloat16 && call.reduction == ncclSum);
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
  comm->member->use_route(call.kind, slice > 1024 ? 1 : 0);
  queue_call(call.kind, comm, stream,
             [=, kept = comm->member] { return kept->perform(call, send, receive); });
  return ncclSuccess;
}

/// The transfers of the open group.
struct {
  std::vector<Transfer> transfers;
  ncclComm_t comm;
  cudaStream_t stream;
} grouped;

ncclResult_t add_to_group(const Transfer& transfer, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  if (open_groups != 1 || type != ncclUint8 || transfer.bytes == 0 ||
      (!grouped.transfers.empty() && (grouped.comm != comm || grouped.stream != stream))) {
    fault("only grouped transfers of bytes, on one communicator and stream, are emulated");
  }
  const Member& member = *comm->member;
  if (transfer.peer < 0 || transfer.peer >= member.size()) return refuse("no such peer");
  if (!is_allocated(Memory::Device, transfer.data, transfer.bytes))
    return refuse("a buffer is not device memory");
  if (transfer.peer != member.rank()) comm->member->use_route(Kind::SendReceive, transfer.route());
  grouped.transfers.push_back(transfer);
  grouped.comm = comm;
  grouped.stream = stream;
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclInvalidUsage ? "invalid usage" : "invalid argument";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(error_mutex);
  copy = last_error;
  return copy.c_str();
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  *uniqueId = {};
  std::ranges::copy(fmt::format("/trainer-nccl-{}-{}", getpid(), std::random_device()()),
                    uniqueId->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  touch_device();
  if (rank < 0 || rank >= nranks || nranks > kMaxRanks) return refuse("no such rank");
  auto member = std::make_shared<Member>(commId.internal, rank, nranks);
  if (member->health() != ncclSuccess) return member->health();
  if (nranks > 1) {
    run_in_background_while([] { return std::ranges::any_of(members(), &Member::is_awaited); });
  }
  const DeviceLock lock;
  members().insert(member.get());
  *comm = new ncclComm{std::move(member)};
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (open_groups == 0 && members().size() > 1)
    fault("a communicator was aborted alone, and its kernel may be queued behind another's");
  end_communicator(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->member.use_count() > 1) fault("a communicator was destroyed with work still queued");
  end_communicator(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  touch_device();  // NCCL does not promise to make no CUDA call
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
  if (grouped.transfers.empty()) return ncclSuccess;
  int unmatched = 0;
  for (const Transfer& transfer : grouped.transfers) {
    if (transfer.peer == grouped.comm->member->rank()) unmatched += transfer.sends ? 1 : -1;
  }
  if (unmatched != 0) {
    grouped.transfers.clear();
    return refuse("a rank's messages to itself must be sent and received in one group");
  }
  queue_call(Kind::SendReceive, grouped.comm, grouped.stream,
             [kept = grouped.comm->member, all = std::exchange(grouped.transfers, {})] {
               return kept->perform(all);
             });
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(sendbuff));
  return add_to_group({true, peer, data, count}, datatype, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_to_group({false, peer, static_cast<std::byte*>(recvbuff), count}, datatype, comm,
                      stream);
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
