#pragma once

#include "tests/install/installed.h"

namespace trainer::testing {

/// The installed copy of a project of examples/, built against the prefix alone.
struct Example : Elsewhere {
  explicit Example(const std::string& name) : prefix(install()), program(path() / "build" / name) {
    output({CMAKE, "-S", prefix / "share/doc/trainer/examples" / name, "-B", "build",
            "-DCMAKE_PREFIX_PATH=" + prefix.string(),
            std::string("-DCMAKE_CXX_COMPILER=") + COMPILER,
            WERROR ? "-DCMAKE_CXX_FLAGS=-Wall -Werror" : "-DCMAKE_CXX_FLAGS="});
    output({CMAKE, "--build", "build"});
  }

  std::filesystem::path prefix, program;
};

}  // namespace trainer::testing
