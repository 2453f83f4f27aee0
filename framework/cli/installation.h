#pragma once

// What this program is, and where its parts are.

#include <filesystem>
#include <string>

namespace trainer::cli {

std::string version();
std::filesystem::path executable();
/// `../share/trainer/conf` from the executable, else the source tree's `conf`.
std::filesystem::path shipped_conf_dir();
/// That of the MPI this program was built with, else the one on PATH.
std::string mpirun();

}  // namespace trainer::cli
