#include <array>
#include <cstdio>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include <fmt/core.h>
#include <nccl.h>

#include "kernels/cuda/network.h"
#include "kernels/cuda/runtime.h"

namespace trainer::kernels::cuda {
namespace {

class NcclNetwork final : public Network, public std::enable_shared_from_this<NcclNetwork> {
 public:
  explicit NcclNetwork(std::shared_ptr<CUstream_st> stream) : stream_(std::move(stream)) {}

  cudaStream_t stream() const { return stream_.get(); }

  /// Throws unless `status` is success, and remembers that queued collectives may never end.
  void require(ncclResult_t status, const char* action) {
    if (status == ncclSuccess) return;
    failed_ = true;
    throw std::runtime_error(fmt::format("NCCL failed to {}: {}. {} (NCCL_DEBUG=WARN says more)",
                                         action, ncclGetErrorString(status),
                                         ncclGetLastError(nullptr)));
  }

  std::unique_ptr<Collective> connect(Collective& host_group) override;

  void wait_for(cudaEvent_t event) override {
    cudaError_t status = cudaEventQuery(event);
    for (; status == cudaErrorNotReady; status = cudaEventQuery(event)) {
      for (ncclComm_t communicator : communicators_) {
        ncclResult_t health = ncclSuccess;
        require(ncclCommGetAsyncError(communicator, &health), "report its state");
        if (health != ncclInProgress) require(health, "finish a collective");
      }
      std::this_thread::yield();
    }
    check(status, "finish its work");
  }

  /// Lets the communicator's work finish, unless the job is failing: its peers may be gone.
  void close(ncclComm_t communicator) noexcept {
    if (std::uncaught_exceptions() > 0) failed_ = true;
    try {
      if (!failed_) wait_for(record_event(stream()).get());
    } catch (const std::exception& error) {
      failed_ = true;
      std::fprintf(stderr, "warning: %s\n", error.what());
    }
    communicators_.erase(communicator);
    const ncclResult_t status =
        failed_ ? ncclCommAbort(communicator) : ncclCommDestroy(communicator);
    if (status != ncclSuccess) {
      std::fprintf(stderr, "warning: NCCL failed to close: %s\n", ncclGetErrorString(status));
    }
  }

 private:
  std::shared_ptr<CUstream_st> stream_;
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
  NcclGroup(std::shared_ptr<NcclNetwork> network, ncclComm_t communicator, int rank, int size)
      : network_(std::move(network)), communicator_(communicator), rank_(rank), size_(size) {}
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override { network_->close(communicator_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(std::span<const Buffer> buffers) override {
    as_one_launch(buffers, "all-gather", [&](const Buffer& buffer) {
      return ncclAllGather(buffer.own_slice ? buffer.own_slice : own_slice(buffer), buffer.data,
                           slice_bytes(buffer), ncclUint8, communicator_, network_->stream());
    });
  }
  void reduce_scatter(std::span<const Buffer> buffers) override {
    as_one_launch(buffers, "reduce-scatter", [&](const Buffer& buffer) {
      return ncclReduceScatter(buffer.data, own_slice(buffer), buffer.count / size_,
                               reduced_type(buffer), ncclSum, communicator_, network_->stream());
    });
  }
  void all_reduce(std::span<const Buffer> buffers, Reduction reduction) override {
    as_one_launch(buffers, "all-reduce", [&](const Buffer& buffer) {
      return ncclAllReduce(buffer.data, buffer.data, buffer.count, reduced_type(buffer),
                           reduction == Reduction::Sum ? ncclSum : ncclMax, communicator_,
                           network_->stream());
    });
  }

  void exchange(int peer, const Buffer& outgoing, const Buffer& incoming) override {
    const std::array both{outgoing, incoming};
    as_one_launch(both, "pass a tensor between stages", [&](const Buffer& buffer) {
      const size_t bytes = buffer.count * size_of(buffer.dtype);
      return &buffer == both.data()
                 ? ncclSend(buffer.data, bytes, ncclUint8, peer, communicator_, network_->stream())
                 : ncclRecv(buffer.data, bytes, ncclUint8, peer, communicator_, network_->stream());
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
  int rank_;
  int size_;
};

std::unique_ptr<Collective> NcclNetwork::connect(Collective& host_group) {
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
  auto group = std::make_unique<NcclGroup>(shared_from_this(), communicator, rank, size);
  communicators_.insert(communicator);
  return group;
}

}  // namespace

std::shared_ptr<Network> make_network(const std::shared_ptr<CUstream_st>& stream) {
  return std::make_shared<NcclNetwork>(stream);
}

}  // namespace trainer::kernels::cuda
