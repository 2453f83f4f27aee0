#include "tests/checkpoint/system_calls.h"

#include <filesystem>

#include <dlfcn.h>
#include <sys/types.h>

namespace trainer::testing {
namespace {

Interception::Hook current_hook;

std::string path_of(const char* path) { return path; }
std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

template <class Subject>
bool fails(const char* call, Subject subject) {
  const int code = current_hook ? current_hook(call, path_of(subject)) : 0;
  if (code != 0) errno = code;
  return code != 0;
}

template <class Result, class Subject, class... Rest>
Result forward(const char* call, Subject subject, Rest... rest) {
  if (fails(call, subject)) return -1;
  return reinterpret_cast<Result (*)(Subject, Rest...)>(dlsym(RTLD_NEXT, call))(subject, rest...);
}

}  // namespace

Interception::Interception(Hook hook) { current_hook = std::move(hook); }
Interception::~Interception() { current_hook = nullptr; }

// The program's own definitions take the place of the C library's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return forward<ssize_t>("pwrite", file, data, bytes, offset);
}
ssize_t pwrite64(int file, const void* data, size_t bytes, off_t offset) {
  return pwrite(file, data, bytes, offset);
}
int fsync(int file) { return fails("fsync", file) ? -1 : 0; }
int flock(int file, int operation) noexcept { return forward<int>("flock", file, operation); }
int mkdir(const char* path, mode_t mode) noexcept { return forward<int>("mkdir", path, mode); }
int rename(const char* from, const char* to) noexcept { return forward<int>("rename", from, to); }
int link(const char* from, const char* to) noexcept { return forward<int>("link", from, to); }
int remove(const char* path) noexcept { return forward<int>("remove", path); }
int unlinkat(int folder, const char* name, int flags) noexcept {
  return forward<int>("unlinkat", folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace trainer::testing
