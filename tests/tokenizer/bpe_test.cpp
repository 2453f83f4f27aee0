#include "framework/config/yaml.h"
#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

using config::Node;

Ids ids_in(const Node& list) {
  Ids ids;
  for (const Node& id : list.items()) ids.push_back(static_cast<int32_t>(id.integer()));
  return ids;
}

/// A tokenizer of a, b and c. `parts` are more keys of the file, and `model` more of its model.
std::shared_ptr<const tokenizer::Tokenizer> tiny(const std::string& parts,
                                                 const std::string& model = "") {
  return tokenizer::Tokenizer::from_files(
      {{"tokenizer.json", "{" + parts + R"("model": {"vocab": {"a": 0, "b": 1, "c": 2, "ab": 70000},
                                                     "merges": ["a b"])" +
                              model + "}}"}},
      "org/model");
}

void check_unusable(const std::shared_ptr<const tokenizer::Tokenizer>& tokenizer,
                    const std::string& cause) {
  testing::check_mentions(testing::message_of<InputError>([&] { tokenizer->encode("a"); }),
                          {"tokenizer.json", "org/model", cause});
}

TEST_CASE("each kind of pipeline gives the ids and the text that the tokenizers library does") {
  const Node expected = config::parse_json(testing::read_file(tokenizer_path("expected")), "ids");
  const Node::List& texts = expected.child("texts")->items();
  REQUIRE(expected.child("tokenizers")->entries().size() == 7);
  for (const auto& entry : expected.child("tokenizers")->entries()) {
    INFO(entry.first);
    const Node& library = entry.second;
    const auto tokenizer = tokenizer::Tokenizer::from_path(tokenizer_path(entry.first));
    CHECK(tokenizer->vocab_size() == library.child("size")->integer());
    for (size_t at = 0; at < texts.size(); ++at) {
      INFO(texts[at].text());
      CHECK(tokenizer->encode(texts[at].text()) == ids_in(library.child("ids")->items()[at]));
    }
    CHECK(tokenizer->encode_prompt(texts[2].text()) == ids_in(*library.child("prompt")));
    // Its missing bytes leave broken characters, which the library replaces and this does not.
    if (entry.first == "digits") continue;
    for (size_t at = 0; const Node& decoded : library.child("decoded")->items()) {
      CHECK(tokenizer->decode(tokenizer->encode(texts[2 + at++].text())) == decoded.text());
    }
  }
}

TEST_CASE("a text that is merged in many batches has the ids of its parts") {
  for (const char* name : {"llama3", "llama2"}) {
    const auto tokenizer = tokenizer::Tokenizer::from_path(tokenizer_path(name));
    std::string text;
    Ids expected;
    for (int part = 0; text.size() < 200'000; ++part) {
      const std::string line =
          fmt::format("The keeper's lamp {} é{:=>{}}</s>", part, "", part % 99);
      text += line;
      std::ranges::copy(tokenizer->encode(line), std::back_inserter(expected));
    }
    CHECK(tokenizer->encode(text) == expected);
  }
}

TEST_CASE("merges may be strings or pairs") {
  CHECK(tiny("")->encode("abcab") == Ids{70000, 2, 70000});
  CHECK(tiny("", R"(, "merges": [["a", "b"]])")->encode("abcab") == Ids{70000, 2, 70000});
}

TEST_CASE("a very long word or run of spaces comes back whole") {
  const auto tokenizer = tokenizer::Tokenizer::from_path(tokenizer_path("llama3"));
  for (const char letter : {'a', ' ', '\n'}) {
    const std::string text = std::string(200'000, letter) + "x";
    CHECK(tokenizer->decode(tokenizer->encode(text)) == text);
  }
}

TEST_CASE("a prompt has one BOS if the model uses one, and streamed tokens keep their spaces") {
  const auto llama = tokenizer::Tokenizer::from_path(tokenizer_path("llama2"));
  for (const char* prompt : {"", "lamp", "<s>lamp", "<s><s>lamp"}) {
    const Ids ids = llama->encode_prompt(prompt);
    CHECK(ids.at(0) == kBos);
    CHECK(std::ranges::count(ids, kBos) == 1);
  }
  const auto gpt2 = tokenizer::Tokenizer::from_path(tokenizer_path("gpt2"));
  CHECK(gpt2->encode_prompt("lamp") == gpt2->encode("lamp"));

  std::string streamed;
  for (const int32_t id : llama->encode("the lamp 🦊\n")) streamed += llama->decode_next(id);
  CHECK(streamed == " the lamp 🦊\n");
  CHECK(llama->decode(Ids{-1, 1 << 20}) == "\uFFFD\uFFFD");
  CHECK_THROWS_AS(gpt2->encode("a\xE9"), InputError);
}

TEST_CASE("the EOS is the tokenizer's own, and the model's end generation too") {
  tokenizer::TokenizerFiles files{{"tokenizer.json", testing::read_file(tokenizer_path("gpt2"))}};
  const auto made = [&] { return tokenizer::Tokenizer::from_files(files, "org/model"); };
  CHECK_FALSE(made()->end_id());
  files["config.json"] = R"({"n_layer": 2, "bos_token_id": null, "eos_token_id": 50256})";
  CHECK_FALSE(made()->end_id());
  files["config.json"] = R"({"n_layer": 2, "bos_token_id": 1, "eos_token_id": [7, 8]})";
  CHECK(made()->end_id() == 7);
  CHECK(made()->files().at("config.json") == R"({"bos_token_id":1,"eos_token_id":[7,8]})");
  files["special_tokens_map.json"] = R"({"eos_token": {"content": "<s>"}})";
  CHECK(made()->end_id() == kBos);
  files["tokenizer_config.json"] = "\xEF\xBB\xBF{\r\n\"eos_token\": \"</s>\"\r\n}";
  CHECK(made()->end_id() == kBos);  // special_tokens_map.json overrules it
  CHECK(made()->is_end(kEos));
  CHECK(made()->is_end(8));
  CHECK_FALSE(made()->is_end(9));
  for (const std::string& bad : {std::string(R"({"pad_token": 5})"), std::string("[]"),
                                 std::string(99, '[') + std::string(99, ']')}) {
    files["tokenizer_config.json"] = bad;
    testing::check_mentions(testing::message_of<InputError>([&] { made()->end_id(); }),
                            {"tokenizer_config.json", "org/model"});
  }
}

TEST_CASE("a tokenizer's files are saved as they are, whether or not they can be used") {
  const tokenizer::TokenizerFiles files{{"tokenizer.json", "no\n\xFF"},
                                        {"tokenizer_config.json", ""}};
  const std::string saved =
      "{\"type\":\"huggingface\"}\n4 tokenizer.json\nno\n\xFF"
      "0 tokenizer_config.json\n";
  CHECK(tokenizer::Tokenizer::from_files(files, "anywhere")->serialize() == saved);
  CHECK(tokenizer::Tokenizer::restore(saved)->files() == files);
  CHECK(tokenizer::Tokenizer::restore(tiny("")->serialize())->encode("cab") == Ids{2, 70000});
  for (const char* rest : {"4 a\nabc", "0 a", "a\n", "-1 a\n", "0 ../a\n", "1"}) {
    CHECK_THROWS_AS(
        tokenizer::Tokenizer::restore(std::string("{\"type\":\"huggingface\"}\n") + rest),
        InputError);
  }
}

TEST_CASE("what is not implemented is refused by name") {
  check_unusable(tiny(R"("normalizer": {"type": "Lowercase"},)"), "Lowercase");
  check_unusable(
      tiny(R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]},)"),
      "Whitespace");
  check_unusable(tiny(R"("post_processor": {"type": "RobertaProcessing"},)"), "RobertaProcessing");
  check_unusable(tiny(R"("decoder": {"type": "CTC"},)"), "CTC");
  check_unusable(tiny(R"("added_tokens": [{"content": "c", "single_word": true}],)"),
                 "single_word");
  check_unusable(tiny("", R"(, "type": "Unigram")"), "Unigram");
  std::string steps = R"({"type": "NFC"})";
  for (int depth = 0; depth < 64; ++depth)
    steps = fmt::format(R"({{"type": "Sequence", "normalizers": [{}]}})", steps);
  check_unusable(tiny(R"("normalizer": )" + steps + ","), "64 steps");
  const auto ninefold =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaaaaaaa"})";
  check_unusable(
      tiny(fmt::format(R"("normalizer": {{"type": "Sequence", "normalizers": [{0}, {0}]}},)",
                       ninefold)),
      "64 times");
  check_unusable(tiny(R"("pre_tokenizer": {"type": "Metaspace", "replacement": "  "},)"),
                 "one character");
  check_unusable(tiny("", R"(, "dropout": 0.1)"), "dropout");
  check_unusable(tiny("", R"(, "end_of_word_suffix": "</w>")"), "end_of_word_suffix");
  for (const auto& [pattern, cause] : {std::pair{R"(\\w+)", "\\w"},
                                       {R"(\\p{Han})", "Han"},
                                       {"[a-c&&b]", "&&"},
                                       {"a{1,3}+", "}+"},
                                       {"(?m:.)", "(?m"},
                                       {"a*", "nothing"},
                                       {"(a", "not valid"}}) {
    check_unusable(tiny(fmt::format(R"("pre_tokenizer": {{"type": "Split", "behavior": "Isolated",
                                                          "pattern": {{"Regex": "{}"}}}},)",
                                    pattern)),
                   cause);
  }
}

TEST_CASE("a Split on a string, as Gemma's, ends a piece after each match") {
  const auto after = [](const std::string& mark) {
    return tiny(fmt::format(R"("pre_tokenizer": {{"type": "Split", "pattern": {{"String": "{}"}},
                                                  "behavior": "MergedWithPrevious", "invert": false}},)",
                            mark));
  };
  CHECK(after("a")->encode("aabc") == std::vector<int32_t>{0, 0, 1, 2});
  CHECK(after("b")->encode("abbab") == std::vector<int32_t>{70000, 1, 70000});
  check_unusable(after(""), "empty");
}

TEST_CASE("a corrupt tokenizer.json is refused") {
  check_unusable(tiny("", R"(, "merges": ["a c"])"), "'ac'");
  check_unusable(tiny("", R"(, "vocab": {"a": -1})"), "'a'");
  check_unusable(tiny("", R"(, "vocab": {"a": 0, "b": 0})"), "two tokens");
  check_unusable(tiny("", R"(, "unk_token": "?")"), "unk_token");
  check_unusable(tiny(R"("added_tokens": [{"content": "c", "id": 5}],)"), "the id 2");
  check_unusable(tokenizer::Tokenizer::from_files({}, "org/model"), "has no");
  for (const std::string& text : {std::string(), std::string("[]"), std::string(R"({"model": 1})"),
                                  std::string(100'000, '[') + std::string(100'000, ']')}) {
    check_unusable(tokenizer::Tokenizer::from_files({{"tokenizer.json", text}}, "org/model"),
                   "corrupt");
  }
}

TEST_CASE_FIXTURE(DataFixture,
                  "data.tokenizer names a file or its folder, and adds nothing to text") {
  use("a.txt", "The lamp\r\nis lit");
  options.tokenizer = tokenizer_path("llama3");
  const Ids ids = open().tokenizer->encode("The lamp\nis lit\n");
  CHECK(training_tokens() == ids);
  const std::string first = fingerprint();

  options.tokenizer =
      dir.write("moved/tokenizer.json", testing::read_file(options.tokenizer)).parent_path();
  CHECK(fingerprint() == first);
  dir.write("moved/tokenizer.json", "{");
  check_refused({"tokenizer.json", "moved", "corrupt"});
}

TEST_CASE_FIXTURE(DataFixture, "token files do not need the model's tokenizer to work") {
  request = {.seq_len = 1, .vocab_size = 9, .tokenizer = tiny("", R"(, "type": "Unigram")")};
  use("a.bin", packed<uint16_t>({1, 2, 3}));
  CHECK(training_tokens() == Ids{1, 2, 3});
  use("a.txt", "abc");
  check_refused({"Unigram"});
}

}  // namespace
}  // namespace trainer::data
