#include "framework/data/options.h"

#include "framework/config/yaml.h"
#include "tests/support/support.h"

namespace trainer::data {
namespace {

Options options_from(std::string_view yaml) {
  Options options;
  config::Schema schema;
  options.declare(schema.section("data"));
  schema.bind(config::parse_yaml(yaml, "job.yaml"));
  return options;
}

TEST_CASE("each key sets its option, and none is required") {
  CHECK(options_from("data: {}").path.empty());
  CHECK(options_from("data: {format: text}").format == Format::Text);
  CHECK(options_from("data: {seq_len: auto}").seq_len == std::nullopt);

  const Options options = options_from(
      "data: {path: [/a, '/b*'], val_path: /c, val_fraction: 0.5, format: bin, tokenizer: chars, "
      "seq_len: 8, shuffle: false}");
  CHECK(options.path == std::vector<std::filesystem::path>{"/a", "/b*"});
  CHECK(options.val_path == std::vector<std::filesystem::path>{"/c"});
  CHECK(options.val_fraction == 0.5);
  CHECK(options.format == Format::Bin);
  CHECK(options.tokenizer == "chars");
  CHECK(options.seq_len == 8);
  CHECK_FALSE(options.shuffle);
}

TEST_CASE("a path is made absolute, and a dataset on the hub keeps its name") {
  const Options options = options_from("data: {path: [a, 'hf://datasets/owner/name']}");
  CHECK(options.path.at(0) == std::filesystem::current_path() / "a");
  CHECK(options.path.at(1).native() == "hf://datasets/owner/name");
}

TEST_CASE("values that would cut no samples are refused") {
  for (const char* yaml :
       {"data: {val_fraction: 1}", "data: {val_fraction: -0.1}", "data: {val_fraction: .nan}",
        "data: {seq_len: 0}", "data: {weights: [1, -1]}"}) {
    CHECK_THROWS_AS(options_from(yaml), InputError);
  }
}

}  // namespace
}  // namespace trainer::data
