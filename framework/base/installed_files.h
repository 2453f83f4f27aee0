#pragma once

// Finds what was installed with this code, from wherever the prefix now is.

#include <filesystem>

namespace trainer {

/// The folder above that of the program or, in a program that links it, of libtrainer.so.
std::filesystem::path install_prefix();
/// The module beside this code, as in a build folder, else the installed one. It may not exist.
std::filesystem::path shipped_module(const std::filesystem::path& name);

}  // namespace trainer
