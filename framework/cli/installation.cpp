#include "framework/cli/installation.h"

#include <unistd.h>

namespace trainer::cli {

namespace fs = std::filesystem;

std::string version() { return TRAINER_VERSION; }

fs::path executable() { return fs::read_symlink("/proc/self/exe"); }

fs::path shipped_conf_dir() {
  const fs::path installed = executable().parent_path().parent_path() / "share/trainer/conf";
  std::error_code ignored;
  return fs::is_directory(installed, ignored) ? installed : TRAINER_SOURCE_CONF;
}

std::string mpirun() { return access(TRAINER_MPIRUN, X_OK) == 0 ? TRAINER_MPIRUN : "mpirun"; }

}  // namespace trainer::cli
