// What a job on a GPU checks and chooses before its first step, and the main job at real sizes.

#include <list>

#include "framework/base/host_name.h"
#include "tests/system/tiny_models.h"

namespace trainer::testing {
namespace {

struct TinyJob {
  Workspace space;
  Words job = TinyModel(space, Family::Llama).finetune + precision("bf16") +
              Words{"device=cuda", "train.steps=1"};

  void break_part(const std::string& part) {
    space.environment = {"TRAINER_EMULATOR_BROKEN=" + part};
  }
  std::string attention_of(const std::string& name, const Words& more) const {
    return space.train(name, job + more).summary("attention").text();
  }
};

TEST_SUITE("emulated") {
  TEST_CASE_FIXTURE(TinyJob, "a wrong kernel stops the job before it trains, and is named") {
    for (const auto& [part, kernel] : {std::pair{"mma", "Attention"}, {"cublas", "Matmul"}}) {
      break_part(part);
      const Finished failed = space.run(job + Words{"run.dir=run"});
      CHECK(failed.code == 1);
      check_mentions(failed.err, {kernel, "CUDA emulator", own_host_name().data()});
      CHECK_FALSE(std::filesystem::exists(space / "run/metrics.jsonl"));
    }
  }

  TEST_CASE_FIXTURE(TinyJob, "one bad GPU among good ones stops every rank") {
    break_part("mma:1");
    const Finished failed = space.run(job + Words{"launcher.nproc=2", "run.dir=run"});
    CHECK(failed.code == 1);
    check_mentions(failed.err, {"Attention", "rank 1"});
  }

  TEST_CASE_FIXTURE(TinyJob, "only the kernels that a job uses are tested") {
    break_part("mma");
    CHECK(space.train("run", job + precision("fp32")).metric("loss").size() == 1);
  }

  TEST_CASE_FIXTURE(TinyJob, "cuDNN is taken only where it serves and agrees with our kernels") {
    const Words long_samples{"data.seq_len=256", "model.max_position_embeddings=256",
                             "train.global_batch_size=1"};
    CHECK(attention_of("short", {}) == "native");
    CHECK(attention_of("asked", {"train.attention=cudnn"}) == "cudnn");
    CHECK(attention_of("long", long_samples) == "cudnn");
    CHECK(attention_of("declined", long_samples + Words{"train.attention=native"}) == "native");
    CHECK(attention_of("dropout", long_samples + Words{"model.attention_dropout=0.1"}) == "native");
    for (const std::string part : {"cudnn", "cudnn-library"}) {
      break_part(part);
      CHECK(attention_of(part, long_samples) == "native");
      space.refuses(job + Words{"train.attention=cudnn"}, {"train.attention", "cuDNN"});
    }
  }

  TEST_CASE_FIXTURE(TinyJob, "cuDNN is taken for heads of 256 only on a GPU where it has them") {
    job = TinyModel(space, Family::Llama).from_scratch + precision("bf16") +
          Words{"device=cuda",
                "train.steps=1",
                "train.global_batch_size=1",
                "train.attention=cudnn",
                "model.head_dim=256",
                "model.num_hidden_layers=1",
                "model.num_attention_heads=2"};
    CHECK(attention_of("hopper", {}) == "cudnn");
    space.environment = {"TRAINER_EMULATOR_CAPABILITY=80"};
    space.refuses(job, {"train.attention", "Hopper"});
  }

  TEST_CASE_FIXTURE(TinyJob, "packed records take cuDNN on Hopper, in the planned memory") {
    std::string records;
    for (const int length : {300, 120, 410, 260, 333, 280})
      records += fmt::format("{{\"prompt\": \"ab\", \"completion\": \"{}\"}}\n",
                             std::string(length, static_cast<char>('a' + length % 7)));
    space.write("records.jsonl", records);
    job = TinyModel(space, Family::Llama).from_scratch + precision("bf16") +
          Words{"device=cuda",
                "data.path=records.jsonl",
                "data.tokenizer=bytes",
                "data.seq_len=420",
                "model.max_position_embeddings=420",
                "model.vocab_size=320",
                "model.num_hidden_layers=1",
                "train.steps=2",
                "train.global_batch_size=3"};
    const Run native = space.train("native", job + Words{"train.attention=native"});
    for (const std::string deterministic : {"true", "false"}) {
      const Words more{"train.deterministic=" + deterministic};
      CHECK(attention_of(deterministic, more) == "cudnn");
      const Run run(space / deterministic);
      CHECK(worst_difference(run.metric("grad_norm"), native.metric("grad_norm")) < 1e-3);
      const std::string reserved = "ranks.0.phases.train.device_footprint_bytes";
      CHECK(run.summary(reserved) ==
            space.train("plan", job + more + Words{"mode=plan"}).summary(reserved, "plan.json"));
    }
    break_part("cudnn");
    CHECK(attention_of("broken", {}) == "native");
    space.environment = {"TRAINER_EMULATOR_CAPABILITY=80"};
    space.refuses(job + Words{"train.attention=cudnn"}, {"train.attention", "Hopper"});
  }

  TEST_CASE_FIXTURE(TinyJob, "context parallelism takes cuDNN unless it pads the samples") {
    job = job + Words{"launcher.nproc=2", "parallel.context=2"};
    const Words even{"data.seq_len=256", "model.max_position_embeddings=256",
                     "train.global_batch_size=1"};
    CHECK(attention_of("even", even) == "cudnn");
    CHECK(worst_difference(
              Run(space / "even").metric("grad_norm"),
              space.train("cpu", job + even + Words{"device=cpu"}).metric("grad_norm")) < 2e-2);
    space.refuses(job + Words{"train.attention=cudnn"}, {"train.attention", "packed"});
    break_part("mma:1");
    check_mentions(space.run(job + Words{"run.dir=run"}).err, {"Attention", "packed", "rank 1"});
  }

  TEST_CASE_FIXTURE(TinyJob, "row and block scales follow the CPU's, and only Hopper takes them") {
    for (const std::string recipe : {"rowwise", "blockwise"}) {
      const Words scaled = job + precision("fp8") + Words{"fp8.recipe=" + recipe, "train.steps=3"};
      space.environment = {};
      CHECK(worst_difference(
                space.train(recipe, scaled).metric("loss"),
                space.train(recipe + "-cpu", scaled + Words{"device=cpu"}).metric("loss")) < 5e-3);
      space.environment = {"TRAINER_EMULATOR_CAPABILITY=89"};
      space.refuses(scaled, {"fp8.recipe", "9.0"});
    }
  }

  TEST_CASE_FIXTURE(TinyJob, "a run enlarges its micro-batch as its plan does") {
    job = TinyModel(space, Family::Llama).from_scratch + Words{"device=cuda",
                                                               "train.steps=1",
                                                               "model.num_hidden_layers=1",
                                                               "data.seq_len=16",
                                                               "model.hidden_size=16",
                                                               "model.intermediate_size=16",
                                                               "memory.limit=1GiB",
                                                               "train.global_batch_size=520"};
    const Run run = space.train("run", job);
    CHECK(run.summary("micro_batch_size").integer() == 520);
    const std::string reserved = "ranks.0.phases.train.device_footprint_bytes";
    CHECK(run.summary(reserved) ==
          space.train("plan", job + Words{"mode=plan"}).summary(reserved, "plan.json"));
  }

  TEST_CASE_FIXTURE(TinyJob,
                    "a plan has the peak of a run with cuDNN, and with FP8's fused casts") {
    job = job + precision("fp8") + Words{"train.attention=cudnn", "train.steps=3"};
    const std::string peak = "ranks.0.phases.train.device_peak_bytes";
    CHECK(space.train("run", job).summary(peak).integer() ==
          space.train("plan", job + Words{"mode=plan"}).summary(peak, "plan.json").integer());
  }
}

/// Starts the jobs together, and returns their runs.
std::map<std::string, Run> train_all(const Workspace& space,
                                     const std::map<std::string, Words>& jobs) {
  std::list<Child> children;
  for (const auto& [name, words] : jobs)
    children.emplace_back(Words{trainer_program()} + words + Words{"run.dir=" + name},
                          space.path());
  std::map<std::string, Run> runs;
  for (const auto& [name, words] : jobs) {
    const Finished finished = children.front().wait();
    children.pop_front();
    std::printf("--- %s\n%s", name.c_str(), finished.err.c_str());
    if (finished.err.find("has no FP8") != std::string::npos) continue;
    CHECK_MESSAGE(finished.code == 0, name, ": ", finished.err);
    if (finished.code == 0) runs.emplace(name, Run(space / name));
  }
  return runs;
}

/// Words from a small lexicon, so that there is something to learn.
std::string learnable_tokens(int64_t count, uint32_t vocabulary) {
  std::vector<uint32_t> tokens;
  for (uint32_t state = 1; std::ssize(tokens) < count;) {
    state = state * 1664525 + 1013904223;
    const uint32_t word = (state >> 24) * (state >> 24) / 64;
    for (uint32_t letter = 0; letter < 4; ++letter)
      tokens.push_back((word * 4 + letter) * 7919 % vocabulary);
  }
  const std::vector<uint16_t> narrow(tokens.begin(), tokens.end());
  return {reinterpret_cast<const char*>(narrow.data()), 2 * narrow.size()};
}

/// `in_fp8` is for the FP8 jobs alone.
void check_main_job(const Words& model, const Words& in_fp8 = {}) {
  const Workspace space;
  space.write("tokens.bin", learnable_tokens(200000, 32000));
  const Words data{"data.path=tokens.bin", "data.seq_len=1024", "train.global_batch_size=8"};
  space.train("base", Words{"conf=gpt2_124m", "device=cuda", "train.steps=1"} + model + data);
  REQUIRE(space.run({"conf=base/config.yaml", "mode=export", "export.dir=model"}).code == 0);

  const Words job = Words{"conf=finetune", "model.pretrained=model",   "device=cuda",
                          "train.steps=8", "train.micro_batch_size=4", "optim.lr=1e-4"} +
                    data;
  std::map<std::string, Words> jobs;
  for (const std::string name : {"fp32", "bf16", "fp8"}) {
    const Words own = job + precision(name) + (name == "fp8" ? in_fp8 : Words{});
    jobs[name] = own + Words{"checkpoint.enabled=false"};
    if (name != "fp32") jobs[name + "-resumed"] = own + Words{"train.stop_at_step=3"};
  }
  for (const std::string recipe : {"rowwise", "blockwise"})
    jobs[recipe] = jobs["fp8"] + Words{"fp8.recipe=" + recipe};
  jobs["bf16-gradients"] = jobs["bf16"] + Words{"optim.grad_precision=bf16"};
  const std::map<std::string, Run> runs = train_all(space, jobs);
  std::map<std::string, Words> rest;
  for (const auto& [name, run] : runs) {
    if (name.ends_with("-resumed")) rest[name] = {"conf=" + name + "/config.yaml"};
  }
  train_all(space, rest);

  const Run& exact = runs.at("fp32");
  CHECK(exact.metric("loss").back() < exact.metric("loss").front() - 0.2);
  for (const auto& [name, tolerance] : {std::pair<std::string, double>{"bf16", 2e-3},
                                        {"bf16-gradients", 2e-3},
                                        {"fp8", 1e-2},
                                        {"rowwise", 1e-2},
                                        {"blockwise", 1e-2}}) {
    if (!runs.contains(name)) continue;
    for (const std::string metric : {"loss", "grad_norm"}) {
      const double difference =
          worst_difference(runs.at(name).metric(metric), exact.metric(metric));
      std::printf("%s %s differs from fp32 by %.2g\n", name.c_str(), metric.c_str(), difference);
      INFO(name, " ", metric);
      CHECK(difference <= (metric == "loss" ? 1 : 10) * tolerance);
      if (runs.contains(name + "-resumed"))
        CHECK(runs.at(name + "-resumed").metric(metric) == runs.at(name).metric(metric));
    }
  }
}

TEST_SUITE("real sizes" * doctest::skip()) {
  TEST_CASE("GPT-2 follows fp32 in bf16 and FP8, and repeats bit for bit across a stop") {
    check_main_job({"model.n_layer=4", "model.attn_pdrop=0.1", "model.resid_pdrop=0.1"});
  }

  TEST_CASE("Llama follows fp32 in bf16 and FP8, and repeats bit for bit across a stop") {
    check_main_job({"model=llama3_8b", "model.vocab_size=32000", "model.hidden_size=1536",
                    "model.intermediate_size=8960", "model.num_hidden_layers=2",
                    "model.num_attention_heads=12", "model.num_key_value_heads=2"});
  }

  TEST_CASE("Qwen3-MoE follows fp32 in bf16 and FP8, and repeats bit for bit across a stop") {
    check_main_job({"model=qwen3_30b_a3b", "model.vocab_size=32000", "model.hidden_size=1024",
                    "model.num_hidden_layers=2", "model.num_attention_heads=8",
                    "model.num_experts=32", "model.moe_intermediate_size=384"},
                   {"fp8.exclude=['*.experts.*']"});
  }
}

}  // namespace
}  // namespace trainer::testing
