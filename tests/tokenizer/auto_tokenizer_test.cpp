// AutoTokenizer's answers are in tokenizers/auto.json, which make_auto.py writes.

#include "framework/config/yaml.h"
#include "framework/tokenizer/bpe/export_files.h"
#include "tests/data/fixture.h"

namespace trainer::data {
namespace {

using config::Node;

Node fixture(const std::string& name) {
  return config::parse_json(testing::read_file(tokenizer_path(name)), name);
}

std::string to_json(const Node& node) {
  if (node.is_string()) return '"' + node.text() + '"';
  if (!node.is_map() && !node.is_list()) return node.text();
  std::string inside;
  for (const Node& item : node.items()) inside += "," + to_json(item);
  for (const auto& [key, value] : node.entries())
    inside += fmt::format(R"(,"{}":{})", key, to_json(value));
  inside.erase(0, 1);
  return node.is_map() ? "{" + inside + "}" : "[" + inside + "]";
}

tokenizer::TokenizerFiles files_of(const Node& record) {
  std::string pipeline = testing::read_file(tokenizer_path(record.child("tokenizer")->text()));
  tokenizer::TokenizerFiles files;
  for (const auto& [name, value] : record.child("files")->entries()) {
    if (name == "normalizer") {  // Of two equal keys, the later counts.
      pipeline.insert(pipeline.rfind('}'), R"(,"normalizer":{"type":)" + to_json(value) + "}");
    } else {
      files[name] = to_json(value);
    }
  }
  files["tokenizer.json"] = pipeline;
  return files;
}

Node ids_of(const tokenizer::TokenizerFiles& files, const Node& texts) {
  const auto tokenizer = tokenizer::Tokenizer::from_files(files, "org/model");
  Node::List all;
  for (const Node& text : texts.items()) {
    const Ids ids = tokenizer->encode(text.text());
    all.push_back(Node::list({ids.begin(), ids.end()}));
  }
  return Node::list(all);
}

TEST_CASE("tokens declared beside tokenizer.json, and normal forms, give AutoTokenizer's ids") {
  const Node oracle = fixture("auto");
  REQUIRE(oracle.child("loading")->items().size() == 15);
  for (const Node& record : oracle.child("loading")->items()) {
    INFO(record.child("files")->text());
    const tokenizer::TokenizerFiles files = files_of(record);
    const auto tokenizer = tokenizer::Tokenizer::from_files(files, "org/model");
    CHECK(tokenizer->vocab_size() == record.child("size")->integer());
    const std::optional<int32_t> eos = tokenizer->end_id();
    CHECK((eos ? Node(*eos) : Node()) == *record.child("eos"));
    const std::string expected = record.child("ids")->text();
    CHECK(ids_of(files, *oracle.child("texts")).text() == expected);
    CHECK(ids_of(tokenizer::bpe::files_for_transformers(files, "llama", eos, kBos),
                 *oracle.child("texts"))
              .text() == expected);
  }
}

TEST_CASE("each tokenizer is exported as the files from which AutoTokenizer gave the trained ids") {
  const Node oracle = fixture("auto");
  const Node trained = fixture("expected");
  REQUIRE(oracle.child("exports")->items().size() ==
          3 * trained.child("tokenizers")->entries().size());
  for (const Node& record : oracle.child("exports")->items()) {
    const std::string name = record.child("tokenizer")->text();
    const std::string model_type = record.child("model_type")->text();
    INFO(name, " with ", model_type);
    const tokenizer::TokenizerFiles files = files_of(record);
    const tokenizer::TokenizerFiles exported =
        tokenizer::bpe::files_for_transformers(files, model_type, kEos, kBos);
    CHECK(exported.at("tokenizer.json") == files.at("tokenizer.json"));
    CHECK(config::parse_json(exported.at("tokenizer_config.json"), name).text() ==
          record.child("exported")->text());
    CHECK(exported.contains("tokenization_plain.py") == (model_type == "qwen2"));
    CHECK(ids_of(exported, *trained.child("texts")) ==
          *trained.find("tokenizers." + name + ".ids"));
  }
}

TEST_CASE("Qwen2's own pipeline is exported without code") {
  const tokenizer::TokenizerFiles files{
      {"tokenizer.json", testing::read_file(tokenizer_path("qwen2"))},
      {"tokenizer_config.json",
       R"({"eos_token": "<|endoftext|>", "auto_map": {"AutoTokenizer": ["a.B", null]}})"}};
  const tokenizer::TokenizerFiles exported =
      tokenizer::bpe::files_for_transformers(files, "qwen2", {}, {});
  CHECK(exported.size() == 2);
  CHECK_FALSE(config::parse_json(exported.at("tokenizer_config.json"), "config").child("auto_map"));
}

TEST_CASE("an added_tokens.json that adds nothing leaves the saved tokenizer as it was") {
  tokenizer::TokenizerFiles files{{"tokenizer.json", testing::read_file(tokenizer_path("gpt2"))}};
  const auto saved = [&] {
    return tokenizer::Tokenizer::from_files(files, "org/model")->serialize();
  };
  const std::string plain = saved();
  files["added_tokens.json"] = R"({"<tool>": 421})";
  CHECK(saved() == plain);
  files["added_tokens.json"] = R"({"<new>": 500})";
  CHECK(tokenizer::Tokenizer::restore(saved())->encode("<new>").size() == 1);
}

}  // namespace
}  // namespace trainer::data
