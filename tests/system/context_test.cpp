// Context parallelism. Its packed records, dropout and checkpoints are tested beside other
// layouts'.

#include <fmt/ranges.h>

#include "tests/system/chat_model.h"

namespace trainer::testing {
namespace {

const Words kThree{"launcher.nproc=3", "parallel.context=3"};

TEST_CASE("ranks that divide the tokens train as Transformers does, with sliding windows too") {
  const Workspace space;
  const RecordedModel model(space, "qwen2");
  int number = 0;
  for (const Words& layout : {kThree,
                              Words{"launcher.nproc=8", "parallel.context=2", "parallel.tensor=2",
                                    "train.recompute=full"},
                              Words{"launcher.nproc=5", "parallel.context=5",
                                    "train.recompute=selective"}}) {  // of 4 heads
    INFO(fmt::format("{}", fmt::join(layout, " ")));
    model.check_training(space.train(std::to_string(++number), model.finetune + layout));
  }
  CHECK(space.run(model.generate + kThree).out == space.run(model.generate).out);
}

TEST_CASE("the plan of each context-parallel rank holds, however the heads are dealt") {
  const Workspace space;
  const RecordedModel model(space, "llama3");
  const Words job = model.finetune + kThree + Words{"train.steps=2", "data.val_fraction=0.2"};
  check_within_plan(space, job + precision("fp8"));
  const Run run = space.train("run", job);
  const auto peak = [&](int rank) {
    return run.summary(fmt::format("ranks.{}.phases.train.device_peak_bytes", rank)).integer();
  };
  CHECK(peak(1) <= peak(0));
  CHECK(peak(2) <= peak(0));
}

TEST_CASE("a rank's activations fall in proportion, and long contexts fit") {
  const Workspace space;
  const auto plan = [&](int ranks) {
    const Words job{
        "conf=llama3_8b",      "model=llama3_1_8b",         "mode=plan",
        "device=cuda",         "train.global_batch_size=1", "model.max_position_embeddings=262144",
        "data.seq_len=262144", "train.recompute=full",      "memory.limit=null"};
    const Run run = space.train(
        fmt::format("plan{}", ranks),
        job + Words{setting("plan.world_size", ranks), setting("parallel.context", ranks)});
    return *run.summary("ranks", "plan.json").items().front().find("phases.train");
  };
  const config::Node eight = plan(8);
  CHECK(eight.find("device_footprint_bytes")->number() < 80.0 * (1 << 30));
  CHECK(plan(2).find("device_split.activations")->number() /
            eight.find("device_split.activations")->number() ==
        doctest::Approx(4).epsilon(0.05));
}

TEST_CASE("a number of context-parallel ranks that cannot be is refused, with those that can") {
  const Workspace space;
  const RecordedModel model(space, "llama3");
  space.refuses(model.finetune + Words{"parallel.context=2"}, {"parallel.context=2", "add ranks"});
  space.refuses(model.finetune + kThree + Words{"launcher.nproc=8", "parallel.tensor=2"},
                {"parallel.context=3", "1, 2, 4"});
  space.refuses(model.finetune + Words{"data.seq_len=48"}, {"model.max_position_embeddings=48"});
  space.refuses(Words{"conf=wav2vec2_ctc", "mode=plan", "model.pretrained=null",
                      "model.recipe=wav2vec2", "model.vocab_size=32", "data.seq_len=50"} +
                    kThree,
                {"parallel.context", "language model"});
}

}  // namespace
}  // namespace trainer::testing
