#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <nccl.h>

#include "kernels/cuda/network.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/stream_mark.h"

namespace trainer::kernels::cuda {
namespace {

std::string describe_failure(ncclResult_t status, const char* action) {
  return fmt::format("NCCL failed to {}: {}. {} (NCCL_DEBUG=WARN says more)", action,
                     ncclGetErrorString(status), ncclGetLastError(nullptr));
}

void warn_unless_closed(ncclResult_t status) noexcept {
  if (status == ncclSuccess) return;
  std::fprintf(stderr, "warning: NCCL failed to close: %s\n", ncclGetErrorString(status));
}

class NcclNetwork final : public Network,
                          public CommunicationProbe,
                          public std::enable_shared_from_this<NcclNetwork> {
 public:
  NcclNetwork(int device_index, Streams streams)
      : device_index_(device_index), streams_(std::move(streams)) {}

  cudaStream_t handle_of(Stream stream) const {
    return streams_[static_cast<size_t>(stream)].get();
  }

  /// Throws unless `status` is success.
  void require(ncclResult_t status, const char* action) {
    if (status != ncclSuccess) fail(describe_failure(status, action));
  }

  std::unique_ptr<Collective> connect(Collective& host_group, Stream stream) override;

  void wait_for(cudaEvent_t event) override {
    cudaError_t status = cudaEventQuery(event);
    for (; status == cudaErrorNotReady; status = cudaEventQuery(event)) {
      if (const auto reason = failure()) fail(*reason);
      std::this_thread::yield();
    }
    check(status, "finish its work");
  }

  CommunicationProbe* probe() override {
    if (marks_.empty()) marks_.resize(streams_.size());
    return this;
  }
  void mark(Stream stream, uint32_t value) override {
    marks_[static_cast<size_t>(stream)].queue_write(handle_of(stream), value);
  }
  uint32_t last_mark(Stream stream) const override {
    return marks_[static_cast<size_t>(stream)].read();
  }

  // On a blocking communicator the query only loads flags, so it is safe beside a collective's
  // call. It must not meet the communicator's end, hence the lock.
  std::optional<std::string> failure() const override {
    thread_local int selected = -1;  // or a CUDA call inside NCCL would make a context on GPU 0
    if (std::exchange(selected, device_index_) != device_index_)
      check(cudaSetDevice(device_index_), "select the GPU");
    const std::lock_guard lock(mutex_);
    for (ncclComm_t communicator : communicators_) {
      ncclResult_t health = ncclSuccess;
      const ncclResult_t asked = ncclCommGetAsyncError(communicator, &health);
      if (asked != ncclSuccess) return describe_failure(asked, "report its state");
      if (health != ncclSuccess && health != ncclInProgress)
        return describe_failure(health, "finish a collective");
    }
    return std::nullopt;
  }

  /// Lets the communicator's work finish, unless the job is failing: its peers may be gone.
  void close(ncclComm_t communicator, Stream stream) noexcept {
    if (std::uncaught_exceptions() > 0) failed_ = true;
    try {
      if (!failed_) wait_for(record_event(handle_of(stream)).get());
    } catch (const std::exception& error) {
      failed_ = true;
      std::fprintf(stderr, "warning: %s\n", error.what());
    }
    if (failed_) return abort_all();
    {
      const std::lock_guard lock(mutex_);
      communicators_.erase(communicator);
    }
    warn_unless_closed(ncclCommDestroy(communicator));
  }

 private:
  /// Remembers that queued collectives may never end.
  [[noreturn]] void fail(const std::string& reason) {
    failed_ = true;
    throw std::runtime_error(reason);
  }

  // An abort waits for its communicator's kernels, which may be queued behind another's stuck one.
  // In a group, all are told to stop before any is waited for.
  void abort_all() noexcept {
    std::set<ncclComm_t> all;
    {
      const std::lock_guard lock(mutex_);
      all.swap(communicators_);
    }
    warn_unless_closed(ncclGroupStart());
    for (ncclComm_t communicator : all) warn_unless_closed(ncclCommAbort(communicator));
    warn_unless_closed(ncclGroupEnd());
  }

  int device_index_;
  Streams streams_;
  std::vector<StreamMark> marks_;
  mutable std::mutex mutex_;  // guards communicators_, and is never held over a call that waits
  std::set<ncclComm_t> communicators_;
  bool failed_ = false;
};

ncclDataType_t reduced_type(const Buffer& buffer) {
  if (buffer.dtype == DType::F32) return ncclFloat32;
  if (buffer.dtype == DType::F64) return ncclFloat64;
  if (buffer.dtype == DType::BF16) return ncclBfloat16;
  throw std::logic_error(fmt::format("a reduction cannot take {}", name_of(buffer.dtype)));
}

class NcclGroup final : public Collective {
 public:
  NcclGroup(std::shared_ptr<NcclNetwork> network, ncclComm_t communicator, Stream stream, int rank,
            int size)
      : network_(std::move(network)),
        communicator_(communicator),
        stream_(stream),
        rank_(rank),
        size_(size) {}
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override { network_->close(communicator_, stream_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Stream stream() const override { return stream_; }

  void all_gather(std::span<const Buffer> buffers) override {
    as_one_launch(buffers, "all-gather", [&](const Buffer& buffer) {
      return ncclAllGather(buffer.own_slice ? buffer.own_slice : own_slice(buffer), buffer.data,
                           slice_bytes(buffer), ncclUint8, communicator_,
                           network_->handle_of(stream_));
    });
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    as_one_launch(buffers, "reduce-scatter", [&](const Buffer& buffer) {
      return ncclReduceScatter(buffer.data, own_slice(buffer), buffer.count / size_,
                               reduced_type(buffer), ncclSum, communicator_,
                               network_->handle_of(stream_));
    });
  }
  void all_reduce(std::span<const Buffer> buffers, Reduction reduction) override {
    as_one_launch(buffers, "all-reduce", [&](const Buffer& buffer) {
      return ncclAllReduce(buffer.data, buffer.data, buffer.count, reduced_type(buffer),
                           reduction == Reduction::Sum ? ncclSum : ncclMax, communicator_,
                           network_->handle_of(stream_));
    });
  }

  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    const std::array both{outgoing, incoming};
    as_one_launch(both, "pass a tensor between stages", [&](const Buffer& buffer) {
      const size_t bytes = buffer.count * size_of(buffer.dtype);
      return &buffer == both.data() ? ncclSend(buffer.data, bytes, ncclUint8, peer, communicator_,
                                               network_->handle_of(stream_))
                                    : ncclRecv(buffer.data, bytes, ncclUint8, peer, communicator_,
                                               network_->handle_of(stream_));
    });
  }

  void all_to_all(std::span<const Message> outgoing, std::span<const Message> incoming) override {
    std::vector<Buffer> buffers;
    for (const auto list : {outgoing, incoming}) {
      for (const Message& message : list) buffers.push_back(message.buffer);
    }
    as_one_launch(buffers, "all-to-all", [&](const Buffer& buffer) {
      const size_t index = &buffer - buffers.data();
      const size_t bytes = buffer.count * size_of(buffer.dtype);
      return index < outgoing.size()
                 ? ncclSend(buffer.data, bytes, ncclUint8, outgoing[index].peer, communicator_,
                            network_->handle_of(stream_))
                 : ncclRecv(buffer.data, bytes, ncclUint8, incoming[index - outgoing.size()].peer,
                            communicator_, network_->handle_of(stream_));
    });
  }

 private:
  int64_t slice_bytes(const Buffer& buffer) const {
    return buffer.count / size_ * size_of(buffer.dtype);
  }
  void* own_slice(const Buffer& buffer) const {
    return static_cast<std::byte*>(buffer.data) + rank_ * slice_bytes(buffer);
  }

  template <class Queue>
  void as_one_launch(std::span<const Buffer> buffers, const char* action, Queue queue) {
    network_->require(ncclGroupStart(), action);
    ncclResult_t status = ncclSuccess;
    for (const Buffer& buffer : buffers) {
      if (status == ncclSuccess && buffer.count > 0) status = queue(buffer);
    }
    const ncclResult_t launched = ncclGroupEnd();
    network_->require(status == ncclSuccess ? launched : status, action);
  }

  std::shared_ptr<NcclNetwork> network_;
  ncclComm_t communicator_;
  Stream stream_;
  int rank_;
  int size_;
};

/// Collectives on two streams can deadlock unless every GPU starts them in the order in which they
/// were queued. NCCL 2.26 and later see to that if asked, and still let them overlap.
bool orders_launches() {
  constexpr const char* kVariable = "NCCL_LAUNCH_ORDER_IMPLICIT";
  if (setenv(kVariable, "1", /*overwrite=*/0) != 0) throw std::bad_alloc();
  const char* value = std::getenv(kVariable);
  int version = 0;
  return ncclGetVersion(&version) == ncclSuccess && version >= 22600 && value &&
         std::string_view(value) == "1";
}

std::unique_ptr<Collective> NcclNetwork::connect(Collective& host_group, Stream stream) {
  if (!orders_launches()) stream = Stream::Communication;
  // Left to itself, NCCL takes an algorithm's buffers when a message's size first calls for it,
  // which is after the job has measured the free memory.
  if (setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0) != 0) throw std::bad_alloc();

  // The first rank's status travels with its id, so that no rank waits for one that has failed.
  struct Invitation {
    ncclUniqueId id;
    ncclResult_t status;
  };
  const int rank = host_group.rank();
  const int size = host_group.size();
  std::vector<Invitation> invitations(size);
  if (rank == 0) invitations[0].status = ncclGetUniqueId(&invitations[0].id);
  const Buffer words{invitations.data(), DType::I32, size * int64_t{sizeof(Invitation) / 4}};
  host_group.all_gather({&words, 1});
  require(invitations[0].status, "open a port for the other ranks");

  ncclComm_t communicator = nullptr;
  require(ncclCommInitRank(&communicator, size, invitations[0].id, rank), "connect the GPUs");
  auto group = std::make_unique<NcclGroup>(shared_from_this(), communicator, stream, rank, size);
  const std::lock_guard lock(mutex_);
  communicators_.insert(communicator);
  return group;
}

}  // namespace

std::shared_ptr<Network> make_network(int device_index, const Streams& streams) {
  return std::make_shared<NcclNetwork>(device_index, streams);
}

}  // namespace trainer::kernels::cuda
