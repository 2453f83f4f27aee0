#include "framework/base/installed_files.h"

#include <stdexcept>

#include <dlfcn.h>
#include <link.h>

namespace trainer {
namespace {

namespace fs = std::filesystem;

fs::path code_folder() {
  Dl_info symbol;
  link_map* file = nullptr;
  if (!dladdr1(reinterpret_cast<void*>(&code_folder), &symbol, reinterpret_cast<void**>(&file),
               RTLD_DL_LINKMAP)) {
    throw std::runtime_error("the dynamic loader cannot tell which file holds the trainer");
  }
  const bool is_the_program = file->l_name[0] == '\0';
  // The program's link is only read: an upgrade may have replaced its file since it started.
  return (is_the_program ? fs::read_symlink("/proc/self/exe") : fs::weakly_canonical(file->l_name))
      .parent_path();
}

}  // namespace

fs::path install_prefix() { return code_folder().parent_path(); }

fs::path shipped_module(const fs::path& name) {
  const fs::path beside = code_folder() / name;
  const fs::path installed = install_prefix() / "lib/trainer" / name;
  std::error_code ignored;
  return !fs::exists(beside, ignored) && fs::exists(installed, ignored) ? installed : beside;
}

}  // namespace trainer
