// No failure and no retention costs the steps that were good.

#include <algorithm>
#include <csignal>

#include "tests/system/faults.h"

namespace trainer::testing {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<int64_t>;

struct Job {
  Workspace space;
  TinyModel model{space, Family::Gpt2};
  Words job = model.finetune;
  Run run{space / "run"};

  std::string fails(int code, const Words& more, const Words& fault = {}) const {
    const Finished finished = start(space, job + more, fault).wait();
    REQUIRE_MESSAGE(finished.code == code, finished.err);
    return finished.err;
  }
};

TEST_CASE_FIXTURE(Job, "a divergence in a later job leaves a good checkpoint, and the milestones") {
  job = job + Words{"train.steps=14", "checkpoint.every=2", "checkpoint.keep=2"};
  space.train("run", job + Words{"train.stop_at_step=4"});
  const Run later = space.train("run", job + Words{"optim.lr=3", "checkpoint.keep_every=9"});
  CHECK(run.saved_steps() == Steps{4, 9, 12, 14});
  check_mentions(later.log, {"removed " + run.checkpoint(2).string()});
}

TEST_CASE_FIXTURE(Job, "the step with the lowest validation loss is kept") {
  job = job + Words{"train.steps=12",     "checkpoint.every=1",    "checkpoint.keep=1",
                    "train.eval_every=1", "data.val_fraction=0.5", "optim.lr=0.02"};
  space.train("run", job + Words{"train.stop_at_step=9"});
  const std::vector<double> losses = space.train("run", job).metric("val_loss");
  const int64_t best = std::ranges::min_element(losses) - losses.begin();
  REQUIRE(best < 9);
  CHECK(run.saved_steps() == Steps{best, 12});
}

TEST_CASE_FIXTURE(Job, "a reader whose checkpoint is removed under it takes the next") {
  job = job + Words{"checkpoint.keep=1", "checkpoint.keep_best=false"};
  space.train("run", job + Words{"train.stop_at_step=2"});
  Child reader = start(space, job + Words{"mode=verify"},
                       Moment{0, "pread", "checkpoint.json"}.raise(SIGSTOP));
  reader.wait_until_frozen();
  space.train("run", job + Words{"train.stop_at_step=3"});
  CHECK(run.saved_steps() == Steps{2, 3});
  space.environment = Moment{0, "flock", "/"}.fail(ENOLCK);
  CHECK(space.train("run", job).saved_steps() == Steps{6});
  reader.signal(SIGCONT);
  const Finished verified = reader.wait();
  CHECK_MESSAGE(verified.code == 0, verified.err);
  check_mentions(verified.out, {"step-00000006"});
}

TEST_CASE_FIXTURE(Job, "a requeued branch continues after its source step is gone") {
  space.train("source", job + Words{"train.stop_at_step=2"});
  job.emplace_back("checkpoint.resume=source/checkpoints/step-00000002");
  fails(75, {}, Moment{0, "write", "metrics.jsonl"}.raise(SIGUSR1));
  fs::remove_all(space / "source");
  CHECK(space.train("run", job).metric("step") == std::vector<double>{3, 4, 5, 6});
}

TEST_CASE_FIXTURE(Job, "a log that cannot be written costs no step, and is mended on resuming") {
  job.emplace_back("launcher.nproc=2");
  const Words full = Moment{0, "write", "metrics.jsonl", 4}.fail(EDQUOT);
  check_mentions(fails(1, {}, full + Words{"OMPI_MCA_odls_base_sigkill_timeout=0"}),
                 {"metrics.jsonl"});
  CHECK(run.saved_steps() == Steps{4});
  check_identical(space.train("run", job), space.train("whole", job), 6);
}

TEST_CASE_FIXTURE(Job, "token files that go bad under a run cost no step") {
  const std::string tokens = read_file(model.folder / "tokens.bin");
  const Words both{"data.path=train.bin", "data.val_path=val.bin"};
  const Run whole = space.train("whole", job);
  for (const std::string name : {"train.bin", "val.bin"}) {
    // Within the last page a mapping gives zeros, and beyond it SIGBUS.
    for (const size_t size : {size_t{0}, size_t{100}}) {
      INFO(name, " cut to ", size);
      fs::remove_all(run.folder());
      for (const char* file : {"train.bin", "val.bin"}) space.write(file, tokens);
      Child child = start(space, job + both, Moment{0, "write", "metrics.jsonl", 3}.raise(SIGSTOP));
      child.wait_until_frozen();
      fs::resize_file(space / name, size);
      child.signal(SIGCONT);
      const Finished failed = child.wait();
      CHECK(failed.code == 2);
      check_mentions(failed.err, {name, "truncated"});
      CHECK(run.saved_steps() == Steps{name == "val.bin" ? 6 : 3});
      space.write(name, tokens);
      CHECK(space.train("run", job + both).tensors(6) == whole.tensors(6));
    }
  }
}

TEST_CASE_FIXTURE(Job, "a validation loss that is not finite fails the run, and is not saved") {
  // Token 0's embedding is NaN, and only the validation data has that token.
  const TinyModel llama(space, Family::Llama);
  std::string weights = read_file(llama.folder / "model.safetensors");
  const auto* first = llama.weights.at("model/model.embed_tokens.weight").data();
  weights.replace(weights.find(std::string_view(reinterpret_cast<const char*>(first), 16)), 4, 4,
                  '\xFF');
  space.write(llama.folder / "model.safetensors", weights);
  std::string ones;
  for (int token = 0; token < 1000; ++token) ones += {'\1', '\0'};
  space.write("train.bin", ones);
  job = llama.finetune + Words{"data.path=train.bin", "checkpoint.every=3"};
  const Words validated{setting("data.val_path", llama.folder / "tokens.bin")};
  check_mentions(fails(1, validated), {"step 0 has validation loss"});
  space.train("run", job + Words{"train.stop_at_step=3"});
  job = job + validated;
  check_mentions(fails(1, {}), {"step 6 has validation loss"});
  CHECK(run.saved_steps() == Steps{3});
  fails(1, {});
}

TEST_CASE_FIXTURE(Job, "a disk that cannot take the saves is refused before the first step") {
  constexpr int64_t kCheckpoint = 12 * 29'728 + 10'000;
  const Words rotating{"checkpoint.every=1", "checkpoint.keep=3"};
  check_mentions(fails(2, {}, Moment{0, "pwrite", "/checkpoints/"}.fail(EROFS)), {"Read-only"});
  check_mentions(fails(2, {}, Moment{0, "rename", "/checkpoints/"}.fail(ENOSYS)), {"run.dir"});
  check_mentions(fails(1, {}, Moment{0, "fallocate", "/checkpoints/"}.fail(EDQUOT)), {"quota"});
  check_mentions(fails(1, {}, free_space(kCheckpoint / 2)), {"run.dir", "1 x"});
  check_mentions(fails(1, rotating, free_space(3 * kCheckpoint)), {"4 x", "checkpoint.keep=2"});
  CHECK(run.metric("loss").empty());
  CHECK(fs::is_empty(run.folder() / "checkpoints"));
  fails(0, rotating + Words{"checkpoint.keep=2"}, free_space(3 * kCheckpoint));
}

TEST_CASE_FIXTURE(Job, "a run saves and resumes where folders cannot be renamed") {
  job = job + Words{"checkpoint.every=1", "checkpoint.keep=1", "checkpoint.keep_best=false"};
  const Run whole = space.train("whole", job);
  space.environment = Moment{0, "rename_folder", "/"}.fail(ENOSYS);
  space.train("run", job + Words{"train.stop_at_step=3"});
  check_identical(space.train("run", job), whole, 6);
  CHECK(std::distance(fs::directory_iterator(run.folder() / "checkpoints"), {}) == 1);
}

TEST_CASE_FIXTURE(Job, "a model too large for the machine is refused before it allocates") {
  const Finished refused =
      space.run(model.from_scratch + Words{"model.n_embd=262144", "model.n_head=2048"});
  CHECK(refused.code == 1);
  check_mentions(refused.err, {"memory.limit", "Add ranks"});
  CHECK(refused.peak_rss_bytes < 200 << 20);

  space.write("huge/config.json", R"({"model_type": "gpt2", "n_embd": 262144, "n_head": 2048})");
  const Finished unread = space.run(job + Words{"model.pretrained=./huge", "mode=eval"});
  CHECK(unread.code == 1);
  check_mentions(unread.err, {"memory.limit", "load"});
}

TEST_CASE("a plan finds the fullest tensor-parallel rank under an adapter's dropout") {
  const Workspace space;
  const TinyModel model(space, Family::Llama);
  const Words wide{"model.intermediate_size=1024", "train.steps=1"};
  space.train("base", model.from_scratch + wide);
  const Words job = model.finetune + wide +
                    Words{"model.pretrained=./base", "launcher.nproc=2", "parallel.tensor=2",
                          "lora.rank=4", "lora.dropout=0.1"};
  space.train("run", job + Words{"mode=plan"});
  const Run run = space.train("run", job);
  const std::string peak = ".phases.train.device_peak_bytes";
  REQUIRE(run.summary("ranks.1" + peak).integer() > run.summary("ranks.0" + peak).integer());
  CHECK(run.summary("fullest_rank", "plan.json").integer() == 1);
  CHECK(run.summary("ranks.0" + peak, "plan.json") == run.summary("ranks.1" + peak));
}

}  // namespace
}  // namespace trainer::testing
