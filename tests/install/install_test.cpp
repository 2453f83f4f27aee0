#include "tests/install/installed.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

void check_quickstart(const Elsewhere& here, const fs::path& program, const fs::path& prefix) {
  here.output({program, "conf=quickstart", "train.steps=3", "generate.max_new_tokens=5",
               "launcher.threads=1", "run.dir=run"});
  CHECK(Run(here / "run").metric("loss").size() == 3);
  check_mentions(read_file(here / "run/config.yaml"),
                 {prefix / "share/trainer/conf/quickstart.txt"});
}

TEST_CASE("a moved prefix runs through a symlink, without the checkout") {
  const Elsewhere here;
  const fs::path prefix = here.install();
  fs::create_symlink(prefix / "bin/trainer", here / "link");
  if (here.hides_checkout()) CHECK(here.output({"ls", "-A", TRAINER_SOURCE_DIR}).empty());
  check_quickstart(here, here / "link", prefix);

  for (const char* file : {"bin/trainer", "lib/libtrainer.so"}) {
    const std::string libraries = here.output({"ldd", prefix / file});
    for (const char* part : {"libcuda", "libcublas", "libnccl", "libarrow", "not found"})
      CHECK_MESSAGE(libraries.find(part) == libraries.npos, libraries);
  }

  if (fs::exists(fs::path(BUILD_DIR) / "libtrainer_arrow.so")) {
    here.write("table.csv", "text\nthe lamp is lit\n");
    here.output({here / "link", "mode=prepare", "data.tokenizer=bytes", "data.path=table.csv",
                 "prepare.output=table.h5"});
    CHECK(fs::exists(here / "table.h5"));
  }

  const std::string complete =
      R"sh(PATH=$1/bin:$PATH; source "$1/share/bash-completion/completions/trainer"
         eval "words=($(complete -p trainer))"
         COMP_LINE='trainer conf=qui' COMP_POINT=16 ${words[-2]})sh";
  check_mentions(here.output({"bash", "-c", complete, "bash", prefix}), {"quickstart"});
}

// CTest runs these two alone, so that it can report them as skipped.
TEST_CASE("a machine with a GPU loads the prefix's CUDA module" * doctest::test_suite("module") *
          doctest::skip()) {
  const Elsewhere here;
  REQUIRE_MESSAGE(here.hides_checkout(), "skipped: it takes user namespaces");
  const fs::path prefix = here.install();
  const fs::path module = prefix / "lib/trainer/libtrainer_cuda.so";
  REQUIRE(fs::exists(module) == HAS_CUDA);
  here.write(module, "");  // which the loader refuses by name
  const Finished finished = here.run({prefix / "bin/trainer", "conf=quickstart", "run.dir=run"},
                                     {"FAKE_GPU=1", "CUDA_VISIBLE_DEVICES=0"});
  CHECK(finished.code == 2);
  check_mentions(finished.err, {module});
}

TEST_CASE("the .deb depends on its libraries but not on NVIDIA's, and runs unpacked" *
          doctest::test_suite("deb") * doctest::skip()) {
  const Elsewhere here;
  const std::string is_debians =
      R"(command -v dpkg-shlibdeps && ldd "$0" | grep -E 'libfmt.* => /(usr/)?lib/')";
  const Finished probe = Child({"sh", "-c", is_debians, trainer_program()}, here.path()).wait();
  REQUIRE_MESSAGE(probe.code == 0,
                  "skipped: it takes dpkg-dev, and a build against Debian's libraries");
  here.prepare({CPACK, "--config", fs::path(BUILD_DIR) / "CPackConfig.cmake", "-B", here.path(),
                "-D", "CPACK_DEBIAN_FILE_NAME=trainer.deb"});
  const std::string depends = here.output({"dpkg-deb", "--field", "trainer.deb", "Depends"});
  check_mentions(depends, {"openmpi-bin", "libhdf5", "libyaml-cpp", "libstdc++6"});
  for (const char* part : {"cuda", "cublas", "nccl"}) CHECK(depends.find(part) == depends.npos);

  here.prepare({"dpkg-deb", "--extract", "trainer.deb", "root"});
  const fs::path prefix = fs::canonical(here / "root/usr");
  for (const char* file :
       {"share/trainer/slurm/train.sbatch", "share/trainer/kubernetes/job.yaml",
        "share/doc/trainer/docs/keys.md", "share/bash-completion/completions/trainer",
        "include/trainer/trainer.h"})
    CHECK_MESSAGE(fs::exists(prefix / file), file);
  CHECK(fs::exists(prefix / "lib/trainer/libtrainer_cuda.so") == HAS_CUDA);
  check_quickstart(here, prefix / "bin/trainer", prefix);
}

TEST_CASE("configuring names all that is missing at once, and keeps nothing of the attempt") {
  const Elsewhere here;
  const std::string configure = R"(source "$0/tools/shell/common.sh"; configure "$@")";
  const Finished finished =
      Child({"bash", "-c", configure, TRAINER_SOURCE_DIR, here / "build",
             "-DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_yaml-cpp=ON"},
            here.path(), {"TRAINER_INSTALL=0"})
          .wait();
  CHECK(finished.code == 1);
  check_mentions(finished.err,
                 {"(Debian: libhdf5-dev, conda-forge: hdf5)", "(Debian: libyaml-cpp-dev",
                  "CMAKE_PREFIX_PATH", "environment.yml"});
  CHECK(!fs::exists(here / "build/CMakeCache.txt"));
}

TEST_CASE("a clone builds and installs, and can then be deleted" * doctest::skip(!long_run())) {
  const Elsewhere here;
  here.prepare({"git", "clone", std::string("file://") + TRAINER_SOURCE_DIR, "clone"});
  here.prepare({"clone/tools/build"});
  here.prepare({CMAKE, "--install", "clone/build", "--prefix", here / "prefix"});
  fs::remove_all(here / "clone");
  check_quickstart(here, here / "prefix/bin/trainer", fs::canonical(here / "prefix"));
}

}  // namespace
}  // namespace trainer::testing
