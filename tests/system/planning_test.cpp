// Estimated times, the search for layouts, and what train.recompute=auto chooses.

#include <regex>
#include <set>
#include <sstream>

#include <fmt/ranges.h>

#include "tests/system/memory_checks.h"

namespace trainer::testing {
namespace {

Words limit_of(int64_t bytes) { return {fmt::format("memory.limit={}B", bytes)}; }

Words words_of(const config::Node& list) {
  Words words;
  for (const config::Node& word : list.items()) words.push_back(word.text());
  return words;
}

Words last_line_of(const std::string& text) {
  std::istringstream line(text.substr(text.rfind('\n', text.size() - 2) + 1));
  Words words;
  for (std::string word; line >> word;) words.push_back(word);
  return words;
}

struct Planning {
  Run plan(const Words& job) const { return space.train("plan", job + Words{"mode=plan"}); }
  config::Node planned(const Words& job, const std::string& key) const {
    INFO(fmt::format("{}", fmt::join(job, " ")));
    return plan(job).summary(key, "plan.json");
  }
  bool fits(const Words& job) const { return planned(job, "limit.fits").boolean(); }
  int64_t footprint(const Words& job) const {
    int64_t most = 0;
    const config::Node ranks = planned(job, "ranks");
    for (const config::Node& rank : ranks.items())
      most = std::max(most, rank.find("phases.train.device_footprint_bytes")->integer());
    return most;
  }
  /// A GPU that does 1 TFLOP/s, and on which nothing else takes time unless `more` says so.
  Words ideal_gpu(const std::string& links = "node: {gb_per_s: 1.0e+7, latency_us: 0}") const {
    space.write("ideal.yaml",
                "base: h100\nmemory_gb_per_s: 1.0e+7\nhost_gb_per_s: 1.0e+7\nlaunch_us: 0\n"
                "contention: 0\npeak_tflops: {bf16: 2}\nkernels: [{class: Matmul, tflops: 1}, "
                "{class: Attention, tflops: 1}, {class: AttentionBackward, tflops: 1}]\n" +
                    links);
    return {"plan.gpu=ideal.yaml"};
  }

  Workspace space;
  TinyModel model{space, Family::Llama};
  Words deep = model.from_scratch + Words{"model.num_hidden_layers=8", "train.steps=3"};
  /// Its head is next to nothing, so its pipeline stages are equal.
  Words blocks{"conf=gpt2_124m", "model.n_layer=8", "model.vocab_size=8",
               "train.global_batch_size=24", "train.micro_batch_size=1"};
};

TEST_CASE_FIXTURE(Planning, "auto recomputes no more than it must, as planned and bit for bit") {
  for (const Words& layout :
       {Words{"launcher.nproc=1"}, Words{"launcher.nproc=2", "parallel.pipeline=2"}}) {
    const Words job =
        deep + layout + Words{"train.global_batch_size=12", "train.micro_batch_size=2"};
    const Run roomy = space.train("roomy-" + layout[0].substr(15), job);
    CHECK(roomy.summary("recompute").text() == "none");
    const int64_t selective = footprint(job + Words{"train.recompute=selective"});
    const int64_t full = footprint(job + Words{"train.recompute=full"});
    CHECK(planned(job + limit_of(footprint(job)), "recompute").text() == "none");
    CHECK(planned(job + limit_of(selective), "recompute").text() == "selective");
    CHECK(fits(job + limit_of(full)));
    CHECK(!fits(job + limit_of(full * 9 / 10)));

    const int64_t limit = (selective + full) / 2;
    const Run run = space.train("tight-" + layout[0].substr(15), job + limit_of(limit));
    const int64_t layers = run.summary("recompute_layers").integer();
    CHECK(layers == planned(job + limit_of(limit), "recompute_layers").integer());
    CHECK(footprint(job + Words{"train.recompute=full",
                                setting("train.recompute_layers", layers - 3)}) > limit);
    // Without stages, the plan has run only three of the six micro-batches.
    const std::string reserved = "ranks.0.phases.train.device_footprint_bytes";
    CHECK(run.summary(reserved) == planned(job + limit_of(limit), reserved));
    CHECK(run.summary(reserved).integer() <= limit);
    check_mentions(run.log, {setting("train.recompute_layers", layers)});
    check_mentions(read_file(run.folder() / "config.yaml"), {"recompute: auto"});
    check_same_training(run, roomy);
  }
}

TEST_CASE_FIXTURE(Planning, "auto shrinks an automatic micro-batch, alike on ranks that differ") {
  const Words job = deep + Words{"launcher.nproc=3", "train.global_batch_size=24"};
  const Words limit = limit_of(footprint(job + Words{"train.recompute=full"}) * 8 / 10);
  const Run run = space.train("run", job + limit);
  CHECK(run.summary("micro_batch_size").integer() < 8);
  for (const std::string key : {"micro_batch_size", "recompute"})
    CHECK(run.summary(key) == planned(job + limit, key));
  CHECK(space.run(job + limit + Words{"train.micro_batch_size=8"}).code == 1);
}

TEST_CASE_FIXTURE(Planning, "auto enlarges a GPU's micro-batch while that fits and gains") {
  const auto size_with = [&](const Words& more) {
    const Words job = Words{"conf=gpt2_124m", "plan.gpu=h100"} + more;
    CHECK(planned(job, "recompute").text() == "none");
    return planned(job, "micro_batch_size").integer();
  };
  const int64_t at_16 = footprint({"conf=gpt2_124m", "device=cuda", "train.micro_batch_size=16"});
  CHECK(size_with({}) == 32);
  CHECK(size_with(limit_of(at_16)) == 16);
  CHECK(size_with(limit_of(at_16 - 1)) == 8);
  CHECK(size_with({"train.micro_batch_size=4"}) == 4);
  CHECK(size_with({"train.recompute=none"}) == 8);
  // A pipeline keeps the four micro-batches that fill it.
  CHECK(size_with({"plan.world_size=2", "parallel.pipeline=2", "train.global_batch_size=32"}) == 8);
  CHECK(planned({"conf=gpt2_124m", "device=cpu", "memory.limit=100GiB"}, "micro_batch_size")
            .integer() == 8);
}

TEST_CASE_FIXTURE(Planning, "each shipped config fits the hardware that its first line names") {
  std::set<std::string> checked;
  for (const auto& file : std::filesystem::directory_iterator(TRAINER_CONF_FOLDER)) {
    if (file.path().extension() != ".yaml") continue;
    const std::string text = read_file(file.path());
    const std::string first_line = text.substr(0, text.find('\n'));
    std::smatch named;
    if (!std::regex_search(first_line, named, std::regex("([0-9]+) or more ([0-9]+) GB GPUs"))) {
      CHECK(first_line.find("GPU") == std::string::npos);
      continue;
    }
    // A card shows a little less than it is sold with.
    space.write("gpu.yaml", fmt::format("base: a100\nmemory: {}MiB", std::stoi(named[2]) * 1012));
    for (const int times : {1, 16}) {
      CHECK(fits({"conf=" + file.path().stem().string(), "plan.gpu=gpu.yaml",
                  setting("plan.world_size", int64_t{times} * std::stoi(named[1]))}));
    }
    checked.insert(file.path().stem());
  }
  CHECK(checked == std::set<std::string>{"gpt2_124m", "llama3_70b", "llama3_8b"});
}

TEST_CASE_FIXTURE(Planning, "a step takes what its FLOPs, messages and bubble add up to") {
  const auto near = [](double value) { return doctest::Approx(value).epsilon(0.002); };
  const auto seconds = [&](const Words& more) {
    return planned(blocks + more, "estimated_step_seconds").number();
  };
  const Run alone = plan(blocks + ideal_gpu());
  const auto figure = [&](const std::string& key) {
    return alone.summary(key, "plan.json").number();
  };
  const double step = figure("estimated_step_seconds");
  CHECK(step == near(figure("ranks.0.step.flops") / 1e12));
  CHECK(figure("estimate.mfu") == near(0.5));
  CHECK(figure("estimate.tokens_per_s") == near(24 * 1024 / step));
  CHECK(figure("estimate.device_hours") == near(19000 * step / 3600));
  CHECK(seconds(ideal_gpu() + Words{"train.recompute=full"}) == near(step * 4 / 3));
  CHECK(seconds(ideal_gpu() + Words{"train.recompute=full", "train.recompute_layers=2"}) ==
        near(step * 13 / 12));

  const Words stages{"plan.world_size=4", "parallel.pipeline=4"};
  CHECK(seconds(ideal_gpu() + stages) == near(step / 4 * (24 + 3) / 24));
  CHECK(seconds(ideal_gpu() + stages + Words{"parallel.interleave=2"}) ==
        near(step / 4 * (24 + 1.5) / 24));

  // Tensor parallelism waits for each message, over the link that its ranks share.
  const Words linked =
      ideal_gpu("node: {gb_per_s: 2, latency_us: 0}\nnetwork: {gb_per_s: 0.5, latency_us: 0}") +
      Words{"plan.world_size=2"};
  const Words divided = linked + Words{"parallel.tensor=2"};
  const double sent = planned(blocks + divided, "ranks.0.step.sent_bytes").number();
  CHECK(seconds(divided) == near(step / 2 + sent / 2e9));
  CHECK(seconds(divided + Words{"plan.node_size=1"}) == near(step / 2 + sent / 0.5e9));
  // FSDP hides most of its own behind kernels.
  const double gathered = planned(blocks + linked, "ranks.0.step.sent_bytes").number();
  CHECK(seconds(linked) > step / 2);
  CHECK(seconds(linked) < step / 2 + 0.5 * gathered / 2e9);
}

TEST_CASE_FIXTURE(Planning, "all-to-alls are priced, for long sequences and for experts") {
  const Words job{"conf=llama3_8b", "model=qwen3_30b_a3b", "model.num_hidden_layers=2",
                  "plan.gpu=h100",  "plan.world_size=4",   "fsdp.sharding_strategy=no_shard"};
  for (const std::string axis : {"parallel.context=4", "parallel.expert=4"}) {
    const auto waiting = [&](const std::string& node_size) {
      return planned(job + Words{axis, node_size}, "estimate.seconds.communication").number();
    };
    CHECK(waiting("plan.node_size=2") > 3 * waiting("plan.node_size=4"));
  }
}

TEST_CASE_FIXTURE(Planning, "plan.gpu plans for that GPU, and faults in its figures are named") {
  const Words job = blocks + Words{"plan.gpu=L40S"};
  check_mentions(plan(job).log, {"bfloat16", "cuda"});
  CHECK(planned(job, "limit.bytes").integer() == int64_t{42} << 30);
  CHECK(planned(job + Words{"memory.limit=120GiB"}, "limit.bytes").integer() == int64_t{44} << 30);
  const Words forgetful = TinyModel(space, Family::Llama).finetune + Words{"plan.gpu=h100"};
  check_mentions(space.train("forgetful", forgetful).log, {"plan.gpu", "mode=plan"});
  const Words planning = blocks + Words{"mode=plan"};
  space.refuses(planning + Words{"plan.gpu=h1000"}, {"plan.gpu", "h100", "b200"});
  space.refuses(planning + Words{"plan.gpu=h100", "device=cpu"}, {"device=auto"});
  space.refuses(planning + Words{"plan.gpu=a100", "fp8.enabled=true"}, {"fp8.enabled", "A100"});
  space.refuses(planning + Words{"plan.host_memory=512"}, {"plan.host_memory"});
  space.refuses(planning + Words{"plan.search=true"}, {"plan.gpu"});
  for (const auto& [text, key] : std::map<std::string, std::string>{
           {"", "base"},
           {"base: h100\nmemory: 80", "memory"},
           {"base: h100\nmemory_gb_per_s: 0", "memory_gb_per_s"},
           {"base: h100\nnode: {gb_per_s: 3.6e+11}", "node.gb_per_s"},
           {"base: h100\nnetwrok: {gb_per_s: 1}", "netwrok"},
           {"base: h100\nkernels: [{class: Gemm, tflops: 1}]", "Gemm"},
           {"base: h100\nkernels: [{class: Matmul bf16, gb_per_s: 1}]", "tflops"}}) {
    space.write("bad.yaml", text);
    space.refuses(planning + Words{"plan.gpu=bad.yaml"}, {"bad.yaml", key});
  }
}

TEST_CASE_FIXTURE(Planning,
                  "every layout that a search lists fits, and its last line is the best") {
  std::vector<Words> jobs{
      {"conf=llama3_8b", "model=llama3_1_8b", "model.num_hidden_layers=4", "data.seq_len=131072",
       "train.global_batch_size=4", "plan.gpu=l40s", "plan.world_size=8", "parallel.pipeline=2",
       "parallel.stage_layers=[1,3]"},
      {"conf=llama3_8b", "model=qwen3_30b_a3b", "model.num_hidden_layers=2",
       "train.global_batch_size=16", "plan.gpu=h100", "plan.world_size=4", "plan.node_size=2",
       "memory.limit=16GiB"}};
  if (long_run()) {
    for (const int ranks : {32, 48, 64, 512}) {
      jobs.push_back({"conf=llama3_70b", "model=llama3_1_70b", "data.seq_len=131072",
                      "plan.gpu=h100", setting("plan.world_size", ranks)});
    }
  }
  for (const Words& job : jobs) {
    const Finished search =
        space.run(job + Words{"mode=plan", "plan.search=true", "run.dir=found"});
    REQUIRE_MESSAGE(search.code == 0, search.err);
    const config::Node layouts = Run(space / "found").summary("search.layouts", "plan.json");
    REQUIRE(layouts.items().size() > 1);
    CHECK(last_line_of(search.out) == words_of(*layouts.find("0.overrides")));
    for (const config::Node& layout : layouts.items()) {
      const Run pasted = plan(job + words_of(*layout.find("overrides")));
      CHECK(pasted.summary("limit.fits", "plan.json").boolean());
      CHECK(pasted.log.find("warning") == std::string::npos);
      const double seconds = pasted.summary("estimated_step_seconds", "plan.json").number();
      CHECK(seconds == doctest::Approx(layout.find("estimated_step_seconds")->number()));
      CHECK(layouts.find("0.estimated_step_seconds")->number() < 1.03 * seconds);
    }
  }
  CHECK(
      space
          .run(blocks + Words{"mode=plan", "plan.gpu=h100", "plan.search=true", "memory.limit=1MB"})
          .code == 1);
}

TEST_CASE_FIXTURE(Planning, "a run that only another layout can fit is told of it") {
  const Words job = model.from_scratch + Words{"model.max_position_embeddings=512", "train.steps=1",
                                               "data.seq_len=512", "train.global_batch_size=2",
                                               "launcher.nproc=2"};
  const Words limited = job + limit_of(footprint(job + Words{"train.recompute=full"}) * 8 / 10);
  const Finished refused = space.run(limited);
  REQUIRE(refused.code == 1);
  const size_t start = refused.err.find("\n  ", refused.err.find("overrides"));
  const Words advice = last_line_of(refused.err.substr(0, refused.err.find('\n', start + 1) + 1));
  check_mentions(fmt::format("{}", fmt::join(advice, " ")), {"parallel."});
  space.train("run", limited + advice);
}

TEST_CASE_FIXTURE(Planning, "advice to offload counts the host's memory") {
  const Words job{"conf=llama3_8b", "model.num_hidden_layers=4", "plan.gpu=h100",
                  "memory.limit=20GiB"};
  const auto advice = [&](const std::string& host) {
    return planned(job + Words{"plan.host_memory=" + host}, "limit.overrides");
  };
  const Finished roomy = space.run(job + Words{"mode=plan"});
  check_mentions(roomy.out, {"fsdp.cpu_offload=true", "GiB of host memory on each node"});
  const Words offloaded = job + last_line_of(roomy.out);
  CHECK(planned(offloaded, "node_host_bytes").integer() > int64_t{40} << 30);
  CHECK(!fits(offloaded + Words{"plan.host_memory=32GiB"}));
  check_mentions(advice("32GiB").text(), {"checkpoint.async=false"});
  CHECK(advice("16GiB").is_null());
}

}  // namespace
}  // namespace trainer::testing
