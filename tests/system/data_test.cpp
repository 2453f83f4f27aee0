// Large, cached, mixed and prepared data, through the real program.

#include <csignal>
#include <fstream>

#include "tests/system/faults.h"
#include "tests/system/loopback_hub.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMiB = 1 << 20;

Words small_job(const std::string& path) {
  return {"conf=quickstart",    "device=cpu",
          "launcher.threads=1", "data.tokenizer=bytes",
          "data.seq_len=16",    "data.val_fraction=0",
          "train.steps=4",      "generate.after_training=false",
          "data.path=" + path};
}

/// Not by way of memory, which a child would be charged for.
void write_lines(const fs::path& path, std::string_view line, int64_t bytes) {
  std::ofstream file(path);
  for (int64_t done = 0; done < bytes; done += std::ssize(line)) file << line;
}

int64_t files_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

Finished succeeded(const Workspace& space, const Words& job) {
  Finished finished = space.run(job);
  REQUIRE_MESSAGE(finished.code == 0, finished.err);
  return finished;
}

TEST_CASE("rank 0 tokenizes into the user's cache, once, even where locks do not work") {
  Workspace space;
  write_lines(space / "a.txt", "The lamp is lit.\n", 2 * kMiB);
  const Words job = small_job("a.txt") + Words{"launcher.nproc=2"};
  const Words cache{"XDG_CACHE_HOME=" + (space / "xdg").string()};
  space.environment = cache + Moment{0, "flock", "trainer/"}.fail(ENOLCK);
  const Run first = space.train("first", job);
  check_mentions(first.log, {"reading 2", "xdg/trainer/"});
  CHECK(files_in(space / "xdg/trainer") == 2);

  space.environment = cache + Moment{1, "pwrite", ".tokens.draft"}.raise(SIGKILL);
  CHECK(space.train("second", job).log.find("reading 2") == std::string::npos);
  const Run elsewhere = space.train("third", job + Words{"data.cache_dir=elsewhere"});
  CHECK(elsewhere.metric("loss") == first.metric("loss"));
  fs::remove_all(space / "xdg");
  space.train("fourth", job);
}

TEST_CASE("a stop signal ends tokenizing, and leaves no part of its work") {
  Workspace space;
  write_lines(space / "a.txt", "The lamp is lit.\n", 4 * kMiB);
  space.environment = Moment{0, "pwrite", ".tokens.draft"}.raise(SIGTERM);
  for (const Words& more : {Words{"launcher.nproc=2"}, {"mode=prepare", "prepare.output=a.h5"}}) {
    const Finished stopped = space.run(small_job("a.txt") + Words{"data.cache_dir=cache"} + more);
    CHECK_MESSAGE(stopped.code == 75, stopped.err);
    CHECK(files_in(space / "cache") == 1);  // the text's checksum
  }
}

TEST_CASE("memory does not grow with the text that is prepared") {
  const Workspace space;
  const auto peak_for = [&](const std::string& name, std::string_view line, int64_t bytes) {
    write_lines(space / name, line, bytes);
    return succeeded(space, {"conf=quickstart", "mode=prepare", "prepare.output=a.h5",
                             "data.path=" + name, "launcher.threads=1", "data.tokenizer=bytes"})
        .peak_rss_bytes;
  };
  const std::string words = fmt::format("{:.<300}", "The lamp is lit");
  for (const auto& [name, line] :
       {std::pair{"a.txt", words + " "}, {"a.jsonl", R"({"text": ")" + words + "\"}\n"}}) {
    CHECK(peak_for(name, line, 40 * kMiB) < peak_for(name, line, 4 * kMiB) + 16 * kMiB);
  }
}

TEST_CASE("ten billion tokens train in the memory of ten million") {
  const Workspace space;
  const auto peak_for = [&](int64_t tokens) {
    fs::resize_file(space.write("sparse.bin", ""), 2 * tokens);
    return succeeded(space, small_job("sparse.bin") + Words{"checkpoint.enabled=false"})
        .peak_rss_bytes;
  };
  CHECK(peak_for(10'000'000'000) < peak_for(10'000'000) + 16 * kMiB);
}

TEST_CASE("a mixture resumes within its second epoch, on another layout and from prepared files") {
  const Workspace space;
  space.write("a.txt", "The keeper lights the lamp at dusk, and sleeps once it is day again.");
  std::string records;
  for (int hour = 0; hour < 7; ++hour)
    records += fmt::format("{{\"prompt\": \"At {}:\", \"completion\": \" {}\"}}\n", hour, hour * 7);
  space.write("b.jsonl", records);
  const Words job = small_job("[a.txt,b.jsonl]") +
                    Words{"data.weights=[2,1]", "train.global_batch_size=4", "train.steps=7"};
  const Run whole = space.train("whole", job);
  check_mentions(whole.log, {"66.7% of the mixture"});
  CHECK(whole.metric("loss") !=
        space.train("other", job + Words{"data.weights=[1,2]"}).metric("loss"));

  space.train("parts", job + Words{"train.stop_at_step=4"});
  space.refuses(job + Words{"run.dir=parts", "data.weights=[1,1]"}, {"training data"});
  succeeded(space, small_job("a.txt") + Words{"mode=prepare", "prepare.output=a.h5"});
  succeeded(space, small_job("b.jsonl") + Words{"mode=prepare", "prepare.output=b.h5"});
  const Run parts = space.train("parts", job + Words{"data.path=[a.h5,b.h5]", "launcher.nproc=2"});
  CHECK(worst_difference(parts.metric("loss"), whole.metric("loss")) < 1e-5);
}

TEST_CASE("mode=prepare leaves all that a node without a network needs") {
  Workspace space;
  const TinyModel model(space, Family::Gpt2);
  space.write(model.folder / "tokenizer.json",
              R"({"model": {"vocab": {"a": 0, "b": 1, "$": 2}, "merges": []}})");
  space.write(model.folder / "tokenizer_config.json", R"({"eos_token": "$"})");
  write_lines(space / "a.jsonl", "{\"text\": \"abba\"}\n", 1000);
  const LoopbackHub hub(space, model.folder);
  const Words job = model.finetune + Words{"model.pretrained=owner/tiny", "data.path=a.jsonl"};
  check_mentions(succeeded(space, job + Words{"mode=prepare", "prepare.output=a.h5"}).err,
                 {"59 documents", "295 tokens"});
  CHECK_FALSE(fs::exists(space / "outputs"));

  space.environment = space.environment + Words{"HF_HUB_OFFLINE=1"};
  CHECK(space.train("prepared", job + Words{"data.path=a.h5"}).metric("loss") ==
        space.train("source", job).metric("loss"));
  space.refuses(small_job("a.jsonl") + Words{"mode=prepare"}, {"prepare.output"});
  check_mentions(succeeded(space, {"conf=prepared/config.yaml", "mode=prepare"}).err,
                 {"no data is prepared"});
}

TEST_CASE("a full disk or a kill leaves the prepared file that was there") {
  Workspace space;
  const Words job = small_job("a.txt") + Words{"mode=prepare", "prepare.output=out/a.h5"};
  space.write("a.txt", "one");
  succeeded(space, job);
  const std::string earlier = read_file(space / "out/a.h5");
  space.write("a.txt", "two");
  const Moment syncing{0, "fsync", "a.h5"};
  for (const auto& [fault, code] :
       {std::pair{syncing.fail(ENOSPC), 1}, {syncing.raise(SIGKILL), 128 + SIGKILL}}) {
    space.environment = fault;
    CHECK(space.run(job).code == code);
    CHECK(read_file(space / "out/a.h5") == earlier);
  }
  space.environment = {};
  succeeded(space, job);
  CHECK(read_file(space / "out/a.h5") != earlier);
  CHECK(files_in(space / "out") == 1);
}

}  // namespace
}  // namespace trainer::testing
