// A checkpoint of each released format. These files are never rewritten.

#include <fstream>
#include <iterator>

#include "tests/system/harness.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a checkpoint of every released format opens whole and continues its run") {
  int formats = 0;
  for (const auto& entry :
       fs::directory_iterator(fs::path(TRAINER_SOURCE_DIR) / "tests/system/formats")) {
    INFO(entry.path().string());
    ++formats;
    const Workspace space;
    fs::copy(entry.path(), space.path(), fs::copy_options::recursive);
    const Words job{"conf=job.yaml", "checkpoint.resume=step-00000004"};
    CHECK(space.run(job + Words{"mode=verify"}).code == 0);

    // The stored losses are in fp32, in which processors agree closely.
    std::ifstream stored(entry.path() / "next_losses.txt");
    const std::vector<double> expected{std::istream_iterator<double>(stored), {}};
    CHECK(worst_difference(space.train("fp32", job + Words{"fp8.enabled=false"}).metric("loss"),
                           expected) < 1e-5);

    if (entry.path().filename() != "1") continue;  // only that one has FP8 scales
    const Run fp8 = space.train("fp8", job + Words{"train.stop_at_step=5"});
    for (const auto& [name, values] : fp8.tensors(5, "fp8/")) {
      for (const float value : values) CHECK(value > 0);  // a history of 4 is full
    }
  }
  CHECK(formats == 2);
}

}  // namespace
}  // namespace trainer::testing
