#include "tests/system/harness.h"

namespace trainer::testing {
namespace {

TEST_CASE("a build without Gloo refuses a launcher without MPI, and says what to install") {
  Workspace space;
  space.environment = {"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1"};
  space.refuses({"conf=quickstart"}, {"libgloo-dev", "launcher.nproc"});
  space.environment = {"TRAINER_TRANSPORT=gloo"};
  space.refuses({"conf=quickstart", "launcher.nproc=2"}, {"libgloo-dev"});
}

}  // namespace
}  // namespace trainer::testing
