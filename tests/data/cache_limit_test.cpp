#include <thread>

#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

struct LimitFixture : DataFixture {
  LimitFixture() {
    options.tokenizer = "bytes";
    options.work.min_cached_bytes = 0;
    options.cache_limit = "50KB";  // for two entries
    options.work.note = [this](const std::string& line) {
      made += line.find("once, to keep") != std::string::npos ? 1 : 0;
    };
    for (const char letter : {'a', 'b', 'c', 'd'})
      dir.write(std::string{letter}, std::string(10'000, letter));
  }

  TokenData open_file(char letter) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a tick of the files' clock
    options.path = {dir / std::string{letter}};
    return open();
  }
  bool was_cached(char letter) {
    const int before = made;
    open_file(letter);
    return made == before;
  }

  int made = 0;
};

TEST_CASE_FIXTURE(LimitFixture,
                  "the cache drops the entry that was used longest ago, and only entries") {
  const std::array others{dir.write(".cache/notes.tokens", std::string(99'000, 'x')),
                          dir.write(".cache/" + std::string(32, 'a') + ".jpg", "x")};
  for (const char letter : {'a', 'b', 'a', 'c'}) open_file(letter);
  CHECK(was_cached('a'));
  CHECK(was_cached('c'));
  CHECK_FALSE(was_cached('b'));
  for (const auto& file : others) CHECK(exists(file));
}

TEST_CASE_FIXTURE(LimitFixture, "entries in use stay, even above the limit") {
  options.cache_limit = "1KB";
  open_file('b');
  {
    const TokenData found = open_file('b');
    const TokenData made_now = open_file('a');
    open_file('c');
    CHECK(was_cached('a'));
    CHECK(was_cached('b'));
  }
  open_file('d');
  CHECK(was_cached('d'));
  CHECK_FALSE(was_cached('a'));
}

TEST_CASE_FIXTURE(LimitFixture, "without a limit nothing is dropped") {
  options.cache_limit.reset();
  for (const char letter : {'a', 'b', 'c', 'd'}) open_file(letter);
  CHECK(was_cached('a'));
}

}  // namespace
}  // namespace trainer::data
