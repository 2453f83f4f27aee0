#include "tests/install/installed.h"

namespace trainer::testing {

namespace fs = std::filesystem;

namespace {

Words hiding() {
  return {"unshare",          "--map-root-user",
          "--mount",          std::string(TRAINER_SOURCE_DIR) + "/tests/install/hidden",
          TRAINER_SOURCE_DIR, BUILD_DIR};
}

Finished succeeded(Finished finished) {
  REQUIRE_MESSAGE(finished.code == 0, finished.out, finished.err);
  return finished;
}

}  // namespace

Finished Elsewhere::prepare(const Words& command) const {
  return succeeded(Child(command, path()).wait());
}

fs::path Elsewhere::install() const {
  prepare({CMAKE, "--install", BUILD_DIR, "--prefix", path() / "first"});
  fs::rename(path() / "first", path() / "moved prefix");
  return fs::canonical(path() / "moved prefix");
}

bool Elsewhere::hides_checkout() const {
  static const bool hides = [&] {
    const Finished attempt = Child(hiding() + Words{"true"}, path()).wait();
    if (attempt.code != 0) MESSAGE("the checkout stays visible: ", attempt.err);
    return attempt.code == 0;
  }();
  return hides;
}

Finished Elsewhere::run(const Words& command, const Words& environment) const {
  // In the namespace every user is root, and Open MPI names its scratch folder after the user.
  const Words usual{"TMPDIR=" + path().string(), "OMP_NUM_THREADS=1"};
  return Child(hides_checkout() ? hiding() + command : command, path(), usual + environment).wait();
}

std::string Elsewhere::output(const Words& command) const { return succeeded(run(command)).out; }

}  // namespace trainer::testing
