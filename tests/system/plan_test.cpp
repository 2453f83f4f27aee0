#include <algorithm>

#include <fmt/ranges.h>

#include "tests/system/memory_checks.h"

namespace trainer::testing {
namespace {

struct Planner {
  Run plan(const Words& job) const { return space.train("plan", job + Words{"mode=plan"}); }
  config::Node planned(const Words& job, const std::string& key) const {
    return plan(job).summary(key, "plan.json");
  }
  /// The overrides that the plan finds, once it is seen that they fit.
  Words overrides_for(const Words& job, int64_t limit) const {
    const Words limited = job + Words{fmt::format("memory.limit={}B", limit)};
    const config::Node verdict = planned(limited, "limit");
    Words words;
    for (const config::Node& word : verdict.find("overrides")->items())
      words.push_back(word.text());
    CHECK(planned(limited + words, "limit.fits") == config::Node(true));
    return words;
  }
  int64_t footprint(const Words& job) const {
    return planned(job, "ranks.0.phases.train.device_footprint_bytes").integer();
  }

  Workspace space;
  TinyModel model{space, Family::Llama};
};

TEST_CASE("a plan's peaks are the run's, to the byte") { check_plans_equal_runs({}); }

TEST_CASE_FIXTURE(Planner, "a plan divides the cores among the ranks, as their launcher would") {
  const Words job =
      model.finetune + Words{"launcher.nproc=2", "launcher.threads=auto", "train.steps=1"};
  const std::string workspace = "ranks.0.phases.train.device_split.workspace";
  CHECK(planned(job, workspace) == space.train("run", job).summary(workspace));
}

TEST_CASE_FIXTURE(Planner, "each preset has as many parameters as the published model") {
  for (const auto& [preset, count] :
       std::map<std::string, int64_t>{{"llama3_1_8b", 8'030'261'248},
                                      {"llama3_1_70b", 70'553'706'496},
                                      {"llama3_2_1b", 1'235'814'400},
                                      {"qwen2_5_1_5b", 1'543'714'304},
                                      {"qwen3_8b", 8'190'735'360},
                                      {"qwen3_32b", 32'762'123'264}}) {
    const Words job{"conf=llama3_8b", "model=" + preset, "device=cuda",
                    "train.global_batch_size=1"};
    CHECK_MESSAGE(planned(job, "parameters").integer() == count, preset);
  }
}

TEST_CASE_FIXTURE(Planner, "a plan's figures are those that follow from the model's size") {
  const Words job = model.finetune + Words{"plan.world_size=2", "train.global_batch_size=18",
                                           "train.micro_batch_size=1"};
  const Run replicated = plan(job + Words{"fsdp.sharding_strategy=no_shard"});
  const auto figure = [&](const std::string& key) {
    return replicated.summary(key, "plan.json").number();
  };
  const double count = figure("parameters");
  CHECK(figure("ranks.0.phases.train.device_split.weights") == 4 * count);
  CHECK(figure("ranks.0.phases.train.device_split.gradients") == 4 * count);
  CHECK(figure("ranks.0.phases.train.device_split.moments") == 8 * count);
  CHECK(figure("ranks.0.step.sent_bytes") == 4 * count + 16);  // gradients once, and two sums
  CHECK(figure("checkpoint_bytes") == 12 * count);
  const double flops = figure("ranks.0.step.flops");

  const Run run =
      space.train("run", model.finetune + Words{"train.global_batch_size=9", "train.steps=1"});
  CHECK(flops ==
        doctest::Approx(run.metric("tflops_per_s").at(0) * 1e12 * run.metric("step_time_s").at(0)));

  // Of more micro-batches than a plan runs, each sends 24 tokens of 32 features on, or their
  // gradient back.
  const Run staged = plan(job + Words{"parallel.pipeline=2", "train.global_batch_size=1100"});
  for (const std::string key : {"ranks.0.step.sent_bytes", "ranks.1.step.sent_bytes"})
    CHECK(staged.summary(key, "plan.json").integer() == 1100 * 24 * 32 * 4 + 16);
  CHECK(staged.summary("checkpoint_bytes", "plan.json").number() == 12 * count);
}

TEST_CASE_FIXTURE(Planner, "advice keeps the layout while a micro-batch or recomputation will do") {
  const Words job{"conf=gpt2_124m",      "device=cuda",
                  "plan.world_size=2",   "train.global_batch_size=16",
                  "model.n_layer=6",     "train.micro_batch_size=8",
                  "model.vocab_size=64", "fsdp.sharding_strategy=no_shard",
                  "train.recompute=none"};
  const auto keeps_layout = [&](int64_t limit) {
    return std::ranges::all_of(overrides_for(job, limit),
                               [](const std::string& word) { return word.starts_with("train."); });
  };
  const int64_t leanest =
      footprint(job + Words{"train.micro_batch_size=1", "train.recompute=full"});
  CHECK(keeps_layout(footprint(job) - 1));
  CHECK(keeps_layout(leanest));
  CHECK(!keeps_layout(leanest * 9 / 10));
  check_mentions(space.run(job + Words{"mode=plan", "memory.limit=1 MB"}).out,
                 {"No layout", "fsdp.cpu_offload=true", "host memory", "bf16"});
  const Words spent{"model.n_layer=1", "model.n_head=1", "optim.precision=bf16",
                    "optim.grad_precision=bf16"};
  check_mentions(space.run(job + spent + Words{"mode=plan", "memory.limit=1 MB"}).out,
                 {"plan.world_size", "data.seq_len"});
}

TEST_CASE_FIXTURE(Planner, "a run over its limit says why and what fits, and that does fit") {
  const Words job = model.finetune + Words{"train.steps=2", "train.recompute=none"};
  const int64_t limit = footprint(job) - 1;
  const Words limited = job + Words{fmt::format("memory.limit={}B", limit)};
  const Words overrides = overrides_for(job, limit);
  const Finished refused = space.run(limited);
  CHECK(refused.code == 1);
  check_mentions(refused.err,
                 {"out of device memory", "optimizer state", "activations", overrides.at(0)});
  const Run run = space.train("run", limited + overrides);
  CHECK(run.summary("ranks.0.phases.train.device_footprint_bytes").integer() <= limit);

  // Evaluation is not planned, and so meets the limit in the pool.
  const Finished exhausted = space.run(job + Words{"mode=eval", "memory.limit=150KB"});
  CHECK(exhausted.code == 1);
  check_mentions(exhausted.err, {"out of device memory", "(weights ", "train.micro_batch_size"});
}

TEST_CASE_FIXTURE(Planner,
                  "by default a run is held to its share of the machine, and a plan is not") {
  const Words vast =
      model.from_scratch + Words{"model.intermediate_size=262144", "model.num_hidden_layers=64",
                                 "model.hidden_size=65536", "launcher.nproc=2"};
  const Finished refused = space.run(vast);
  CHECK(refused.code == 1);
  check_mentions(refused.err, {"memory.limit", "auto", "2 ranks"});
  CHECK(read_file(plan(vast).folder() / "plan.json").find("\"limit\"") == std::string::npos);
}

TEST_CASE_FIXTURE(Planner, "a limit is a number and a unit") {
  CHECK(planned(model.finetune + Words{"memory.limit=80GiB"}, "limit.bytes").integer() ==
        80L << 30);
  CHECK(planned(model.finetune + Words{"memory.limit=1.5gb"}, "limit.bytes").integer() ==
        1500000000);
  for (const std::string text : {"80", "80G", "GiB", "0GB", "-1GB", "nanGB", "1e30GB"})
    space.refuses(model.finetune + Words{"memory.limit=" + text}, {"memory.limit", "80GiB"});
}

TEST_CASE_FIXTURE(Planner, "the footprint of a large job stays near its peak") {
  const Words small{"conf=llama3_8b", "plan.world_size=8"};
  const Words large{"conf=llama3_70b", "plan.world_size=64"};
  const Words staged{"plan.world_size=512", "parallel.tensor=8", "parallel.sequence=true",
                     "parallel.pipeline=4"};
  std::vector<Words> jobs{
      small + Words{"train.recompute=full", "fsdp.cpu_offload=true"},
      large + Words{"train.recompute=full", "parallel.pipeline=4"},
      small + Words{"train.recompute=full", "fsdp.cpu_offload=true", "parallel.pipeline=4",
                    "fsdp.sharding_strategy=shard_grad_op"},
      small + Words{"fsdp.cpu_offload=true", "parallel.pipeline=8", "fp8.enabled=true"},
      small + Words{"train.recompute=selective", "fsdp.sharding_strategy=shard_grad_op",
                    "fp8.enabled=true"}};
  if (long_run()) {
    for (const Words& layout : {small, large, large + staged, Words{"conf=gpt2_124m"}}) {
      for (const std::string recompute : {"none", "selective", "full"}) {
        for (const Words& more : {Words{}, precision("fp8"), Words{"fsdp.cpu_offload=true"}})
          jobs.push_back(layout + more + Words{"train.recompute=" + recompute});
      }
    }
  }
  for (const Words& job : jobs) {
    INFO(fmt::format("{}", fmt::join(job, " ")));
    const config::Node ranks = planned(job + Words{"device=cuda"}, "ranks");
    for (const config::Node& rank : ranks.items()) {
      for (const std::string pool : {"phases.train.device", "phases.train.host"}) {
        const double peak = rank.find(pool + "_peak_bytes")->number();
        const double slack = ranks.items().size() > 1 ? 0x1p31 : 0.05 * peak + 0x1p25;
        CHECK(rank.find(pool + "_footprint_bytes")->number() <= peak + slack);
      }
    }
  }
}

TEST_CASE_FIXTURE(Planner, "activations and workspace grow no faster than the sequence") {
  const auto transient = [&](int64_t length) {
    const Run run = space.train(
        std::to_string(length),
        model.from_scratch + Words{"model.max_position_embeddings=1024", "train.steps=1",
                                   "train.global_batch_size=1", setting("data.seq_len", length)});
    return std::array{train_peak_of(run, "activations"), train_peak_of(run, "workspace")};
  };
  const auto shorter = transient(96);
  const auto longer = transient(960);
  CHECK(longer[0] > 8 * shorter[0]);
  CHECK(longer[0] + longer[1] < 11 * (shorter[0] + shorter[1]));
}

}  // namespace
}  // namespace trainer::testing
