#include "framework/data/mapped_file.h"

#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "framework/config/error.h"

namespace trainer::data {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const auto require = [this](bool done, std::string_view remedy) {
    if (done) return;
    const std::string cause = std::generic_category().message(errno);
    reject("{}: cannot be read: {}. {}", path_.string(), cause, remedy);
  };

  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  require(descriptor >= 0, "Check the path and its permissions.");
  const auto close_file = [](const int* opened) { close(*opened); };
  const std::unique_ptr<const int, decltype(close_file)> release(&descriptor, close_file);

  struct stat status {};
  require(fstat(descriptor, &status) == 0, "Check the file system.");
  if (!S_ISREG(status.st_mode)) {
    reject("{}: is a pipe or a device, but data is read many times. Save it to a file.",
           path_.string());
  }
  size_ = status.st_size;
  if (size_ == 0) return;

  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  require(start != MAP_FAILED,  // NOLINT(performance-no-int-to-ptr): the system's own constant
          "Data files are mapped into memory: check ulimit -v and vm.max_map_count, or copy the "
          "data to a local disk.");
  start_.reset(static_cast<char*>(start), [size = size_](char* first) { munmap(first, size); });
}

void MappedFile::expect_random_reads() const {
  // Only a hint: reading works without it.
  if (start_) madvise(const_cast<char*>(start_.get()), size_, MADV_RANDOM);
}

}  // namespace trainer::data
