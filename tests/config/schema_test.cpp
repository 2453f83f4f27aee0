#include "tests/config/fixture.h"

namespace trainer::config {
namespace {

namespace fs = std::filesystem;

enum class Decay : uint8_t { Cosine, Linear };

struct Options {
  double lr = 0.1;
  std::array<double, 2> betas{0.9, 0.95};
  Decay decay = Decay::Cosine;
  int64_t steps = 10;
  std::optional<int64_t> micro, stop;
  bool shuffle = true;
  std::string prompt;
  std::optional<std::string> suffix;
  std::vector<fs::path> paths;
  Schema schema;

  Options() {
    Section optim = schema.section("optim");
    optim.add("lr", lr, "Rate").above(0);
    optim.add("betas", betas, "Decays").at_least(0).below(1);
    optim.choice("decay", decay, {"cosine", "linear"}, "Shape");
    Section train = schema.root().section("train");
    train.add("steps", steps, "Steps").at_most(1e6);
    train.add("micro", micro, "Micro-batch").automatic();
    train.add("stop", stop, "Stop early").transient();
    schema.root().add("shuffle", shuffle, "Shuffle");
    schema.root().add("prompt", prompt, "Prompt");
    schema.root().add("suffix", suffix, "Suffix");
    schema.root().add("paths", paths, "Files");
  }
};

TEST_CASE("values are taken in any spelling that loses nothing") {
  Options o;
  o.schema.bind(
      yaml("{optim: {lr: 2, decay: LINEAR}, train: {steps: 1e3, micro: '4'}, shuffle: 'False', "
           "prompt: 1.10}"));
  CHECK(o.lr == 2);
  CHECK(o.decay == Decay::Linear);
  CHECK(o.steps == 1000);
  CHECK(o.micro == 4);
  CHECK_FALSE(o.shuffle);
  CHECK(o.prompt == "1.10");

  o.schema.bind(yaml("{optim: null, train: {micro: auto}}"));  // a second layer
  CHECK_FALSE(o.micro.has_value());
  CHECK(o.steps == 1000);
}

TEST_CASE("paths become absolute, and one path is a list of one") {
  Options o;
  o.schema.bind(yaml("paths: ./a/b/"));
  CHECK(o.paths == std::vector{fs::current_path() / "a/b"});
  setenv("HOME", "/home/ada", 1);
  o.schema.bind(yaml("paths: [~/x, /y]"));
  CHECK(o.paths == std::vector<fs::path>{"/home/ada/x", "/y"});
  o.schema.bind(yaml("paths: null"));
  CHECK(o.paths.empty());
}

TEST_CASE("every fault is told at once, with its place and remedy") {
  const Node config = yaml(R"(optim:
  lrr: 1
  lr: .nan
  betas: [0.9, 1]
  decay: step
train: {steps: 1.5, micro: 1e30}
shuffle: 1
prompt: ???
steps: 3
trainer: {max_steps: 3}
optim.lr: 2
)");
  check_refused(
      [&] { Options().schema.bind(config); },
      {"test.yaml:2: unknown key 'optim.lrr'; did you mean 'optim.lr'?",
       "test.yaml:3: optim.lr cannot be '.nan'", "at least 0, below 1", "one of cosine, linear",
       "train.steps cannot be '1.5'", "train.micro cannot be '1e30'", "true or false",
       "add prompt=...", "'steps'; did you mean 'train.steps'?", "NeMo spelling, use 'train.steps'",
       "test.yaml:11: optim.lr is also set at test.yaml:3"});
  check_refused([] { Options().schema.bind(yaml("optim: adam")); }, {"section", "optim.lr"});
}

TEST_CASE("bind_known passes over unknown keys, but not over wrong values") {
  Options o;
  o.schema.bind_known(yaml("{other: 1, train: {steps: 5, more: 2}}"));
  CHECK(o.steps == 5);
  check_refused([&] { o.schema.bind_known(yaml("shuffle: 3")); }, {"shuffle"});
}

TEST_CASE("a required key may come from any layer") {
  std::optional<int64_t> size;
  Schema schema;
  schema.root().add("size", size, "Width").required();
  CHECK(schema.keys()[0].default_value == "???");
  check_refused([&] { schema.bind(yaml("")); }, {"size needs a value (Width)"});
  check_refused([&] { schema.bind(yaml("size: null")); }, {"size needs a value"});
  schema.bind(yaml("size: 3"));
  schema.bind(yaml(""));
  CHECK(size == 3);
}

TEST_CASE("a dumped config, given as a file, binds to the same values") {
  for (const char* text : {"${a}", "\\${a}", "x\\\\${a", "???", "\\???", "auto", "null", "", "1e-4",
                           "a: b\n # c", "caf\xE9"}) {
    Options saved;
    saved.prompt = text;
    saved.suffix = text;
    saved.paths = {fs::path("/data") / (text + std::string(".bin"))};
    saved.lr = 0.1 + 0.2;
    saved.stop = 5;
    CHECK(*saved.schema.dump().find("train") == yaml("{steps: 10, micro: auto}"));

    const Tree tree;
    tree.write("run/config.yaml", to_yaml(saved.schema.dump()));
    Options loaded;
    loaded.schema.bind(tree.resolved({tree.conf("run/config.yaml")}));
    CHECK(loaded.prompt == text);
    CHECK(loaded.suffix == text);
    CHECK(loaded.paths == saved.paths);
    CHECK(loaded.lr == saved.lr);
  }
}

}  // namespace
}  // namespace trainer::config
