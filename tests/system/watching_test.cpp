// What a run leaves to be looked at: the event file, the report and the profile.

#include <bit>
#include <cstring>
#include <fstream>

#include "framework/config/yaml.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;
using config::Node;

uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
  }
  return ~crc;
}

/// Takes the parts of TFRecords and protocol buffers from the front of some bytes.
struct Bytes {
  std::string_view rest;

  std::string_view take(size_t count) {
    REQUIRE(count <= rest.size());
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }
  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  uint64_t varint() {
    const auto byte = number<uint8_t>();
    return byte < 0x80 ? byte : (byte & 0x7F) | varint() << 7;
  }
  Bytes checked(size_t count) {
    const std::string_view bytes = take(count);
    REQUIRE(number<uint32_t>() == std::rotr(crc32c(bytes), 15) + 0xA282EAD8);
    return {bytes};
  }
  Bytes& field(std::string_view key) {
    REQUIRE(take(1) == key);
    return *this;
  }
  Bytes nested() { return {take(varint())}; }
};

struct Series {
  std::vector<int64_t> steps;
  std::vector<double> values;
};

fs::path event_file(const Run& run) {
  std::vector<fs::path> files(fs::directory_iterator(run.folder()), {});
  std::erase_if(files, [](const fs::path& path) {
    return !path.filename().string().starts_with("events.out.tfevents.") || fs::is_empty(path);
  });
  REQUIRE(files.size() == 1);
  return files[0];
}

std::map<std::string, Series> read_events(const Run& run) {
  const std::string text = read_file(event_file(run));
  std::map<std::string, Series> by_tag;
  Bytes file{text};
  for (int index = 0; !file.rest.empty(); ++index) {
    Bytes event = file.checked(file.checked(8).number<uint64_t>());
    CHECK(event.field("\x09").number<double>() > 1e9);
    const auto step = static_cast<int64_t>(event.field("\x10").varint());
    if (index < 2) {  // the version, and the start of a session
      CHECK(event.rest == (index == 0 ? "\x1a\rbrain.Event:2" : "\x3a\x02\x08\x01"));
      continue;
    }
    for (Bytes summary = event.field("*").nested(); !summary.rest.empty();) {
      Bytes value = summary.field("\n").nested();
      Series& series = by_tag[std::string(value.field("\n").nested().rest)];
      series.steps.push_back(step);
      series.values.push_back(value.field("\x15").number<float>());
    }
  }
  return by_tag;
}

struct Job {
  Workspace space;
  TinyModel model{space, Family::Llama};
  Words job = model.finetune + Words{"data.val_fraction=0.2", "train.eval_every=2"};
};

std::string report_of(const Run& run) { return read_file(run.folder() / "report.html"); }

TEST_CASE_FIXTURE(Job, "the event file has each step once, also when a resume repeats steps") {
  REQUIRE(crc32c("123456789") == 0xE3069283);
  const Run first = space.train("run", job + Words{"checkpoint.every=3"});
  const fs::path first_file = event_file(first);
  CHECK(read_events(first)["train/loss"].steps == std::vector<int64_t>{1, 2, 3, 4, 5, 6});

  fs::remove_all(first.checkpoint(6));
  std::ofstream(first_file, std::ios::app) << "torn";
  const Run run = space.train("run", job + Words{"optim.lr=0.02", "train.stop_at_step=5"});
  CHECK(event_file(run) > first_file);
  CHECK(fs::exists(first_file));
  auto events = read_events(run);
  CHECK(events["train/loss"].steps == std::vector<int64_t>{1, 2, 3, 4, 5});
  CHECK(events["val/loss"].steps == std::vector<int64_t>{0, 2, 4});
  CHECK(worst_difference(events["val/loss"].values, run.metric("val_loss")) < 1e-7);
  for (const std::string name : {"loss", "lr", "grad_norm", "tokens_per_s"})
    CHECK(worst_difference(events["train/" + name].values, run.metric(name)) < 1e-7);
}

TEST_CASE_FIXTURE(Job, "the report covers the whole run, and says how it ended") {
  const Run stopped = space.train("run", job + Words{"train.stop_at_step=3"});
  check_mentions(report_of(stopped), {"Stopped at step 3 of 6", "train.stop_at_step=3"});

  const Run run = space.train("run", job + Words{"launcher.nproc=2"});
  check_mentions(report_of(run), {"Finished at step 6 of 6", "cpu, 2 ranks", "<th>load",
                                  "<th>train", "<th>optimizer state", "Best validation loss",
                                  fmt::format("<dd>{:.4f}</dd>", run.metric("loss").back()),
                                  fmt::format("step 0: {:.5g}<", run.metric("val_loss").front()),
                                  "trainer " + run.summary("version").text()});

  CHECK(space
            .run(job + Words{"run.dir=wild", "optim.lr=1000", "optim.weight_decay=1000",
                             "train.steps=30"})
            .code == 1);
  check_mentions(report_of(Run(space / "wild")), {"Diverged at step"});
}

TEST_CASE_FIXTURE(Job, "the extra terms of a mixture of experts reach TensorBoard and the report") {
  const Run run = space.train(
      "run", job + Words{"model.pretrained=null", "model.recipe=qwen3_moe", "model.vocab_size=512",
                         "model.hidden_size=16", "model.num_hidden_layers=1", "model.head_dim=8",
                         "model.num_attention_heads=2", "model.num_key_value_heads=2",
                         "model.num_experts=4", "model.num_experts_per_tok=2",
                         "model.moe_intermediate_size=16", "train.z_loss=1e-4"});
  auto events = read_events(run);
  for (const std::string name : {"aux_loss", "z_loss", "expert_load_max", "expert_load_min"}) {
    CHECK(worst_difference(events["train/" + name].values, run.metric(name)) < 1e-7);
    check_mentions(report_of(run), {fmt::format("<h2>{}</h2><svg", name)});
  }
}

TEST_CASE_FIXTURE(Job, "a user's text stays text in the report") {
  const std::string page = report_of(space.train(
      "<i>&amp;", job + Words{setting("generate.prompt", "</pre><script>alert(1)</script>")}));
  check_mentions(page, {"<h1>&#60;i&#62;&#38;amp;</h1>", "&#60;/pre&#62;&#60;script&#62;"});
  for (const char* markup : {"<i>", "&amp;", "<script", "src=", "href=", "url("})
    CHECK(page.find(markup) == std::string::npos);
}

TEST_CASE_FIXTURE(Job, "a report that cannot be written costs no run") {
  fs::create_directories(space / "run/report.html/in the way");
  check_mentions(space.train("run", job).log, {"warning: the report is not up to date"});
}

/// The timed events of a trace that are in `category`, on `rank`.
std::vector<Node> spans_of(const Run& run, int rank, const std::string& category) {
  Node trace = config::parse_json(read_file(run.folder() / "profile-trace.json"), "the trace");
  std::vector<Node> events = std::move(trace.child("traceEvents")->items());
  std::erase_if(events, [&](const Node& event) {
    return !event.child("cat") || event.child("cat")->text() != category ||
           event.child("pid")->integer() != rank;
  });
  return events;
}

TEST_CASE_FIXTURE(Job, "a profile accounts for its steps on each rank, and changes no result") {
  job = job + Words{"launcher.nproc=2"};
  const Run plain = space.train("plain", job);
  CHECK_FALSE(fs::exists(plain.folder() / "profile.txt"));
  const Run run = space.train(
      "run", job + Words{"profile.enabled=true", "profile.first_step=4", "profile.steps=1"});
  CHECK(run.tensors(6) == plain.tensors(6));
  CHECK(read_file(run.folder() / "config.yaml").find("profile") == std::string::npos);
  check_mentions(read_file(run.folder() / "profile.txt"),
                 {"rank 0, mean of steps 4 to 4", "rank 1,", "\nMatmul 72x", "\nAttentionBackward ",
                  "\nAdamW ", " GFLOP/s", " GB/s", "\nwaiting for communication", "\nall_gather",
                  "\nreduce_scatter"});

  for (const int rank : {0, 1}) {
    const std::vector<Node> steps = spans_of(run, rank, "step");
    REQUIRE(steps.size() == 1);
    CHECK(steps[0].child("name")->text() == "step 4");
    double reached = steps[0].child("ts")->number();
    const double end = reached + steps[0].child("dur")->number();
    double flops = 0;
    for (const Node& kernel : spans_of(run, rank, "kernel")) {
      CHECK(kernel.child("ts")->number() >= reached - 0.01);
      reached = kernel.child("ts")->number() + kernel.child("dur")->number();
      flops += kernel.find("args.flops")->number();
    }
    CHECK(reached <= end + 0.01);
    CHECK(flops ==
          doctest::Approx(1e12 * run.metric("tflops_per_s")[3] * run.metric("step_time_s")[3]));
  }
}

TEST_CASE_FIXTURE(Job, "a profile takes what there is of the chosen steps and ranks") {
  job = job + Words{"profile.enabled=true"};
  const Run run = space.train(
      "run", job + Words{"train.stop_at_step=3", "launcher.nproc=2", "profile.ranks=[1,7]"});
  CHECK(spans_of(run, 0, "step").empty());
  CHECK(spans_of(run, 1, "step").size() == 2);
  check_mentions(run.log, {"profile.ranks: this job has no rank 7"});
  check_mentions(space.train("run", job + Words{"profile.first_step=9"}).log,
                 {"nothing is profiled, as this job takes steps 4 to 6"});
}

}  // namespace
}  // namespace trainer::testing
