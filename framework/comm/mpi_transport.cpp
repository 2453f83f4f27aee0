#include "framework/comm/mpi_transport.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <list>
#include <stdexcept>
#include <thread>
#include <vector>

#include <fmt/core.h>
#include <mpi.h>

#include "framework/base/log.h"
#include "framework/comm/stand_in_home.h"
#include "framework/comm/watchdog.h"

namespace trainer::comm {
namespace {

constexpr size_t kLargestMessage = 1L << 30;  // MPI counts are ints

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (MPI_Error_string(status, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw std::runtime_error(
      fmt::format("{} failed: {}", call, std::string_view(text.data(), length)));
}

int count_from(size_t first, size_t total) {
  return static_cast<int>(std::min(kLargestMessage, total - first));
}

class Library {
 public:
  explicit Library(double timeout_seconds) : timeout_seconds_(timeout_seconds) {
    const auto deadline = set_deadline(
        timeout_seconds,
        fmt::format("not every rank has started within {} s; look for a stuck one, or raise "
                    "launcher.timeout",
                    timeout_seconds));
    int provided = 0;
    set_stand_in_home();
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
    unset_stand_in_home();
    if (provided < MPI_THREAD_MULTIPLE) {
      throw std::runtime_error("this MPI lacks MPI_THREAD_MULTIPLE; build against one that has it");
    }
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    const auto deadline = set_deadline(
        timeout_seconds_,
        fmt::format("the work is done, but a rank has not ended within {} s", timeout_seconds_));
    if (MPI_Finalize() != MPI_SUCCESS) logging::warn("MPI_Finalize failed");
  }

 private:
  double timeout_seconds_;
};

/// A communicator.
class MpiTransport final : public Transport {
 public:
  MpiTransport(std::shared_ptr<Library> library, MPI_Comm comm)
      : library_(std::move(library)), comm_(comm) {
    check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
  }
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override {
    if (comm_ != MPI_COMM_WORLD && MPI_Comm_free(&comm_) != MPI_SUCCESS)
      logging::warn("MPI_Comm_free failed");
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transport> split(std::span<const int64_t> colors) override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(comm_, static_cast<int>(colors[rank_]), rank_, &part), "MPI_Comm_split");
    return std::make_unique<MpiTransport>(library_, part);
  }

  std::unique_ptr<Transport> split_by_machine() override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part),
          "MPI_Comm_split_type");
    return std::make_unique<MpiTransport>(library_, part);
  }

  void post_send(int to, std::span<const std::byte> bytes) override {
    for (size_t first = 0; first < bytes.size(); first += kLargestMessage) {
      check(MPI_Isend(&bytes[first], count_from(first, bytes.size()), MPI_BYTE, to, 0, comm_,
                      &requests_.emplace_back()),
            "MPI_Isend");
    }
  }

  void post_receive(int from, std::span<std::byte> bytes) override {
    for (size_t first = 0; first < bytes.size(); first += kLargestMessage) {
      check(MPI_Irecv(&bytes[first], count_from(first, bytes.size()), MPI_BYTE, from, 0, comm_,
                      &requests_.emplace_back()),
            "MPI_Irecv");
    }
  }

  // It polls and sleeps, because MPI's own waits spin.
  void finish() override {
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

  // A notice is the tag of an empty message.
  void notify(int to, uint8_t notice) override {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Isend(nullptr, 0, MPI_BYTE, to, notice, comm_, &request), "MPI_Isend");
    check(MPI_Request_free(&request), "MPI_Request_free");
  }

  std::optional<int> take_notice(int from) override {
    if (awaited_notice_ == MPI_REQUEST_NULL) {
      check(MPI_Irecv(nullptr, 0, MPI_BYTE, from, MPI_ANY_TAG, comm_, &awaited_notice_),
            "MPI_Irecv");
    }
    int done = 0;
    MPI_Status status{};
    check(MPI_Test(&awaited_notice_, &done, &status), "MPI_Test");
    return done != 0 ? std::optional(status.MPI_TAG) : std::nullopt;
  }

  void send_detached(int to, std::span<const std::byte> bytes) override {
    DetachedSend& send = detached_.emplace_back(DetachedSend{{bytes.begin(), bytes.end()}});
    check(MPI_Isend(send.bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, 0, comm_,
                    &send.request),
          "MPI_Isend");
  }

  std::optional<int> try_receive(std::span<std::byte> bytes) override {
    int found = 0;
    MPI_Status status{};
    check(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_, &found, &status), "MPI_Iprobe");
    if (found == 0) return std::nullopt;
    post_receive(status.MPI_SOURCE, bytes);
    finish();
    return status.MPI_SOURCE;
  }

  bool reap_sends() override {
    detached_.remove_if([](DetachedSend& send) {
      int done = 0;
      check(MPI_Test(&send.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
      return done != 0;
    });
    return detached_.empty();
  }

  bool has_hung_up(int /*rank*/) override { return false; }  // MPI does not tell

  [[noreturn]] void abort(int exit_code) override {
    MPI_Abort(comm_, exit_code);
    std::_Exit(exit_code);  // MPI_Abort returns only if it failed
  }

 private:
  struct DetachedSend {
    std::vector<std::byte> bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  std::shared_ptr<Library> library_;
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> requests_;
  std::list<DetachedSend> detached_;
  MPI_Request awaited_notice_ = MPI_REQUEST_NULL;
};

}  // namespace

std::unique_ptr<Transport> start_mpi(double timeout_seconds) {
  return std::make_unique<MpiTransport>(std::make_shared<Library>(timeout_seconds), MPI_COMM_WORLD);
}

bool is_open_mpi() {
#ifdef OPEN_MPI
  return true;
#else
  return false;
#endif
}

}  // namespace trainer::comm
