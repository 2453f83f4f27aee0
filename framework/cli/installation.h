#pragma once

// What this program is, and where its parts are.

#include <filesystem>
#include <string>

namespace trainer::cli {

std::string version();
std::filesystem::path executable();
/// The prefix's `share/trainer/conf`, else the source tree's `conf`.
std::filesystem::path shipped_conf_dir();
/// The folder that a program gave to `run`, made absolute; empty if it gave none.
std::filesystem::path own_conf_dir(const std::filesystem::path& given);
/// That of the MPI this program was built with, else the one on PATH.
std::string mpirun();

}  // namespace trainer::cli
