#include <random>

#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

using namespace std::string_view_literals;

struct TextFixture : DataFixture {
  TextFixture() { options.tokenizer = "chars"; }
};

TEST_CASE_FIXTURE(TextFixture, "characters are code points, sorted, from both splits") {
  use("train.txt", "b😀é a\n");
  options.val_path = {dir.write("val.txt", "日a\n")};
  const TokenData data = open();
  CHECK(data.tokenizer->vocab_size() == 7);
  CHECK(data.tokenizer->decode(rising(0, 7)) == "\n abé日😀");
  CHECK(tokens_of(*data.splits.train) == Ids{3, 6, 4, 1, 2, 0});
  CHECK(tokens_of(*data.splits.validation) == Ids{5, 2, 0});

  request.for_training = false;
  CHECK(tokens_of(*open().splits.validation) == Ids{5, 2, 0});
}

TEST_CASE_FIXTURE(TextFixture, "bytes are those of UTF-8") {
  use("a.txt", "é\n");
  options.tokenizer = "bytes";
  CHECK(training_tokens() == Ids{0xC3, 0xA9, '\n'});
  CHECK(open().tokenizer->vocab_size() == 256);
  request.vocab_size = 128;
  check_refused({"a.txt", "token 0 ", "id 195"});
}

TEST_CASE_FIXTURE(TextFixture, "how an editor saved the text changes nothing") {
  for (const char* tokenizer : {"bytes", "chars"}) {
    options.tokenizer = tokenizer;
    use("clean.txt", "one\n\ntwö\n");
    const std::string clean = fingerprint();
    for (const char* saved : {"\xEF\xBB\xBFone\n\ntwö\n", "one\r\n\r\ntwö\r\n", "one\r\rtwö\r",
                              "one\n\ntwö", "\xEF\xBB\xBFone\r\n\ntwö"}) {
      use("saved.txt", saved);
      CHECK(open().tokenizer->decode(training_tokens()) == "one\n\ntwö\n");
      CHECK(fingerprint() == clean);
    }
    options.path = {dir.write("1.txt", "one"), dir.write("2.txt", ""),
                    dir.write("3.txt", "\xEF\xBB\xBF\r\ntwö")};
    CHECK(fingerprint() == clean);
  }
}

TEST_CASE_FIXTURE(TextFixture, "text that is not UTF-8 is refused with its position") {
  for (const char* tokenizer : {"bytes", "chars"}) {
    options.tokenizer = tokenizer;
    // Latin-1, a stray continuation, an overlong form, a surrogate, beyond Unicode, truncated.
    for (const char* bad :
         {"\xE9 ", "\x80", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE6\x97"}) {
      use("bad.txt", std::string("one\r\nöx") + bad);
      check_refused({"bad.txt", "line 2, column 3", "UTF-8"});
    }
    for (const auto wide : {"\xFF\xFEh\0i\0"sv, "\xFE\xFF\0h\0i"sv, "h\0i\0"sv}) {
      use("wide.txt", wide);
      check_refused({"wide.txt", "line 1", "UTF-16"});
    }
  }
}

TEST_CASE_FIXTURE(TextFixture, "any bytes are either refused or decode to what was saved") {
  const std::array pieces{"a", "é", "日", "😀", "\n", "\t", "\"", "\\", "\xC3", "\xA9"};
  std::mt19937 random(3);
  int accepted = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    for (int piece = 0; piece < 6; ++piece) text += pieces[random() % pieces.size()];
    use("a.txt", text += '\n');
    try {
      const auto restored = tokenizer::Tokenizer::restore(open().tokenizer->serialize());
      CHECK(restored->decode(training_tokens()) == text);
      ++accepted;
    } catch (const InputError& error) {
      testing::check_mentions(error.what(), {"a.txt", "not valid UTF-8"});
    }
  }
  CHECK(accepted > 50);
  CHECK(accepted < 250);
}

TEST_CASE_FIXTURE(TextFixture, "the model's characters are kept, and a new one is named") {
  use("first.txt", "abc\n");
  request.tokenizer = open().tokenizer;
  for (const char* tokenizer : {"auto", "chars"}) {
    options.tokenizer = tokenizer;
    use("second.txt", "cc\n");
    CHECK(training_tokens() == Ids{3, 3, 0});
    use("second.txt", "cc\nbé\n");
    check_refused({"second.txt", "line 2, column 2", "'é'", "U+00E9"});
    use("second.txt", "A\n");
    check_refused({"U+0041"});
  }
  request.tokenizer = tokenizer::Tokenizer::restore(R"({"type":"bytes"})");
  CHECK(training_tokens() == Ids{1, 0});
}

TEST_CASE_FIXTURE(TextFixture, "text needs a tokenizer and token files do not") {
  use("a.txt", "abc\n");
  for (const char* tokenizer : {"auto", "gpt2/tokenizer.json", "char"}) {
    options.tokenizer = tokenizer;
    check_refused({"data.tokenizer=bytes", "chars"});
  }
  use("a.bin", packed<uint16_t>({1, 2, 3}));
  for (const char* tokenizer : {"auto", "chars"}) {
    options.tokenizer = tokenizer;
    CHECK(open().tokenizer == nullptr);
  }
  options.val_path = {dir / "a.txt"};
  check_refused({"a.bin", "would not match"});
}

TEST_CASE_FIXTURE(TextFixture, "texts with the same ids but other characters differ") {
  use("a.txt", "abab\n");
  const std::string first = fingerprint();
  use("a.txt", "cdcd\n");
  CHECK(fingerprint() != first);
}

TEST_CASE("tokenizers keep the form that checkpoints hold") {
  for (const std::string saved :
       {R"({"type":"bytes"})", R"({"characters":"\naé","type":"chars"})"}) {
    const auto tokenizer = tokenizer::Tokenizer::restore(saved);
    CHECK(tokenizer->serialize() == saved);
    CHECK(tokenizer->decode(tokenizer->encode("éa\n")) == "éa\n");
    CHECK(tokenizer->decode(Ids{-1, 256}) == "\uFFFD\uFFFD");
  }
  for (const char* saved : {"", "[]", R"({"type":"chars"})", R"({"type":"unigram"})"}) {
    CHECK_THROWS_AS(tokenizer::Tokenizer::restore(saved), InputError);
  }
}

}  // namespace
}  // namespace trainer::data
