#include "framework/io/mapped_file.h"

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "framework/base/error.h"
#include "framework/io/descriptor.h"

namespace trainer {
namespace {

/// The deleter of a mapping, which every part of it can reach.
struct Mapping {
  size_t size;
  /// A file that is truncated within a page reads as zeros up to the page's end, with no signal. So
  /// its last byte that is not zero is watched, or the first of its last page.
  const char* watched;
  char value;

  void operator()(const char* first) const { munmap(const_cast<char*>(first), size); }
};

Mapping describe_mapping(const char* first, size_t size) {
  const size_t last_page = (size - 1) / sysconf(_SC_PAGESIZE) * sysconf(_SC_PAGESIZE);
  size_t at = size - 1;
  while (at > last_page && first[at] == 0) --at;
  return {size, first + at, first[at]};
}

thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction earlier_action;

void on_bus_error(int signal) {
  if (way_out) siglongjmp(*way_out, 1);
  sigaction(signal, &earlier_action, nullptr);
  std::raise(signal);
}

bool catch_bus_errors() {
  struct sigaction action {};
  action.sa_handler = on_bus_error;
  action.sa_flags = SA_NODEFER;  // so that leaving the handler needs no system call
  return sigaction(SIGBUS, &action, &earlier_action) == 0;
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path, Lock lock) : path_(std::move(path)) {
  const auto require = [this](bool done, std::string_view remedy) {
    if (done) return;
    const std::string cause = std::generic_category().message(errno);
    reject("{}: cannot be read: {}. {}", path_.string(), cause, remedy);
  };

  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const Descriptor descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  require(descriptor >= 0, "Check the path and its permissions.");

  struct stat status {};
  require(fstat(descriptor, &status) == 0, "Check the file system.");
  if (!S_ISREG(status.st_mode)) {
    reject("{}: is a pipe or a device, but data is read many times. Save it to a file.",
           path_.string());
  }
  size_ = status.st_size;
  if (size_ == 0) return;
  if (lock == Lock::Shared) flock(descriptor, LOCK_SH | LOCK_NB);  // Reading works without it.

  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  require(start != MAP_FAILED,  // NOLINT(performance-no-int-to-ptr): the system's own constant
          "Data files are mapped into memory: check ulimit -v and vm.max_map_count, or copy the "
          "data to a local disk.");
  const char* first = static_cast<char*>(start);
  start_.reset(first, describe_mapping(first, size_));
}

void MappedFile::expect_random_reads() const {
  // Only a hint: reading works without it.
  if (start_) madvise(const_cast<char*>(start_.get()), size_, MADV_RANDOM);
}

bool copy_intact(const Bytes& part, void* out) {
  [[maybe_unused]] static const bool is_catching = catch_bus_errors();
  const Mapping* const mapping = std::get_deleter<Mapping>(part.start);
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(out, part.start.get(), part.size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool is_intact = !mapping || *mapping->watched == mapping->value;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  way_out = nullptr;
  return is_intact;
}

}  // namespace trainer
