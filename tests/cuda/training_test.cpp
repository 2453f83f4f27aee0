// Whole runs of the program on the CUDA backend, emulated or real.

#include "framework/config/yaml.h"
#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;

/// "fp8", but for a real GPU that lacks it.
const std::string& narrowest() {
  static const std::string name = [] {
    const Workspace space;
    const Words probe = TinyModel(space, Family::Gpt2).finetune + precision("fp8") +
                        Words{"device=cuda", "train.steps=0"};
    const std::string log = Child(Words{trainer_program()} + probe, space.path()).wait().err;
    return log.find("has no FP8") == std::string::npos ? "fp8" : "bf16";
  }();
  return name;
}

/// A model, a precision and a layout.
struct Variant {
  Family family;
  std::string precision;
  int ranks;
  Words more;
};

/// Every combination in a long run. Otherwise each family takes each precision at one rank count.
std::vector<Variant> variants(int ranks) {
  std::vector<Variant> all;
  for (const Family family : kFamilies) {
    const bool narrow = (family == Family::Gpt2) == (ranks == 1);
    if (narrow || long_run()) all.push_back({family, narrowest(), ranks});
    if (!narrow || long_run()) all.push_back({family, "bf16", ranks});
  }
  return all;
}

/// Makes the tiny Llama's job one of a Qwen3-MoE. Its weights are large, so that experts matter.
const Words kExperts{"model.pretrained=null",
                     "model.recipe=qwen3_moe",
                     "model.vocab_size=101",
                     "model.hidden_size=32",
                     "model.num_hidden_layers=2",
                     "model.num_attention_heads=2",
                     "model.num_key_value_heads=1",
                     "model.head_dim=16",
                     "model.num_experts=4",
                     "model.num_experts_per_tok=2",
                     "model.moe_intermediate_size=24",
                     "model.router_aux_loss_coef=0.1",
                     "model.initializer_range=0.1",
                     "train.global_batch_size=4"};

class Lab {
 public:
  explicit Lab(const Variant& variant)
      : model_(space_, variant.family),
        job_(model_.finetune + model_.dropout + precision(variant.precision) +
             Words{setting("launcher.nproc", variant.ranks), "train.steps=4",
                   "train.micro_batch_size=2"} +
             variant.more),
        tolerance_(variant.precision == "fp32" ? 1e-5
                                               : (variant.precision == "bf16" ? 1e-3 : 5e-3)) {}

  Run on_cpu(const std::string& name, const Words& more = {}) const {
    return train(name, more + Words{"device=cpu"}, {});
  }
  /// `order` is the emulator's, which a real GPU ignores.
  Run on_gpu(const std::string& name, const std::string& order, const Words& more = {}) const {
    const fs::path reports = space_ / (name + "-reports");
    fs::create_directories(reports);
    return train(
        name, more + Words{"device=cuda"},
        {"TRAINER_EMULATOR_ORDER=" + order, "TRAINER_EMULATOR_REPORT=" + reports.string()});
  }

  /// What the emulator counted in each rank of a run, by the rank's only device.
  std::map<int64_t, config::Node> reports(const std::string& name) const {
    std::map<int64_t, config::Node> by_device;
    for (const auto& file : fs::directory_iterator(space_ / (name + "-reports"))) {
      const config::Node report = config::parse_json(read_file(file.path()), "a report");
      REQUIRE(report.find("devices.0"));
      CHECK(!report.find("devices.1"));
      by_device.emplace(static_cast<int64_t>(report.find("devices.0")->number()), report);
    }
    return by_device;
  }

  void check_close(const Run& actual, const Run& expected) const {
    CHECK(worst_difference(actual.metric("loss"), expected.metric("loss")) <= tolerance_);
    CHECK(worst_difference(actual.metric("grad_norm"), expected.metric("grad_norm")) <=
          10 * tolerance_);
  }

 private:
  Run train(const std::string& name, const Words& more, const Words& environment) const {
    const Words command = Words{trainer_program()} + job_ + more + Words{setting("run.dir", name)};
    const Finished finished = Child(command, space_.path(), environment).wait();
    REQUIRE_MESSAGE(finished.code == 0, finished.err);
    return Run(space_ / name);
  }

  Workspace space_;
  TinyModel model_;
  Words job_;
  double tolerance_;
};

void check_same(const Run& actual, const Run& expected, int64_t step = 4) {
  CHECK(actual.metric("loss") == expected.metric("loss"));
  CHECK(actual.tensors(step) == expected.tensors(step));
}

/// One profiled run without a break, and one that stops twice, by every way of loading and in both
/// orders.
void train_and_resume(const Variant& variant) {
  INFO("family ", static_cast<int>(variant.family), " in ", variant.precision);
  const Lab lab(variant);
  const Run whole = lab.on_gpu("whole", "forward", {"profile.enabled=true"});
  lab.check_close(whole, lab.on_cpu("cpu"));

  lab.on_gpu("parts", "reverse", {"train.stop_at_step=2", "fsdp.ram_efficient_loading=false"});
  lab.on_gpu("parts", "forward", {"train.stop_at_step=3", "model.dist_ckpt_load_on_device=false"});
  check_same(lab.on_gpu("parts", "reverse", {"model.dist_ckpt_load_on_device=true"}), whole);
}

/// Doubling the steps adds one host wait for each, and no cuBLASLt plan.
void count_waits(const Variant& variant) {
  const Lab lab(variant);
  lab.on_gpu("short", "forward", {"train.steps=2"});
  lab.on_gpu("long", "forward");
  const auto shorter = lab.reports("short");
  const auto longer = lab.reports("long");
  REQUIRE(std::ssize(longer) == variant.ranks);
  for (int rank = 0; rank < variant.ranks; ++rank) {
    const auto added = [&](const std::string& key) {
      return longer.at(rank).find(key)->number() - shorter.at(rank).find(key)->number();
    };
    CHECK(added("synchronisations") == 2);
    CHECK(added("heuristic_queries") == 0);
  }
}

TEST_CASE("a run follows the CPU's, and resumes bit for bit") {
  for (const Variant& variant : variants(1)) train_and_resume(variant);
}

/// Two steps follow the CPU's, and repeat in the other order.
void check_both_orders(Variant variant, const char* also = nullptr) {
  variant.more.emplace_back("train.steps=2");
  const Lab lab(variant);
  const Run forward = lab.on_gpu("forward", "forward");
  const Run cpu = lab.on_cpu("cpu");
  lab.check_close(forward, cpu);
  if (also) CHECK(worst_difference(forward.metric(also), cpu.metric(also)) <= 1e-2);
  check_same(lab.on_gpu("reverse", "reverse"), forward, 2);
}

TEST_CASE("a mixture of experts follows the CPU's, and repeats bit for bit") {
  check_both_orders({Family::Llama, "bf16", 1, kExperts}, "aux_loss");
  if (long_run()) train_and_resume({Family::Llama, "fp32", 1, kExperts});
}

TEST_CASE("Muon follows the CPU's, resumes bit for bit and adds no host wait") {
  const Words muon{"optim.name=muon", "train.freeze=['*.wpe.*','*.wte.*','*.h.0.*']"};
  train_and_resume({Family::Gpt2, "bf16", 2, muon + Words{"fsdp.cpu_offload=true"}});
  count_waits({Family::Gpt2, "bf16", 2, muon});
}

TEST_CASE("packed records, documents and preference pairs follow the CPU's, within their plan") {
  // A bundle has no stored fixtures, so the records are made here.
  const Workspace space;
  const TinyModel model(space, Family::Gpt2);
  std::string records;
  std::string texts;
  for (size_t length = 1; length <= 20; ++length) {
    const std::string text = std::string("ABCDEFGHIJKLMNOPQRST").substr(length * 7 % 20);
    records += fmt::format(R"({{"prompt": "{}:", "completion": "{}"}})"
                           "\n",
                           length, text);
    texts += fmt::format(R"({{"text": "{}"}})"
                         "\n",
                         text);
  }
  space.write("records.jsonl", records);
  space.write("texts.jsonl", texts);
  space.write("pairs.jsonl", R"({"prompt": "AB", "chosen": "CDE", "rejected": "F"})");
  int number = 0;
  for (const Words& more :
       {Words{"data.path=records.jsonl"} + model.dropout + precision(narrowest()),
        Words{"data.path=texts.jsonl", "lora.rank=2", "lora.base=nf4"} + precision("bf16"),
        Words{"data.path=pairs.jsonl", "train.objective=dpo"} + precision("fp32")}) {
    const Words job = model.finetune +
                      Words{"data.tokenizer=bytes", "train.steps=2", "train.global_batch_size=4"} +
                      more;
    const std::string name = std::to_string(++number);
    INFO(more[0]);
    const Run cpu = space.train("cpu" + name, job);
    const Run gpu = space.train("gpu" + name, job + Words{"device=cuda"});
    CHECK(worst_difference(gpu.metric("loss"), cpu.metric("loss")) < 5e-3);
    CHECK(worst_difference(gpu.metric("grad_norm"), cpu.metric("grad_norm")) < 5e-2);
    check_within_plan(space, job + Words{"device=cuda"});
  }
}

TEST_CASE("a checkpoint moves between the CPU and the GPU, both ways") {
  for (const std::string& precision : Words{"fp32", narrowest()}) {
    const Lab lab({Family::Llama, precision, 1});
    lab.on_cpu("moved", {"train.stop_at_step=1"});
    lab.on_gpu("moved", "reverse", {"train.stop_at_step=3"});
    lab.check_close(lab.on_cpu("moved"), lab.on_cpu("cpu"));
  }
}

TEST_CASE("offloading changes no bit, in either order and with either kind of save") {
  const Lab lab({Family::Llama, "bf16", 1, {"train.steps=2"}});
  const Run resident = lab.on_gpu("resident", "forward");
  const Words offload{"fsdp.cpu_offload=true"};
  check_same(lab.on_gpu("forward", "forward", offload), resident, 2);
  check_same(lab.on_gpu("reverse", "reverse", offload), resident, 2);
  check_same(lab.on_gpu("blocking", "forward", {"checkpoint.async=false"}), resident, 2);
}

void check_validation(const Variant& variant) {
  const Lab lab(variant);
  const Words more{"train.steps=1", "data.val_fraction=0.25"};
  CHECK(worst_difference(lab.on_gpu("gpu", "forward", more).metric("val_loss"),
                         lab.on_cpu("cpu", more).metric("val_loss")) <= 1e-5);
}

TEST_CASE("a validation of several batches is the CPU's") {
  check_validation({Family::Gpt2, "fp32", 1});
}

void check_generation(Family family, const Words& layout) {
  const Workspace space;
  const Words job = TinyModel(space, family).finetune + precision("fp32") +
                    Words{"mode=generate", "data.tokenizer=bytes", "generate.prompt=ABC",
                          "generate.max_new_tokens=32"};
  const Finished on_cpu = Child(Words{trainer_program()} + job, space.path()).wait();
  const Finished on_gpu =
      Child(Words{trainer_program()} + job + layout + Words{"device=cuda"}, space.path()).wait();
  CHECK_MESSAGE(on_cpu.out.size() == 32, on_cpu.err);
  CHECK_MESSAGE(on_gpu.out == on_cpu.out, on_gpu.err);
}

TEST_CASE("generated text is the CPU's") { check_generation(Family::Gpt2, {}); }

TEST_SUITE("two GPUs") {
  // The emulator's new memory is NaN, so a table or a cache that some rank left unmade would show.
  TEST_CASE("each rank makes its own RoPE table and cache") {
    check_generation(Family::Llama, {"launcher.nproc=2", "parallel.tensor=2"});
  }

  TEST_CASE("stages generate the CPU's text") {
    check_generation(Family::Llama, {"launcher.nproc=2", "parallel.pipeline=2"});
  }

  // Its first unit has no weights of its own to wait for.
  TEST_CASE("a tied embedding has arrived before it is read") {
    const Workspace space;
    const Words job = TinyModel(space, Family::Llama).from_scratch + precision("fp32") +
                      Words{"model.tie_word_embeddings=true", "launcher.nproc=2", "train.steps=1"};
    for (const std::string device : {"cpu", "cuda"}) {
      const Words place{"device=" + device, "run.dir=" + device};
      const Finished finished = Child(Words{trainer_program()} + job + place, space.path()).wait();
      REQUIRE_MESSAGE(finished.code == 0, finished.err);
    }
    CHECK(worst_difference(Run(space / "cuda").metric("loss"), Run(space / "cpu").metric("loss")) <=
          1e-5);
  }

  TEST_CASE("a sharded run follows the CPU's, and resumes bit for bit") {
    for (const Variant& variant : variants(2)) train_and_resume(variant);
  }

  TEST_CASE("tensor-parallel ranks and stages follow the CPU's, and resume bit for bit") {
    for (const Family family : kFamilies) {
      const bool gpt2 = family == Family::Gpt2;
      if (gpt2 || long_run()) train_and_resume({family, "bf16", 2, {"parallel.tensor=2"}});
      if (!gpt2 || long_run())
        train_and_resume({family, narrowest(), 2, {"parallel.tensor=2", "parallel.sequence=true"}});
      if (gpt2 || long_run()) train_and_resume({family, "fp32", 2, {"parallel.pipeline=2"}});
    }
  }

  TEST_CASE("expert- and context-parallel ranks follow the CPU's, and repeat bit for bit") {
    check_both_orders({Family::Llama, "fp32", 2, kExperts + Words{"parallel.expert=2"}},
                      "aux_loss");
    // Each rank has three query heads of two key-value heads, and so makes two attention calls.
    check_both_orders(
        {Family::Llama,
         "bf16",
         2,
         {"parallel.context=2", "model.pretrained=null", "model.recipe=llama",
          "model.vocab_size=101", "model.hidden_size=48", "model.intermediate_size=64",
          "model.num_hidden_layers=1", "model.num_attention_heads=6", "model.num_key_value_heads=3",
          "model.initializer_range=0.1"}});
  }

  TEST_CASE("every strategy and way of loading gives one result in both orders") {
    const std::vector<std::pair<Words, Words>> choices{
        {{"fsdp.sharding_strategy=no_shard"}, {"fsdp.sync_module_states=false"}},
        {{"fsdp.sharding_strategy=shard_grad_op", "fp8.recipe=current"},
         {"fsdp.sync_module_states=false", "fsdp.ram_efficient_loading=false"}}};
    for (const auto& [strategy, loading] : choices) {
      const std::string name = strategy[0];
      INFO(name);
      const Lab lab({Family::Llama, narrowest(), 2, strategy + Words{"train.steps=2"}});
      const Run forward = lab.on_gpu("forward", "forward");
      lab.check_close(forward, lab.on_cpu("cpu"));
      check_same(lab.on_gpu("reverse", "reverse", loading), forward, 2);
    }
  }
}

TEST_SUITE("emulated") {
  TEST_CASE("the host waits once a step, and each rank keeps to its own GPU") {
    count_waits({Family::Gpt2, "bf16", 1});
    count_waits({Family::Llama, "fp8", 2});
  }

  TEST_CASE("a layer of experts adds no host wait, or with expert parallelism one") {
    // Every logit is zero, so all tokens pick the first rank's experts, and the second has no rows.
    const Words skewed =
        kExperts + Words{"model.num_hidden_layers=3", "model.initializer_range=1e-30"};
    for (const int ranks : {1, 2}) {
      const Lab lab({Family::Llama, "bf16", ranks,
                     skewed + Words{setting("parallel.expert", ranks),
                                    setting("train.global_batch_size", 2 * ranks)}});
      const auto waits_in = [&](int steps) {
        const std::string name = std::to_string(steps);
        lab.on_gpu(name, "forward", {setting("train.steps", steps)});
        const config::Node report = lab.reports(name).at(0);
        CHECK(report.find("late_connections")->integer() == 0);
        return report.find("synchronisations")->integer();
      };
      CHECK(waits_in(2) - waits_in(1) == (ranks == 1 ? 1 : 1 + 3));
    }
  }

  TEST_CASE("shards and replicas together give one result in both orders") {
    const Lab lab({Family::Gpt2,
                   "bf16",
                   4,
                   {"fsdp.sharding_strategy=hybrid_shard", "fsdp.shard_size=2", "train.steps=2",
                    "train.micro_batch_size=1"}});
    check_same(lab.on_gpu("reverse", "reverse"), lab.on_gpu("forward", "forward"), 2);
  }

  TEST_CASE("stages, shards and tensor-parallel ranks together give one result in both orders") {
    const Lab lab({Family::Gpt2,
                   "fp32",
                   8,
                   {"parallel.tensor=2", "parallel.sequence=true", "parallel.pipeline=2",
                    "train.steps=2", "train.micro_batch_size=1"}});
    const Run forward = lab.on_gpu("forward", "forward");
    check_same(lab.on_gpu("reverse", "reverse"), forward, 2);
    lab.check_close(forward, lab.on_cpu("cpu", {"launcher.nproc=1", "parallel.tensor=1",
                                                "parallel.pipeline=1"}));
  }

  TEST_CASE("a GPU without FP8 refuses it, and too few GPUs are not shared") {
    CHECK(narrowest() == "fp8");
    Workspace space;
    const TinyModel model(space, Family::Llama);
    space.environment = {"TRAINER_EMULATOR_CAPABILITY=80"};
    space.refuses(model.finetune + precision("fp8") + Words{"device=cuda"},
                  {"fp8.enabled", "no FP8"});
    space.environment = {"TRAINER_EMULATOR_DEVICES=2"};
    space.refuses(model.finetune + Words{"device=cuda", "launcher.nproc=3"}, {"share 2 GPUs"});
  }
}

}  // namespace
}  // namespace trainer::testing
