#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

/// For two sequences, of two tokens and of one, which are one document.
std::string index_of(char type, int32_t width) {
  return std::string("MMIDIDX\0\0", 9) + packed<uint64_t>({1}) + type + packed<uint64_t>({2, 2}) +
         packed<int32_t>({2, 1}) + packed<int64_t>({0, 2 * width}) + packed<int64_t>({0, 2});
}

TEST_CASE_FIXTURE(DataFixture, "a Megatron data set is named by either file, or by its folder") {
  const auto bin = dir.write("a.bin", packed<int32_t>({70000, 2, 3}));
  const auto idx = dir.write("a.idx", index_of(4, 4));
  for (const auto& path : {bin, idx, dir.path(), dir / "a.*"}) {
    options.path = {path};
    CHECK(training_tokens() == Ids{70000, 2, 3});
  }
  dir.write("b.bin", packed<uint16_t>({65535, 5, 6}));
  dir.write("b.idx", index_of(8, 2));
  options.path = {dir.path()};
  CHECK(training_tokens() == Ids{70000, 2, 3, 65535, 5, 6});
}

TEST_CASE_FIXTURE(DataFixture, "a Megatron index must describe the tokens beside it") {
  use("a.bin", packed<uint16_t>({1, 2, 3}));
  const std::string whole = index_of(8, 2);
  for (size_t size = 0; size < whole.size(); ++size) {
    dir.write("a.idx", whole.substr(0, size));
    check_refused({"a.idx", "again"});
  }
  dir.write("a.idx", index_of(7, 4));
  check_refused({"a.idx", "dtype code 7"});
  dir.write("a.idx", index_of(4, 4));
  check_refused({"a.bin", "6 bytes", "a.idx", "12"});
  use("alone.idx", whole);
  check_refused({"alone.idx", "Megatron", ".bin"});
}

}  // namespace
}  // namespace trainer::data
