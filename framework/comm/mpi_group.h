#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include <mpi.h>

#include "kernels/api/collective.h"

namespace trainer::comm {

/// An MPI communicator. It waits by polling and sleeping: MPI's own waits spin, and would take a
/// core from the kernels.
class MpiGroup final : public kernels::Collective {
 public:
  /// Starts MPI, which ends when this group and all that are split from it are gone. Its end
  /// waits `timeout_seconds` for the other ranks.
  static std::unique_ptr<MpiGroup> start(double timeout_seconds);

  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() override;

  std::unique_ptr<MpiGroup> split(int color) const;
  std::unique_ptr<MpiGroup> split_by_machine() const;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void all_gather(std::span<const kernels::Buffer> buffers) override;
  void reduce_scatter(std::span<const kernels::Buffer> buffers) override;
  void all_reduce(std::span<const kernels::Buffer> buffers, kernels::Reduction reduction) override;
  void exchange(int peer, const kernels::Buffer& outgoing,
                const kernels::Buffer& incoming) override;
  void all_to_all(std::span<const kernels::Message> outgoing,
                  std::span<const kernels::Message> incoming) override;

  void sum(std::span<int64_t> values);
  void broadcast(std::span<std::byte> bytes, int root);
  void send(int to, std::span<const std::byte> bytes);
  void receive(int from, std::span<std::byte> bytes);
  void exchange(int to, std::span<const std::byte> outgoing, int from,
                std::span<std::byte> incoming);

  /// Sends a small positive number, and does not wait. Any thread may.
  void notify(int to, int notice);
  /// The next notice, if it has come. `from` must not change.
  std::optional<int> take_notice(int from);

  /// Sends a copy of a short message, and does not wait.
  void send_detached(int to, std::span<const std::byte> bytes);
  /// Takes such a message from any rank, if one has come, and returns its sender.
  std::optional<int> try_receive(std::span<std::byte> bytes);
  /// Forgets the detached sends that have ended, and says whether all have.
  bool reap_sends();

  [[noreturn]] void abort(int exit_code);

 private:
  struct Library;
  struct DetachedSend {
    std::vector<std::byte> bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MpiGroup(std::shared_ptr<Library> library, MPI_Comm comm);
  void post_send(int to, std::span<const std::byte> bytes);
  void post_receive(int from, std::span<std::byte> bytes);
  void finish();
  void sum_narrow(const kernels::Buffer& buffer);

  std::shared_ptr<Library> library_;
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> requests_;
  std::list<DetachedSend> detached_;
  MPI_Request awaited_notice_ = MPI_REQUEST_NULL;
  std::vector<std::byte> incoming_;
  std::vector<float> widened_;
};

}  // namespace trainer::comm
